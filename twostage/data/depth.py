"""Images of more than eight bits a channel, and those with transparency, as plain grey or RGB."""

import io
import sys

import numpy as np
from PIL import Image

from twostage._runtime.arrays import Array, Pixels

# The depth in use is not recorded: 12-bit cameras write 16-bit files, and floats run to 1 or to 255.
# Each value that may be white, and the value that the brightest pixel must then be under.
_WHITES = {1: 2, 255: 510, 1023: 1024, 4095: 8190, 16383: 16384, 65535: 131070}
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def in_eight_bits(values: Array) -> Pixels:
    """Return grey, RGB or RGBA values of any depth, scaled so that their white is 255."""
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    top = float((values[..., :3] if values.ndim == 3 else values).max())
    values *= 255 / next((white for white, bound in _WHITES.items() if top < bound), top)
    return values.clip(0, 255, out=values).round(out=values).astype(np.uint8)


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def has_deep_colour(unloaded: Image.Image) -> bool:
    """Tell whether an image that is not loaded yet has 16 bits for each colour."""
    modes = (_raw_mode(tile.args) for tile in getattr(unloaded, "tile", ()))
    return any(mode.startswith("RGB") and mode[-4:-1] == ";16" for mode in modes)


def with_low_bytes(image: Image.Image, content: bytes) -> Image.Image:
    """Return a deep colour image at its full brightness. Pillow loads only the high byte of each value."""
    high = np.asarray(image)
    if 256 * int(high[..., :3].max()) >= _WHITES[16383]:
        return image
    # Told that the bytes are in the other order, Pillow loads the low ones.
    with Image.open(io.BytesIO(content)) as again:
        for at, tile in enumerate(again.tile):
            mode = _raw_mode(tile.args)
            swapped = mode[:-1] + _OTHER_BYTE[mode[-1]]
            again.tile[at] = tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        return Image.fromarray(in_eight_bits(high.astype(np.uint16) << 8 | np.asarray(again)))


def grey_or_rgb(image: Image.Image) -> Image.Image:
    """Return the image in mode L or RGB. Pillow's own conversion clips deep images and ignores transparency."""
    if image.mode[0] in "IF":
        return Image.fromarray(in_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        backdrop = Image.new("RGB", image.size)
        backdrop.paste(layer, mask=layer)
        return backdrop
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
