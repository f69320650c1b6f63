"""What is measured of each image as it is decoded, besides its thumbnails."""

import numpy as np

from twostage.data.acquisition import ACQUISITION

SIGNATURE = np.dtype([("acquisition", ACQUISITION)])
