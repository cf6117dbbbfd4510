"""The elements of a figure, and helpers for text and SVG paths.

Coordinates are pixels, with y pointing down. `Bounds` is (x, y, width, height), from the top left corner.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from kgstore.readers.models.process_model import Bounds, Point

LINE_HEIGHT = 14
CHARACTER_WIDTH = 6.7  # an average, since the font is not known
_MARGIN = 14


@dataclass
class Text:
    """Lines of text, centred on (`x`, `y`)."""

    x: float
    y: float
    lines: list[str]
    css_class: str = ""
    is_rotated: bool = False  # by 90 degrees anticlockwise


@dataclass
class Shape:
    """A node of a figure, with its texts and its tooltip `title`."""

    outline: str  # "box", "round" or "diamond"
    bounds: Bounds
    css_class: str = ""
    texts: list[Text] = field(default_factory=list)
    title: str = ""
    link_target: str | None = None  # the IRI that it links to, or in the modeller the id that it selects


@dataclass
class Arrow:
    """An edge of a figure. `path` is SVG path data."""

    path: str
    css_class: str = ""
    label: Text | None = None
    stroke_width: float = 1.3


@dataclass
class Figure:
    """A diagram, which is painted in the order `background`, `arrows`, `shapes`."""

    title: str
    background: list[Shape] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    waypoints: list[Point] = field(default_factory=list)  # of the arrows, which the view box must include

    @property
    def view_box(self) -> tuple[int, int, int, int]:
        """The bounds of all shapes, texts and waypoints, with a margin."""
        points = list(self.waypoints)
        texts = [arrow.label for arrow in self.arrows if arrow.label]
        for shape in (*self.background, *self.shapes):
            x, y, width, height = shape.bounds
            points += [(x, y), (x + width, y + height)]
            texts += shape.texts
        for text in texts:
            if text.lines and not text.is_rotated:
                width, height = max(map(len, text.lines)) * CHARACTER_WIDTH, len(text.lines) * LINE_HEIGHT
                points += [(text.x + sign * width / 2, text.y + sign * height / 2) for sign in (-1, 1)]
        xs, ys = zip(*points or [(0, 0)], strict=True)
        left, top = int(min(xs)) - _MARGIN, int(min(ys)) - _MARGIN
        return left, top, int(max(xs)) + _MARGIN - left, int(max(ys)) + _MARGIN - top


def wrap_text(text: str | None, width: float, max_lines: int) -> list[str]:
    """Wrap `text` to `width` pixels, and truncate it with an ellipsis after `max_lines` lines."""
    line_length = max(int(width / CHARACTER_WIDTH), 6)
    return textwrap.wrap((text or "")[:300], line_length, max_lines=max(max_lines, 1), placeholder="…")


def get_centre(bounds: Bounds) -> Point:
    """Return the centre of `bounds`."""
    return bounds[0] + bounds[2] / 2, bounds[1] + bounds[3] / 2


def format_polyline_path(points: Sequence[Point]) -> str:
    """Return the SVG path data of straight lines through `points`."""
    return "M" + "L".join(f"{x:.0f} {y:.0f}" for x, y in points)


def format_bezier_path(points: Sequence[Point], is_vertical: bool = False) -> str:
    """Return the SVG path data of a curve that passes each of `points` horizontally, or vertically if `is_vertical`."""
    path = format_polyline_path(points[:1])
    for (x0, y0), (x1, y1) in pairwise(points):
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        control_points = (x0, y, x1, y) if is_vertical else (x, y0, x, y1)
        path += "C" + " ".join(f"{coordinate:.0f}" for coordinate in (*control_points, x1, y1))
    return path


def route_self_loop(bounds: Bounds) -> list[Point]:
    """Return the waypoints of an edge from the right side of `bounds` back to that side."""
    x, y = bounds[0] + bounds[2], get_centre(bounds)[1]
    return [(x, y - 7), (x + 18, y - 7), (x + 18, y + 7), (x, y + 7)]
