"""Pillow's antialiased resizing, in SIMD instructions."""

from importlib.util import find_spec

from PIL import Image

Box = tuple[float, float, float, float]

# cykooz-resizer has no wheels for Linux on ARM, and it needs copies of the image, which large ones cannot afford.
_MOST_PIXELS = 4_000_000 if find_spec("cykooz_resizer") else 0
_FILTERS = {Image.Resampling.BICUBIC: "catmull_rom", Image.Resampling.BILINEAR: "bilinear"}


def resized(image: Image.Image, side: int, method: Image.Resampling, box: Box) -> Image.Image:
    """Return a box of an L or RGB image as a square, in mode L, RGB or RGBX. It is Pillow's but for rounding."""
    if image.size == (side, side) and box == (0, 0, side, side):
        return image
    if image.width * image.height > _MOST_PIXELS:
        return image.resize((side, side), method, box)
    import cykooz_resizer as simd

    mode, kind = ("L", simd.PixelType.U8) if image.mode == "L" else ("RGBX", simd.PixelType.U8x4)
    algorithm = simd.ResizeAlg.convolution(simd.FilterType[_FILTERS[method]])
    left, top, right, bottom = box
    source = simd.ImageData(*image.size, kind, image.tobytes("raw", mode))
    # Across and then down, as Pillow goes. One call would go down first, and round a fifth of the values otherwise.
    for height, part in ((image.height, (left, 0, right - left, image.height)), (side, (0, top, side, bottom - top))):
        target = simd.ImageData(side, height, kind)
        simd.Resizer().resize(source, target, simd.ResizeOptions(algorithm, False, simd.CropBox(*part)))
        source = target
    return Image.frombuffer(mode, (side, side), source.get_buffer(), "raw", mode, 0, 1)
