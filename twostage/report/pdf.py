"""A figure as a vector PDF with its font embedded, for LaTeX and for journals that take no SVG."""

import re

from twostage.report.svg import BOLD, FONTS

_BUNDLED_FONT = "Liberation Sans"
"""The converter brings it, so the machine needs no fonts. Its letters are as wide as Arial's."""
_RESOURCES = re.compile(rb"(?m)(?:^ +/(?:fo|gs|xo)\d+ \d+ 0 R\n){2,}")


def as_pdf(svg: str) -> bytes:
    """Return a figure that `Plot` drew."""
    from vl_convert import svg_to_pdf

    # The converter writes fonts and resources in a random order. With one font and sorted resources, the same figure
    # gives the same bytes.
    one_font = svg.replace(f'"{FONTS}"', f'"{_BUNDLED_FONT}"').replace(BOLD, "")
    return _RESOURCES.sub(lambda lines: b"".join(sorted(lines[0].splitlines(keepends=True))), svg_to_pdf(one_font))
