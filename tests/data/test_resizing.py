import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from twostage.data import resizing

sides, margins = st.integers(1, 700), st.floats(0, 0.4)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.tuples(sides, sides),
    st.sampled_from([32, 224]),
    st.sampled_from(["L", "RGB"]),
    st.sampled_from([Image.Resampling.BICUBIC, Image.Resampling.BILINEAR]),
    st.tuples(margins, margins, margins, margins),
)
def test_any_box_of_noise_is_pillows_but_for_rounding(size, side, mode, method, cut):
    # Middle greys never overshoot, so it does not matter that Pillow takes some tall images downwards first.
    image = Image.fromarray(np.random.default_rng(0).integers(64, 192, (*size, 3), np.uint8)).convert(mode)
    # Pillow takes its box in float32, so eighths are the same box to both.
    box = tuple(np.round(np.array([cut[0], cut[1], 1 - cut[2], 1 - cut[3]]) * (image.size * 2) * 8) / 8)
    ours = np.asarray(resizing.resized(image, side, method, box).convert(mode), int)
    assert np.abs(ours - image.resize((side, side), method, box)).max() <= 2


@pytest.mark.parametrize("most", [0, 10**6])
def test_nearly_every_value_of_a_picture_is_pillows_own(lesion, monkeypatch, most):
    monkeypatch.setattr(resizing, "_MOST_PIXELS", min(most, resizing._MOST_PIXELS))
    image, method = lesion(0), Image.Resampling.BICUBIC
    ours = resizing.resized(image, 224, method, (0, 0, *image.size)).convert("RGB")
    assert (np.asarray(ours) == np.asarray(image.resize((224, 224), method))).mean() > 0.98
