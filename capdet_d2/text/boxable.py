"""Whether a term names a thing that one can put a box around."""

from dataclasses import dataclass

from .lexicon import has_outline, look_up
from .wordnet import meanings

# So broad that they say nothing of a thing's looks.
_BROAD = (
    "artifact.1",
    "plaything.1",
    "furniture.1",
    "produce.1",
    "gear.4",
    "game.4",
    "animal.1",
    "food.1",
    "food.2",
    "structure.1",
    "device.1",
    "equipment.1",
    "clothing.1",
    "vehicle.1",
)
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
    follows_articles = 4 * usage.determined >= usage.total
    if not entry.known:
        return follows_articles
    is_mass_noun = usage.total >= _ENOUGH_USES and 10 * usage.counted < usage.total
    if 2 * usage.as_noun <= usage.total or is_mass_noun or (entry.verb > 0.9 and not follows_articles):
        return False
    specific = [(meaning, share) for meaning, share in entry.meanings if meaning not in meanings(*_BROAD)]
    return sum(share for meaning, share in specific if has_outline(meaning)) >= 0.6
