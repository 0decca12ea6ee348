"""Six everyday things that differ in shape, and captions for them."""

from random import Random

import numpy as np

from capdet_d2.scenes.sketch import COLOURS, INK, WHITE, Colour, Sketch, arc, darker, lighter, vary
from capdet_d2.scenes.theme import Theme, Thing, listed, sentence, with_article

_WOOD = (128, 86, 56)
_CREAM = (244, 226, 190)
_GLASS = (176, 222, 244)


def _house(sketch: Sketch, colour: Colour, rng: Random) -> None:
    roof = rng.choice([(150, 66, 54), (78, 84, 108), (110, 76, 58)])
    sketch.block(darker(roof), 0.38, -0.8, 0.6, -0.3)
    sketch.block(lighter(colour, 0.12), -0.74, -0.15, 0.74, 0.85)
    sketch.block(darker(colour), -0.74, -0.15, 0.74, 0.0)
    sketch.block(darker(colour, 0.4), -0.78, 0.78, 0.78, 0.88)
    ridge = rng.choice([0, 0.45])
    sketch.shape(roof, [(-0.96, -0.1), (-ridge, -0.88 + ridge / 2), (ridge, -0.88 + ridge / 2), (0.96, -0.1)])
    sketch.block(lighter(roof, 0.2), -0.96, -0.15, 0.96, -0.08)
    sketch.shape(WHITE, arc(-0.34, 0.36, 0.23, 0.22, 180, 360), [(-0.11, 0.78), (-0.57, 0.78)])
    sketch.shape(_WOOD, arc(-0.34, 0.37, 0.18, 0.18, 180, 360), [(-0.16, 0.78), (-0.52, 0.78)])
    sketch.oval(COLOURS["yellow"], -0.23, 0.54, 0.03)
    sketch.block(WHITE, 0.08, 0.13, 0.58, 0.6)
    for left in (0.13, 0.35):
        for top in (0.18, 0.39):
            sketch.block(_GLASS, left, top, left + 0.18, top + 0.17)


def _tree(sketch: Sketch, colour: Colour, rng: Random) -> None:
    sketch.shape(_WOOD, [(-0.09, 0), (0.09, 0), (0.12, 0.8), (0.26, 1), (-0.26, 1), (-0.12, 0.8)])
    sketch.shape(darker(_WOOD), [(0.02, 0), (0.09, 0), (0.12, 0.8), (0.26, 1), (0.07, 1)])
    for side in (-1, 1):
        sketch.line(_WOOD, (0, 0.62), (0.35 * side, 0.2), 0.09)
    clumps = [(0, -0.25), (-0.48, 0), (0.48, 0), (-0.42, -0.42), (0.42, -0.42), (0, -0.62), (0, -0.05)]
    for x, y in clumps:
        radius = rng.uniform(0.34, 0.42)
        sketch.oval(darker(colour), x, y, radius)
        sketch.oval(colour, x - 0.03, y - 0.05, radius - 0.06)
    for _ in range(12):
        sketch.oval(lighter(colour), rng.uniform(-0.55, 0.55), rng.uniform(-0.62, 0.1), 0.06, 0.035)


def _sailboat(sketch: Sketch, colour: Colour, rng: Random) -> None:
    sketch.block(_WOOD, -0.03, -1, 0.03, 0.55)
    sketch.shape(colour, [(0, -1), (0.32, -0.91), (0, -0.82)])
    sketch.shape(darker(WHITE, 0.3), [(0.05, -0.82), (0.87, 0.41), (0.05, 0.41)])
    sketch.shape(WHITE, [(0.08, -0.73), (0.81, 0.38), (0.08, 0.38)])
    top = rng.uniform(-0.2, 0.1)
    slant = [(0.08 + (y + 0.73) * 0.658, y) for y in (top, top + 0.16)]
    sketch.shape(colour, [(0.08, top), *slant, (0.08, top + 0.16)])
    sketch.shape(lighter(colour, 0.35), arc(-0.07, 0.41, 0.68, 1.1, 180, 270), [(-0.07, 0.41)])
    sketch.shape(colour, [(-0.95, 0.5), (0.92, 0.5), (0.66, 0.92), (-0.55, 0.92)])
    sketch.shape(darker(colour), [(-0.67, 0.8), (0.73, 0.8), (0.66, 0.92), (-0.55, 0.92)])
    sketch.block(darker(colour, 0.4), -0.97, 0.47, 0.94, 0.54)
    for x in (-0.3, 0.03, 0.36):
        sketch.oval(WHITE, x, 0.67, 0.055)


def _balloon(sketch: Sketch, colour: Colour, rng: Random) -> None:
    for side in (-1, 1):
        sketch.line(INK, (0.19 * side, 0.5), (0.13 * side, 0.78), 0.025)
    sketch.shape(_WOOD, [(-0.18, 0.76), (0.18, 0.76), (0.14, 1), (-0.14, 1)])
    sketch.block(lighter(_WOOD), -0.2, 0.74, 0.2, 0.81)
    envelope = np.concatenate([arc(0, -0.32, 0.72, 0.68, 140, 400), [(0.2, 0.52), (-0.2, 0.52)]])
    stripe = rng.choice([WHITE, lighter(colour, 0.55), _CREAM])
    for width, shade in ((1, colour), (0.68, stripe), (0.3, colour)):
        sketch.shape(shade, envelope * [width, 1])
    sketch.block(darker(colour), -0.22, 0.48, 0.22, 0.57)


def _fish(sketch: Sketch, colour: Colour, rng: Random) -> None:
    fin, height = darker(colour), rng.uniform(0.42, 0.54)
    sketch.shape(fin, [(0.4, 0), (1, -0.45), (0.86, 0), (1, 0.45)])
    sketch.shape(fin, [(-0.45, -0.3), (-0.05, -height - 0.24), (0.35, -height - 0.08), (0.3, -0.2)])
    sketch.shape(fin, [(-0.2, 0.3), (0.15, height + 0.18), (0.25, 0.2)])
    sketch.oval(colour, -0.2, 0, 0.78, height)
    sketch.shape(lighter(colour, 0.45), arc(-0.2, 0, 0.78, height, 10, 170), arc(-0.2, 0.05, 0.74, 0.17, 170, 10))
    for x in (-0.42, -0.14, 0.12):
        reach = height * (0.75 if x < 0 else 0.6)
        sketch.shape(fin, arc(x, 0, 0.17, reach, -90, 90), arc(x, 0, 0.1, reach, 90, -90))
    sketch.oval(WHITE, -0.62, -0.1, 0.12)
    sketch.oval(INK, -0.64, -0.1, 0.065)
    sketch.line(darker(colour, 0.5), (-0.94, 0.08), (-0.78, 0.13), 0.03)


def _mushroom(sketch: Sketch, colour: Colour, rng: Random) -> None:
    height = rng.uniform(0.75, 0.92)
    sketch.oval(darker(_CREAM, 0.35), 0, 0.03, 0.84, 0.2)
    sketch.shape(_CREAM, [(-0.2, 0), (0.2, 0)], arc(0, 0.74, 0.33, 0.18, 0, 180))
    sketch.shape(darker(_CREAM, 0.15), [(0.08, 0), (0.2, 0)], arc(0, 0.74, 0.33, 0.18, 0, 65))
    sketch.shape(darker(colour), arc(0, 0, 0.92, height, 180, 360), arc(0, 0, 0.92, 0.1, 0, 180))
    sketch.shape(colour, arc(-0.03, -0.05, 0.86, height - 0.06, 180, 360), arc(-0.03, -0.05, 0.86, 0.06, 0, 180))
    for x, y in ((-0.58, 0.25), (-0.27, 0.62), (-0.05, 0.24), (0.24, 0.68), (0.52, 0.3)):
        radius = rng.uniform(0.09, 0.15)
        sketch.oval(WHITE, x + rng.uniform(-0.04, 0.04), -y * height, radius, 0.8 * radius)


_DRAWINGS = {
    "house": _house,
    "tree": _tree,
    "sailboat": _sailboat,
    "balloon": _balloon,
    "fish": _fish,
    "mushroom": _mushroom,
}
_TREE_COLOURS = ("green", "green", "green", "orange", "pink", "yellow", "red")
_SENTENCES = (
    "{things}.",
    "{things} {backdrop}.",
    "a drawing of {things}.",
    "a picture of {things} {backdrop}.",
    "this one shows {things}.",
    "here you can see {things}.",
    "I drew {things} {backdrop}.",
)
_EMPTY_SENTENCES = ("nothing {backdrop}.", "an empty picture.", "this one is still blank.")


def _draw(name: str, rng: Random) -> Thing:
    colour, sketch = rng.choice(_TREE_COLOURS if name == "tree" else list(COLOURS)), Sketch()
    _DRAWINGS[name](sketch, vary(COLOURS[colour], rng), rng)
    return Thing(name, colour, sketch)


def _caption(things: list[Thing], backdrop: str, rng: Random) -> str:
    if not things:
        return sentence(rng.choice(_EMPTY_SENTENCES).format(backdrop=backdrop))
    names = dict.fromkeys(thing.name for thing in things)
    phrases = [_phrase(name, [thing.colour for thing in things if thing.name == name], rng) for name in names]
    rng.shuffle(phrases)
    joined = rng.choice([" next to ", " near ", " with "]).join(phrases) if len(phrases) == 2 else listed(phrases)
    return sentence(rng.choice(_SENTENCES).format(things=rng.choice([joined, listed(phrases)]), backdrop=backdrop))


def _phrase(name: str, colours: list[str], rng: Random) -> str:
    noun = f"{colours[0]} {name}" if len(set(colours)) == 1 and rng.random() < 0.5 else name
    if len(colours) == 1:
        return with_article(noun)
    amount = rng.choice(["two", "two", "a pair of"]) if len(colours) == 2 else "three"
    return f"{amount} {noun}{'' if name == 'fish' else 's'}"


OBJECTS = Theme(tuple(_DRAWINGS), _draw, _caption, empty_share=0.04)
