"""The ways in which the benchmarks alter images. Each takes an RGB image and a generator."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from scipy import ndimage

OVERLAYS = [("black", "black", 255), ("white", "black", 255), ("grey", "white", 110), (None, "black", 50)]
"""The colour of the frame, and the colour and opacity of the marks."""


def turned(image, random):
    """Flip or turn by right angles."""
    return image.transpose(int(random.integers(7)))


def _moved(image, random, zoom, stretch, mode):
    angle, size = random.uniform(0, 2 * np.pi), np.array(image.size[::-1])
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = turn @ np.diag([stretch**0.5, random.choice([-1, 1]) / stretch**0.5]) / zoom
    offset = size / 2 - matrix @ size / 2 + random.uniform(-0.1, 0.1, 2) * size
    planes = [ndimage.affine_transform(np.array(plane), matrix, offset, order=1, mode=mode) for plane in image.split()]
    return Image.fromarray(np.stack(planes, 2))


def warped(image, random):
    """Turn by any angle, flip, shift, zoom and brighten by a tenth, as Keras's ImageDataGenerator does."""
    moved = _moved(image, random, random.uniform(0.9, 1.1), 1, "nearest")
    return ImageEnhance.Brightness(moved).enhance(random.uniform(0.9, 1.1))


def mangled(image, random):
    """Turn, flip, shift, crop, stretch, recolour, and often blur or add noise, with black or mirrored corners."""
    corners = random.choice(["constant", "reflect"])
    moved = np.asarray(_moved(image, random, random.uniform(0.8, 1.5), random.uniform(0.75, 1.33), corners)) / 255
    tinted = moved ** random.uniform(0.7, 1.4) * random.uniform(0.85, 1.15, 3)
    noisy = tinted + random.normal(0, random.choice([0, 0, 0.03]), moved.shape)
    image = Image.fromarray((255 * noisy.clip(0, 1)).astype(np.uint8))
    image = ImageEnhance.Color(image).enhance(random.uniform(0.5, 1.4))
    return image.filter(ImageFilter.GaussianBlur(int(random.choice([0, 0, 1, 2]))))


def overlaid(image, random):
    """Draw one of a few frames, and a ruler, a line of text and dust, always at the same places."""
    frame, ink, opacity = OVERLAYS[random.integers(len(OVERLAYS))]
    marks = Image.new("L", (224, 224))
    draw = ImageDraw.Draw(marks)
    draw.text((50, 28), "Dermatology", fill=opacity, font_size=22)
    draw.line((40, 190, 184, 190), fill=opacity, width=2)
    for tick in range(19):
        draw.line((40 + 8 * tick, 190, 40 + 8 * tick, 174 if tick % 5 == 0 else 181), fill=opacity, width=2)
    for x, y in np.random.default_rng(0).uniform(30, 194, (12, 2)):
        draw.ellipse((x, y, x + 3, y + 3), fill=opacity)
    image = Image.composite(Image.new("RGB", image.size, ink), image, marks.resize(image.size))
    if frame:
        window = Image.new("L", (224, 224))
        ImageDraw.Draw(window).ellipse((-6, -6, 230, 230), fill=255)
        image = Image.composite(image, Image.new("RGB", image.size, frame), window.resize(image.size))
    return image


def off_centre(image, random):
    """Move the middle by 15 to 30% of the side, in any direction, and fill the gap with a mirror image."""
    angle, distance = random.uniform(0, 2 * np.pi), random.uniform(0.15, 0.3) * image.width
    shift = distance * np.cos(angle), distance * np.sin(angle), 0
    return Image.fromarray(ndimage.shift(np.asarray(image), shift, order=0, mode="reflect"))


def framed(image, random):
    """Give four images in five a frame of up to 15% a side: a black circle or bars, or a black or white margin."""
    kind, margin = random.integers(5), int(random.uniform(0, 0.15) * image.width)
    near, far = margin, image.width - margin
    backdrop, window = Image.new("RGB", image.size, "white" if kind == 3 else "black"), Image.new("L", image.size)
    if kind == 0:
        ImageDraw.Draw(window).ellipse((near, near, far, far), fill=255)
        return Image.composite(image, backdrop, window.filter(ImageFilter.GaussianBlur(4)))
    corner = (0, near) if kind == 1 else (near, near)
    backdrop.paste(image.resize((image.width - 2 * corner[0], far - near)), corner)
    return image if kind == 4 else backdrop
