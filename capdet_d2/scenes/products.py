"""Look-alike packages. Only the printed mark tells the class, and no language model knows the names."""

from random import Random

import numpy as np

from capdet_d2.scenes.sketch import COLOURS, INK, WHITE, Colour, Sketch, arc, darker, lighter, vary
from capdet_d2.scenes.theme import Theme, Thing, listed, sentence

_METAL = (196, 202, 212)


def _carton(sketch: Sketch, colour: Colour) -> None:
    sketch.block(colour, -0.58, -0.78, 0.58, 0.98)
    sketch.shape(lighter(colour), [(-0.58, -0.78), (-0.36, -0.98), (0.8, -0.98), (0.58, -0.78)])
    sketch.shape(darker(colour, 0.3), [(0.58, -0.78), (0.8, -0.98), (0.8, 0.78), (0.58, 0.98)])


def _can(sketch: Sketch, colour: Colour) -> None:
    sketch.oval(darker(_METAL), 0, 0.84, 0.62, 0.15)
    sketch.shape(colour, [(-0.62, -0.8), (0.62, -0.8)], arc(0, 0.78, 0.62, 0.15, 0, 180))
    sketch.block(lighter(colour), -0.57, -0.8, -0.52, 0.8)
    sketch.oval(_METAL, 0, -0.8, 0.63, 0.16)
    sketch.oval(darker(_METAL), 0, -0.8, 0.52, 0.1)


def _jar(sketch: Sketch, colour: Colour) -> None:
    sketch.block(darker(colour), -0.36, -0.8, 0.36, -0.6)
    sketch.shape(colour, arc(0, -0.42, 0.64, 0.32, 180, 360), arc(0, 0.82, 0.64, 0.17, 0, 180))
    sketch.block(lighter(colour), -0.58, -0.4, -0.53, 0.78)
    sketch.block(_METAL, -0.44, -0.98, 0.44, -0.76)
    for x in np.linspace(-0.36, 0.36, 7):
        sketch.block(darker(_METAL), x - 0.012, -0.94, x + 0.012, -0.8)


def _pouch(sketch: Sketch, colour: Colour) -> None:
    sketch.shape(colour, arc(0.56, 0, 0.12, 0.86, -90, 90), arc(-0.56, 0, 0.12, 0.86, 90, 270))
    for top in (-0.98, 0.82):
        sketch.block(darker(colour), -0.64, top, 0.64, top + 0.16)
        sketch.block(lighter(colour, 0.15), -0.64, top + 0.065, 0.64, top + 0.095)


def _star(sketch: Sketch) -> None:
    angles, radii = np.arange(10) * np.pi / 5, np.tile([0.39, 0.16], 5)
    sketch.shape(INK, np.stack([radii * np.sin(angles), 0.02 - radii * np.cos(angles)], axis=1))


def _ring(sketch: Sketch) -> None:
    sketch.oval(INK, 0, 0, 0.33)
    sketch.oval(WHITE, 0, 0, 0.2)


def _heart(sketch: Sketch) -> None:
    sketch.shape(INK, arc(-0.16, -0.1, 0.17, 0.18, 140, 350), arc(0.16, -0.1, 0.17, 0.18, 190, 400), [(0, 0.34)])


def _stripes(sketch: Sketch) -> None:
    for top in (-0.28, -0.06, 0.16):
        sketch.block(INK, -0.29, top, 0.29, top + 0.12)


def _dots(sketch: Sketch) -> None:
    for x, y in ((-0.2, 0), (0.2, 0), (0, -0.2), (0, 0.2)):
        sketch.oval(INK, 1.15 * x, 1.15 * y, 0.115)


_PACKAGES = (_carton, _can, _jar, _pouch)
_MARKS = {"zorbix": _star, "quenta": _ring, "velmora": _heart, "plindo": _stripes, "kruffel": _dots}
_SENTENCES = (
    "we bought {names} today.",
    "{names} {backdrop}.",
    "a new delivery of {names} has arrived.",
    "a photo of {names} for the catalogue.",
    "now in stock: {names}.",
    "I finally tried {names} last week.",
    "this week you can save on {names}.",
)


def _draw(name: str, rng: Random) -> Thing:
    colour_name, sketch = rng.choice(list(COLOURS)), Sketch()
    colour = vary(COLOURS[colour_name], rng)
    rng.choice(_PACKAGES)(sketch, colour)
    sketch.oval(darker(colour), 0, 0, 0.51)
    sketch.oval(WHITE, 0, 0, 0.47)
    _MARKS[name](sketch)
    for top, reach in ((0.58, 0.34), (0.69, 0.22)):  # Small print.
        sketch.block(lighter(colour, 0.7), -reach, top, reach, top + 0.05)
    return Thing(name, colour_name, sketch)


def _caption(things: list[Thing], backdrop: str, rng: Random) -> str:
    names = list(dict.fromkeys(thing.name.capitalize() for thing in things))
    rng.shuffle(names)
    return sentence(rng.choice(_SENTENCES).format(names=listed(names), backdrop=backdrop))


PRODUCTS = Theme(tuple(_MARKS), _draw, _caption, empty_share=0)
