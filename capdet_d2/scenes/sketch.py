"""Shapes in a square from -1 to 1 (y points down), rendered as a tilted, lit and anti-aliased cut-out."""

from collections.abc import Sequence
from random import Random

import numpy as np
from PIL import Image, ImageChops, ImageDraw

Colour = tuple[int, ...]
Points = Sequence[tuple[float, float]] | np.ndarray

WHITE = (252, 250, 244)
INK = (42, 40, 58)
COLOURS = {
    "red": (222, 64, 60),
    "orange": (244, 142, 46),
    "yellow": (246, 200, 52),
    "green": (72, 164, 84),
    "blue": (60, 124, 216),
    "purple": (146, 92, 200),
    "pink": (240, 126, 174),
    "brown": (150, 100, 62),
}
_OVERSAMPLING = 3


def mix(first: Colour, second: Colour, share: float) -> Colour:
    return tuple(round(a + share * (b - a)) for a, b in zip(first, second, strict=True))


def darker(colour: Colour, share: float = 0.22) -> Colour:
    return mix(colour, INK, share)


def lighter(colour: Colour, share: float = 0.3) -> Colour:
    return mix(colour, WHITE, share)


def vary(colour: Colour, rng: Random) -> Colour:
    return tuple(min(255, max(0, channel + rng.randint(-12, 12))) for channel in colour)


def arc(x: float, y: float, width: float, height: float, start: float = 0, end: float = 360) -> np.ndarray:
    """Points [N, 2] on an ellipse with these radii. Degrees run clockwise from the right."""
    angles = np.radians(np.linspace(start, end, 32))
    return np.stack([x + width * np.cos(angles), y + height * np.sin(angles)], axis=1)


class Sketch:
    """Collects filled shapes, back to front."""

    def __init__(self) -> None:
        self._shapes: list[tuple[np.ndarray, Colour]] = []

    def shape(self, colour: Colour, *outline: Points) -> None:
        self._shapes.append((np.concatenate(outline), colour))

    def oval(self, colour: Colour, x: float, y: float, width: float, height: float | None = None) -> None:
        self.shape(colour, arc(x, y, width, height or width))

    def block(self, colour: Colour, left: float, top: float, right: float, bottom: float) -> None:
        self.shape(colour, [(left, top), (right, top), (right, bottom), (left, bottom)])

    def line(self, colour: Colour, start: tuple[float, float], end: tuple[float, float], width: float) -> None:
        ends = np.array([start, end])
        dx, dy = ends[1] - ends[0]
        across = np.array([-dy, dx]) * width / (2 * np.hypot(dx, dy))
        self.shape(colour, ends + across, ends[::-1] - across)

    def render(self, size: float, tilt: float, stretch: float) -> Image.Image:
        """A tightly cropped RGBA image, with the square `size` pixels high. A negative `stretch` mirrors it."""
        cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
        transform = np.array([[stretch * cos, stretch * sin], [-sin, cos]]) * size * _OVERSAMPLING / 2
        outlines = [points @ transform for points, _ in self._shapes]
        everything = np.concatenate(outlines)
        corner = everything.min(0)
        width, height = (np.ceil(np.ptp(everything, axis=0) / _OVERSAMPLING).astype(int) * _OVERSAMPLING).tolist()
        # Opaque shapes on clear black are already premultiplied, which spares `reduce` a conversion.
        large = Image.new("RGBa", (width, height))
        pen = ImageDraw.Draw(large)
        for outline, (_, colour) in zip(outlines, self._shapes, strict=True):
            pen.polygon((outline - corner).ravel().tolist(), fill=(*colour, 255))
        return _lit(large.reduce(_OVERSAMPLING).convert("RGBA"))


def _lit(cut_out: Image.Image) -> Image.Image:
    """Light from the upper left."""
    corners = np.array([[255, 236], [240, 208]], dtype=np.uint8)
    light = Image.fromarray(corners).resize(cut_out.size, Image.Resampling.BILINEAR).convert("RGBA")
    return ImageChops.multiply(cut_out, light)
