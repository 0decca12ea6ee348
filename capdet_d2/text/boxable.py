"""Whether a term names a thing that one can put a box around."""

from dataclasses import dataclass

from .lexicon import is_a, is_thing, look_up
from .wordnet import meanings, synset

# Branches of the lexicon that are physical but have no outline of their own: places, surfaces, stuff and pictures.
_UNBOUNDED = (
    "area.5", "way.6", "facility.1", "establishment.4", "surface.1", "partition.1", "building complex.1", "housing.1",
    "restaurant.1", "representation.2", "building material.1", "fabric.1", "beverage.1", "meal.1", "grass.1",
)  # fmt: skip
# So broad that they say nothing of a thing's looks.
_BROAD = ("animal.1", "food.1", "food.2", "structure.1", "device.1", "equipment.1", "clothing.1", "vehicle.1")
_ENOUGH_USES = 20


@dataclass(frozen=True)
class Usage:
    """How often the captions use a term: in all, and in the ways that `parsing.Use` tells apart."""

    total: int
    as_noun: int
    counted: int
    determined: int


def is_boxable(name: str, usage: Usage) -> bool:
    entry = look_up(name)
    if not entry.known and " " in name:
        entry = look_up(name.rpartition(" ")[2])
    if not entry.known:
        return 4 * usage.determined >= usage.total
    is_mass_noun = usage.total >= _ENOUGH_USES and 10 * usage.counted < usage.total
    if 2 * usage.as_noun <= usage.total or is_mass_noun:
        return False
    return sum(share for meaning, share in entry.meanings if _has_outline(meaning)) >= 0.4


def _has_outline(meaning: int) -> bool:
    is_broad = meaning in meanings(*_BROAD) or not synset(meaning).parents
    return is_thing(meaning) and not is_broad and not is_a(meaning, *_UNBOUNDED)
