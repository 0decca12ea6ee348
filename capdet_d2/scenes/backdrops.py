"""Soft backgrounds. They are chosen before the things on them, so they say nothing about the class."""

from colorsys import hls_to_rgb
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from capdet_d2.scenes.sketch import Colour


def draw_backdrop(size: tuple[int, int], rng: Random) -> tuple[Image.Image, str]:
    """An RGB image, and a phrase that places something on it."""
    hue = rng.random()
    ends = np.array([[_pastel(hue, 0.9)], [_pastel(hue + rng.uniform(-0.15, 0.15), 0.8)]], dtype=np.uint8)
    # At half size, blurring costs little.
    image = Image.fromarray(ends).resize((size[0] // 2, size[1] // 2), Image.Resampling.BILINEAR)
    word, pattern = rng.choice([("wavy", _waves), ("dotted", _dots), ("striped", _stripes)])
    pattern(ImageDraw.Draw(image, "RGBA"), image.size, hue, rng)
    phrase = f"{rng.choice(['on', 'against'])} a {rng.choice([word, word, 'pale', 'soft'])} background"
    return image.filter(ImageFilter.BoxBlur(0.7)).resize(size, Image.Resampling.BILINEAR), phrase


def _waves(pen: ImageDraw.ImageDraw, size: tuple[int, int], hue: float, rng: Random) -> None:
    width, height = size
    xs = np.linspace(0, width, 40)
    for level in (0.4, 0.6, 0.8):
        ys = height * (level + rng.uniform(0.03, 0.08) * np.sin(xs / rng.uniform(18, 45) + rng.uniform(0, 7)))
        outline = [*zip(xs, ys, strict=True), (width, height), (0, height)]
        pen.polygon(outline, fill=(*_pastel(hue + level / 5, 0.88 - level / 4), 130))


def _dots(pen: ImageDraw.ImageDraw, size: tuple[int, int], hue: float, rng: Random) -> None:
    for _ in range(24):
        x, y, radius = rng.uniform(0, size[0]), rng.uniform(0, size[1]), rng.uniform(4, 16)
        colour = _pastel(hue + rng.uniform(-0.1, 0.1), rng.choice([0.75, 0.97]))
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=(*colour, 70))


def _stripes(pen: ImageDraw.ImageDraw, size: tuple[int, int], hue: float, rng: Random) -> None:
    width, height = size
    step, lean = rng.randint(20, 44), rng.uniform(-0.6, 0.6) * height
    for x in range(-height, width + height, step):
        outline = [(x, 0), (x + step / 2, 0), (x + step / 2 + lean, height), (x + lean, height)]
        pen.polygon(outline, fill=(*_pastel(hue, 0.97), 80))


def _pastel(hue: float, lightness: float) -> Colour:
    return tuple(round(255 * channel) for channel in hls_to_rgb(hue % 1, lightness, 0.45))
