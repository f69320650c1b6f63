"""What is measured of each image as it is decoded, besides its thumbnails."""

import numpy as np

from twostage.data.acquisition import ACQUISITION
from twostage.data.duplicates.keypoints import APPEARANCE

SIGNATURE = np.dtype([("acquisition", ACQUISITION), ("appearance", APPEARANCE)])
