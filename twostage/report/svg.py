"""A small plotting library: one pair of axes and a legend, as SVG that needs no style sheet."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from twostage._runtime.arrays import Floats
from twostage.report.escaping import visible, xml

WIDTH = 360
"""In pixels. It fits a phone's screen and, at 96 pixels an inch, a journal's column."""
INK, GREY, GRID = "#1d2733", "#6b7683", "#e4e8ec"
FONTS = "Helvetica, Arial, sans-serif"
BOLD = ' font-weight="bold"'
_TOP = 28
_WIDEST_LABEL = 165
_LETTERS = {
    0.3: "ijlI'",
    0.35: ",./:;\\| ",
    0.4: "ft()-[]",
    0.45: "r!",
    0.55: 'cszJ"*`',
    0.6: "kvxyL?_",
    0.65: "0123456789abdeghnopquFT${}",
    0.7: "ABEKPSVXYZ",
    0.8: "CNRUDGHOQ&",
    0.9: "Mw#+<=>^~−×",
    1.0: "mW%…",
}
_EMS = {letter: ems for ems, letters in _LETTERS.items() for letter in letters}
"""No letter is wider in Arial, or in DejaVu Sans, the wide font that takes its place on many Linux machines."""
_CORNERS = {
    "square": [(-0.85, -0.85), (0.85, -0.85), (0.85, 0.85), (-0.85, 0.85)],
    "diamond": [(0, -1.25), (1.25, 0), (0, 1.25), (-1.25, 0)],
    "up": [(0, -1.2), (1.15, 0.85), (-1.15, 0.85)],
    "down": [(0, 1.2), (1.15, -0.85), (-1.15, -0.85)],
    "left": [(-1.2, 0), (0.85, 1.15), (0.85, -1.15)],
    "right": [(1.2, 0), (-0.85, 1.15), (-0.85, -1.15)],
    "bow": [(-1, -1), (1, -1), (-1, 1), (1, 1)],
}


class Style(NamedTuple):
    """How a series looks. Its shape and dash tell it apart where its colour cannot."""

    colour: str
    shape: str = "circle"
    dash: str = "none"
    fill: str | None = None
    opacity: float = 1


# Okabe and Ito's palette, with brown for its yellow, which is lost on white.
SERIES = (
    Style("#0072b2"),
    Style("#d55e00", "up", "6 2"),
    Style("#009e73", "square", "2 2"),
    Style("#cc79a7", "diamond", "8 2 2 2"),
    Style("#e69f00", "down", "11 3"),
    Style("#56b4e9", "left", "4 4"),
    Style("#222222", "right", "1 3"),
    Style("#8c6d31", "bow", "7 2 1 2 1 2"),
)
GUIDE = Style(GREY, dash="3 3")
FAINT = Style("#c3cad1")


def shortened(text: str, most: int = 22) -> str:
    """Return a label cut in the middle, since long names tend to differ at their ends."""
    text = visible(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _ems(letter: str) -> float:
    plain = unicodedata.normalize("NFD", letter)[0]
    return _EMS.get(plain) or (1.3 if letter > "\uffff" else 0.95 if letter.islower() else 1.1)


def text_width(text: str) -> float:
    """Return how wide the text can be at 11 pixels. The reader's font is not known, so this allows for a wide one."""
    return 11 * sum(map(_ems, visible(text)))


def _fitted(text: str, room: float, most: int = 80) -> str:
    """Return the text, cut in the middle until it fits."""
    while text_width(cut := shortened(text, most)) > room and most > 4:
        most = min(most, len(cut)) - 1
    return cut


def _without_shared_start(names: Sequence[str]) -> Sequence[str]:
    """Return labels without the words that all start with, if any is too long. Cutting would lose what differs."""
    if len(set(names)) < 2 or max(map(text_width, names)) <= _WIDEST_LABEL:
        return names
    starts = (names[0][: mark.end()] for mark in re.finditer("[-_/ ]", names[0]))
    shared = max((len(start) for start in starts if all(name.startswith(start) for name in names)), default=0)
    return [f"…{name[shared:]}" for name in names] if shared else names


class Axis(NamedTuple):
    """A range, from the left or the bottom, with labels at some values."""

    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""
    grid: bool = True

    @classmethod
    def over(cls, values: Iterable[float | None], title: str, *, whole: bool = False) -> Self:
        """Return an axis with round ticks that holds the values."""
        known = [value for value in values if value is not None and math.isfinite(value)] or [0, 1]
        low, high = min(known), max(known)
        if high - low < 1e-6 * max(abs(high), 1):
            low, high = low - max(abs(low), 1) / 20, high + max(abs(high), 1) / 20
        span = high - low
        power = 10 ** math.floor(math.log10(span / 5))
        step = max(next(power * size for size in (1, 2, 5, 10, 20) if power * size * 5 >= span * 0.999), whole)
        low, high = low - span * 0.04, high + span * 0.04
        digits = max(0, -math.floor(math.log10(step)))
        ticks = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return cls(low, high, {tick: f"{tick:,.{digits}f}".replace("-", "−") for tick in ticks}, title)

    @classmethod
    def rows(cls, names: Sequence[str], title: str = "", *, grid: bool = True) -> Self:
        """Return an axis with name `i` at `i`, from the top down."""
        names = _without_shared_start(names)
        labels: dict[float, str] = {i: _fitted(name, _WIDEST_LABEL) for i, name in enumerate(names)}
        return cls(len(names) - 0.5, -0.5, labels, title, grid)

    def share(self, values: ArrayLike) -> Floats:
        return (np.asarray(values, float) - self.low) / (self.high - self.low)

    @property
    def room(self) -> float:
        """The width of the longest label."""
        return max(map(text_width, self.ticks.values()), default=0)


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}"{more}>{xml(text)}</text>'


def _centred(x: float, y: float, text: str) -> str:
    """Return centred text, moved or cut if it would cross the figure's edge."""
    text = _fitted(text, WIDTH)
    half = text_width(text) / 2
    return _text(max(half, min(x, WIDTH - half)), y, text)


def _turned(x: float, y: float, text: str, anchor: str) -> str:
    return _text(x, y, text, anchor, f' transform="rotate(-90 {x:.1f} {y:.1f})"')


def _stroke(path: str, style: Style, width: float) -> str:
    paint = f'stroke="{style.colour}" stroke-width="{width:.3g}" stroke-dasharray="{style.dash}"'
    return f'<path d="{path}" fill="none" {paint}/>'


def _marks(points: Floats, style: Style, size: float) -> str:
    """Return all the marks as one path, which keeps a map of thousands small."""
    if style.shape == "circle":
        glyph = f"m{-size:g} 0" + "".join(f"a{size:g} {size:g} 0 1 0 {way * size:g} 0" for way in (2, -2))
    else:
        steps = np.diff(np.array(_CORNERS[style.shape]), axis=0, prepend=0) * size
        glyph = "m" + " ".join(f"{step:.2g}" for step in steps.flat) + "z"
    path = (f"M%.1f %.1f{glyph}" * len(points)) % tuple(points.ravel().tolist())
    paint = f'fill="{style.fill or style.colour}" stroke="{style.colour}" opacity="{style.opacity}"'
    return f'<path d="{path}" {paint} stroke-width="{min(1.2, size / 2.2):.1f}"/>'


class Plot:
    """Draws in the axes' units. Points that are None or NaN are left out."""

    def __init__(
        self, title: str, x: Axis, y: Axis, *, height: float | None = 210, right: float = 14, font: float = 11
    ) -> None:
        """`height` is that of the plotting area; None makes it square."""
        self.title, self.x, self.y, self.font = title, x, y, font
        self.left = y.room * font / 11 + 10 + 18 * bool(y.title)
        self.width = WIDTH - self.left - right
        self.height = height or self.width
        self._drawn: list[str] = []
        self._legend: list[tuple[str, Style, bool, bool]] = []

    def _points(self, xs: ArrayLike, ys: ArrayLike) -> Floats:
        across, up = np.broadcast_arrays(np.atleast_1d(self.x.share(xs)), self.y.share(ys))
        points = np.column_stack([self.left + across * self.width, _TOP + (1 - up) * self.height])
        return points[np.isfinite(points).all(axis=1)]

    def line(self, xs: ArrayLike, ys: ArrayLike, style: Style, width: float = 1.6) -> None:
        if len(points := self._points(xs, ys)):
            self._drawn.append(_stroke("M" + "%.1f %.1f " * len(points) % tuple(points.ravel().tolist()), style, width))

    def spans(self, starts: ArrayLike, ends: ArrayLike, ys: ArrayLike, colour: str, width: float) -> None:
        """Draw level strokes: thin ones are intervals, thick ones bars or cells. Both ends are known, or neither."""
        if len(points := np.column_stack([self._points(starts, ys), self._points(ends, ys)[:, 0]])):
            path = "M%.1f %.1fH%.1f" * len(points) % tuple(points.ravel().tolist())
            self._drawn.append(_stroke(path, Style(colour), width))

    def marks(self, xs: ArrayLike, ys: ArrayLike, style: Style, size: float = 3.5) -> None:
        if len(points := self._points(xs, ys)):
            self._drawn.append(_marks(points, style, size))

    def label(self, x: float, y: float, text: str, anchor: str = "middle", colour: str = INK, shift: int = 0) -> None:
        across, down = self._points(x, y)[0]
        self._drawn.append(_text(across + shift, down, text, anchor, f' fill="{colour}"'))

    def key(self, text: str, style: Style, *, line: bool = False, mark: bool = True) -> None:
        """Add an item to the legend."""
        self._legend.append((text, style, line, mark))

    def _frame(self) -> tuple[list[str], float]:
        """Return the grid and the axes' labels, and how far down they reach."""
        bottom, scale = _TOP + self.height, self.font / 11
        across = (self.left + self.x.share(list(self.x.ticks)) * self.width).tolist()
        down = (bottom - self.y.share(list(self.y.ticks)) * self.height).tolist()
        grid = "".join(f"M{x:.1f} {_TOP}V{bottom:.1f}" for x in across if self.x.grid)
        grid += "".join(f"M{self.left:.1f} {y:.1f}h{self.width:.1f}" for y in down if self.y.grid)
        small = f' font-size="{self.font:.1f}"' * (scale < 1)
        turn = self.x.room * scale > self.width / max(len(across), 1) and not self.x.grid
        parts = [
            _stroke(grid, Style(GRID), 1),
            _stroke(f"M{self.left:.1f} {_TOP}V{bottom:.1f}h{self.width:.1f}", Style(GREY), 1),
            f"<g{small}>",
            *(
                _text(self.left - 6, y - 4 + 4 * scale, t, "end")
                for y, t in zip(down, self.y.ticks.values(), strict=True)
            ),
            *(
                _turned(x - 4 + 4 * scale, bottom + 6, t, "end") if turn else _centred(x, bottom + 12, t)
                for x, t in zip(across, self.x.ticks.values(), strict=True)
            ),
            "</g>",
        ]
        bottom += 16 + (self.x.room * scale if turn else 14 * bool(across))
        parts.append(_centred(self.left + self.width / 2, bottom, self.x.title))
        parts.append(_turned(8, _TOP + self.height / 2, _fitted(self.y.title, self.height + 2 * _TOP), "middle"))
        return parts, bottom

    def _keys(self, top: float) -> tuple[list[str], float]:
        parts, x, y = [], 6.0, top + 20 * bool(self._legend)
        for text, style, line, mark in self._legend:
            sample = 26 if line else 10
            text = _fitted(text, WIDTH - sample - 10)
            width = sample + 16 + text_width(text)
            if x + width > WIDTH + 12 and x > 6:
                x, y = 6, y + 16
            parts += [_stroke(f"M{x:.1f} {y:.1f}h{sample}", style, 1.6)] * line
            parts += [_marks(np.array([[x + sample / 2, y]]), style, 3.5)] * mark
            parts.append(_text(x + sample + 4, y, text, "start"))
            x += width
        return parts, y + 12

    def svg(self) -> str:
        frame, bottom = self._frame()
        keys, height = self._keys(bottom)
        # Bold letters are up to a fifth wider.
        heading = _text(2, 10, _fitted(self.title, (WIDTH - 2) / 1.2 * 11 / 12), "start", f' font-size="12"{BOLD}')
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height:.0f}" '
            f'viewBox="0 0 {WIDTH} {height:.0f}" role="img" font-family="{FONTS}" font-size="11" '
            f'fill="{INK}" stroke-linejoin="round"><title>{xml(self.title)}</title>'
            f'<rect width="{WIDTH}" height="{height:.0f}" fill="#fff"/>'
            f"{''.join([heading, *frame, *self._drawn, *keys])}</svg>"
        )
