"""Whether a term names a thing that one can put a box around."""

from dataclasses import dataclass

import regex

from .lexicon import Entry, has_outline, is_a, look_up
from .wordnet import meanings, senses, synset

# So broad that they say nothing of a thing's looks.
_BROAD = (
    "artifact.1",
    "thing.4",
    "thing.8",
    "plaything.1",
    "furniture.1",
    "produce.1",
    "gear.4",
    "game.4",
    "animal.1",
    "male.1",
    "female.1",
    "food.1",
    "food.2",
    "structure.1",
    "device.1",
    "equipment.1",
    "clothing.1",
    "vehicle.1",
)
_ENOUGH_USES = 20
_MEASURE = regex.compile(r"[\d.]+([x×][\d.]+)+\p{L}*")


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
        return (
            2 * min(usage.determined + 1, usage.as_noun) > usage.total
            and usage.determined > 0
            and not _MEASURE.fullmatch(name)
        )
    if entry.colour and entry.adjective > 0.5:
        return False
    if entry.colour or _is_material(entry) or is_ambiguous(entry):  # "orange", "glass", "base"
        is_mass_noun = 4 * usage.counted < usage.total
    else:
        is_mass_noun = usage.total >= _ENOUGH_USES and 10 * usage.counted < usage.total
    if 2 * usage.as_noun <= usage.total or is_mass_noun or (entry.verb > 0.9 and not follows_articles):
        return False
    return names_a_thing(entry)


def names_a_thing(entry: Entry) -> bool:
    """Whether the noun mostly means something with an outline and a look of its own."""
    specific = [(meaning, share) for meaning, share in entry.meanings if meaning not in meanings(*_BROAD)]
    return sum(share for meaning, share in specific if has_outline(meaning)) >= 0.6


def is_ambiguous(entry: Entry) -> bool:
    """Whether the noun is a thing only second, in text at large: a "base", a "shot", a "recording"."""
    first = [sense for sense in senses(entry.base) if sense.part_of_speech == "noun"][:1]
    is_doing = entry.base.endswith("ing") and entry.verb > 0.3
    return is_doing or any(sense.count and not has_outline(sense.synset) for sense in first)


def _is_material(entry: Entry) -> bool:
    usual = [sense.synset for sense in senses(entry.base) if sense.part_of_speech == "noun" and sense.rank <= 2]
    return any(synset(meaning).topic == "noun.substance" or is_a(meaning, "material.1") for meaning in usual)
