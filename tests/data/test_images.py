import hashlib
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageOps

from twostage.data.images import UnreadableImage, file_hash, read_image
from twostage.data.views import views


def distance(left, right):
    return np.abs(np.asarray(left, float) - np.asarray(right, float)).mean()


def resized(image):
    return image.convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *[(kind, "RGB") for kind in ("JPEG", "PNG", "TIFF", "BMP", "WEBP")],
        *[("PNG", mode) for mode in ("L", "LA", "P", "RGBA", "1")],
        ("JPEG", "CMYK"),
        ("JPEG", "L"),
        ("TIFF", "CMYK"),
        ("GIF", "P"),
    ],
)
def test_every_format_and_mode_gives_the_picture_whatever_the_extension(tmp_path, lesion, kind, mode):
    image = lesion(0).convert(mode)
    image.save(tmp_path / "a.JPG", kind)
    picture = read_image(str(tmp_path / "a.JPG"), 224)
    assert picture.pixels.shape == (224, 224, 3)
    assert picture.pixels.dtype == picture.thumbnail.dtype == np.uint8
    assert distance(picture.pixels, resized(image)) < 2
    assert picture.hash == file_hash(str(tmp_path / "a.JPG"))
    assert picture.hash == hashlib.sha256((tmp_path / "a.JPG").read_bytes()).hexdigest()[:32]


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", "<u2", 65535),
        ("a.png", "<u2", 4095),
        ("a.tif", ">u2", 65535),
        ("a.tif", "<i4", 65535),
        ("a.tif", "<f4", 1),
        ("a.tif", "<f4", 255),
    ],
)
def test_deep_images_keep_their_greys(tmp_path, lesion, name, dtype, white):
    grey = lesion(0).convert("L")
    Image.fromarray((np.asarray(grey) / 255 * white).astype(dtype)).save(tmp_path / name)
    assert distance(read_image(str(tmp_path / name), 224).pixels, resized(grey)) < 1


def test_transparent_pixels_are_black(tmp_path):
    Image.new("RGBA", (9, 9), (200, 10, 10, 0)).save(tmp_path / "a.png")
    assert not read_image(str(tmp_path / "a.png"), 224).pixels.any()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, lesion, name, orientation):
    image = lesion(0)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / name, exif=image.getexif())
    ImageOps.exif_transpose(image).save(tmp_path / "upright.bmp")
    picture, upright = read_image(str(tmp_path / name), 224), read_image(str(tmp_path / "upright.bmp"), 224)
    assert distance(picture.pixels, upright.pixels) < 2
    assert distance(picture.thumbnail, upright.thumbnail) < 2


def test_the_second_thumbnail_is_the_centre_square(tmp_path, lesion):
    lesion(0).save(tmp_path / "whole.png")
    lesion(0).crop((40, 0, 280, 240)).save(tmp_path / "square.png")
    whole, square = (read_image(str(tmp_path / name), 96).thumbnail for name in ("whole.png", "square.png"))
    assert distance(whole[1], square[0]) < 1 < distance(whole[0], square[0])


def test_stray_bytes_in_a_jpeg_are_harmless(tmp_path, lesion):
    path = tmp_path / "a.jpg"
    lesion(0).save(path)
    clean = read_image(str(path), 224).pixels
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) + b"tail")
    assert np.array_equal(read_image(str(path), 224).pixels, clean)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp", "a.webp"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_file_is_unreadable(tmp_path, lesion, name, kept):
    path = tmp_path / name
    lesion(0).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UnreadableImage, match="empty file" if kept == 0 else "."):
        read_image(str(path), 224)


@pytest.mark.parametrize("read", [partial(read_image, size=224), file_hash])
def test_missing_and_oversized_files_are_unreadable(tmp_path, read):
    with pytest.raises(UnreadableImage, match="no such file"):
        read(str(tmp_path / "a.jpg"))
    with (tmp_path / "a.jpg").open("wb") as file:
        file.truncate(600_000_000)
    with pytest.raises(UnreadableImage, match="limit of 500 MB"):
        read(str(tmp_path / "a.jpg"))


@pytest.mark.parametrize("side", [9000, 60000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = tmp_path / "a.jpg"
    Image.new("RGB", (17, 17)).save(path)
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 17, 17), struct.pack(">HH", side, side), 1))
    with pytest.raises(UnreadableImage, match="limit"):
        read_image(str(path), 224)


def test_views_are_the_eight_symmetries_with_the_original_first():
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    corners = ["".join(map(str, view[..., 0].ravel())) for view in views(pixels, 8)]
    assert corners == ["0369", "3906", "9630", "6093", "6903", "9360", "3096", "0639"]
    assert np.array_equal(views(pixels, 1), pixels[None])


def test_real_files_read_in_threads_give_the_reference_pixels(real):
    files = sorted((real / "fullsize").glob("*.jpg"))
    reference = [np.asarray(Image.open(path).convert("RGB").resize((224, 224), Image.BICUBIC)) for path in files]
    with ThreadPoolExecutor(4) as pool:
        pictures = pool.map(partial(read_image, size=224), map(str, files))
    assert max(map(distance, (picture.pixels for picture in pictures), reference, strict=True)) < 1


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("form", ["a.png", "a.tif", "raw.tif", "alpha.png"])
def test_colour_of_any_depth_in_a_16_bit_file_has_its_full_brightness(form, bits):
    import cv2

    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3))
    deep = np.round(pixels * (2**bits - 1) / 255).astype(np.uint16)[..., ::-1]
    if form == "alpha.png":
        deep = np.dstack([deep, np.full((32, 32), 65535, np.uint16)])
    cv2.imwrite(form, deep, [cv2.IMWRITE_TIFF_COMPRESSION, 1] if form == "raw.tif" else [])
    assert np.abs(read_image(form, 32).pixels - pixels).max() <= 1
