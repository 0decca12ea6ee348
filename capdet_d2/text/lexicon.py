"""What the lexicon says of one word or phrase, out of context."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from . import wordnet
from .grammar import FUNCTION_WORDS
from .inflection import CACHED_WORDS, adjective_bases, singulars, verb_bases
from .tokens import joined
from .wordnet import lineage, meanings, synset

_THING_TOPICS = {"noun.animal", "noun.artifact", "noun.body", "noun.food", "noun.person", "noun.plant"}
# Branches that are physical but have no outline of their own: places, surfaces, pictures, parts and stuff.
_UNBOUNDED = (
    "location.1", "area.5", "way.6", "facility.1", "establishment.4", "building complex.1", "restaurant.1",
    "system.1", "surface.1", "partition.1", "representation.2", "graphic art.1", "piece.1", "item.3", "measure.2",
    "building material.1", "fabric.1", "beverage.1", "meal.1", "grass.1", "wood.1",
)  # fmt: skip
# WordNet counted senses in books and news. Captions speak of what can be seen far more often than those do.
_VISIBLE_BOOST = 10.0
# Most names of animals and things double as slang for a person, which is ranked high by accident.
_UNATTESTED_PERSON = 0.2
_MAIN_SHARE = 0.1  # Of the likeliest thing's weight.


@dataclass(frozen=True)
class Entry:
    """A word's singular, its noun meanings with their shares (likeliest first), and its use as each part of speech."""

    base: str
    plural: bool
    meanings: tuple[tuple[int, float], ...]
    noun: float
    verb: float
    adjective: float
    known: bool
    colour: bool
    things: tuple[int, ...]  # The main meanings among those with an outline, likeliest first.


@lru_cache(CACHED_WORDS)
def look_up(phrase: str) -> Entry:
    """The entry of a normalised word or phrase, in any inflection and spacing."""
    base = _singular(phrase)
    nouns = _noun_senses(base)
    use: dict[str, float] = defaultdict(float, noun=sum(sense.count + 1 for sense in nouns))
    for sense in wordnet.senses(phrase):
        if sense.part_of_speech != "noun":
            use[sense.part_of_speech] += sense.count + 1
    for verb in verb_bases(phrase):
        # Each inflected form takes only a part of its verb's uses.
        use["verb"] += sum(sense.count + 1 for sense in wordnet.senses(verb) if sense.part_of_speech == "verb") / 3
    if not any(use.values()) and phrase not in FUNCTION_WORDS:
        plain = (sense for adjective in adjective_bases(phrase) for sense in wordnet.senses(adjective))
        use["adjective"] = sum(sense.part_of_speech == "adjective" for sense in plain)
    if base != phrase:
        nouns += [sense for sense in _noun_senses(phrase) if sense not in nouns]
    weights = sorted(((sense.synset, _weight(sense)) for sense in nouns), key=lambda pair: -pair[1])
    total_weight, total_use = sum(weight for _, weight in weights), sum(use.values()) or 1
    return Entry(
        base=base,
        plural=base != phrase,
        meanings=tuple((meaning, weight / total_weight) for meaning, weight in weights),
        noun=use["noun"] / total_use,
        verb=use["verb"] / total_use,
        adjective=use["adjective"] / total_use,
        things=_main_things(weights),
        known=any(use.values()) or phrase in FUNCTION_WORDS,
        colour=use["adjective"] > 0 and any(is_a(s.synset, "color.1") for s in nouns if s.rank <= 2),
    )


def is_a(meaning: int, *kinds: str) -> bool:
    """Whether the meaning is a kind of one of those named, as in `wordnet.meanings`."""
    return not lineage(meaning).isdisjoint(meanings(*kinds))


def is_thing(meaning: int) -> bool:
    return synset(meaning).topic in _THING_TOPICS or is_a(meaning, "organism.1", "food.1", "visual signal.1", "sign.2")


def has_outline(meaning: int) -> bool:
    is_indoors = is_a(meaning, "housing.1") and not is_a(meaning, "building.1")
    is_unbounded = is_a(meaning, *_UNBOUNDED) and not is_a(meaning, "piece of cloth.1")  # A towel is filed as fabric.
    return is_thing(meaning) and not is_indoors and not is_unbounded


def is_person(meaning: int) -> bool:
    return is_a(meaning, "person.1")


def is_always_plural(phrase: str) -> bool:
    """Whether the plural form is the name of one thing, as "scissors" and "jeans" are."""
    own = _noun_senses(phrase)[:1]
    return phrase.endswith("s") and any(is_a(sense.synset, "artifact.1") for sense in own)


def share_a_sense(first: str, second: str) -> bool:
    """Whether two base forms are synonyms in any sense, even as verbs."""
    own = {(sense.part_of_speech, sense.synset) for sense in wordnet.senses(first)}
    return any((sense.part_of_speech, sense.synset) in own for sense in wordnet.senses(second))


def _noun_senses(phrase: str) -> list[wordnet.Sense]:
    key = joined(phrase)
    for spelling in (phrase, key, wordnet.spellings().get(key, key)):
        senses = [sense for sense in wordnet.senses(spelling) if sense.part_of_speech == "noun"]
        if common := [sense for sense in senses if not synset(sense.synset).is_individual]:
            return common
    return []


def _singular(phrase: str) -> str:
    """The phrase itself unless it is likelier a plural: "glasses" and "shorts" are things of their own."""
    own = _noun_senses(phrase)
    if phrase.endswith("s") and any(sense.count and is_thing(sense.synset) and sense.rank == 1 for sense in own):
        return phrase
    for base in singulars(phrase):
        senses = _noun_senses(base)
        if senses and (not own or phrase == "people" or _uses(senses) >= _uses(own)):
            return base
    return phrase


def _main_things(weights: list[tuple[int, float]]) -> tuple[int, ...]:
    things = [(meaning, weight) for meaning, weight in weights if has_outline(meaning)]
    return tuple(
        meaning
        for meaning, weight in things
        if weight >= _MAIN_SHARE * things[0][1] and is_person(meaning) == is_person(things[0][0])
    )


def _uses(senses: list[wordnet.Sense]) -> int:
    return sum(sense.count for sense in senses)


def _weight(sense: wordnet.Sense) -> float:
    weight = sense.count + 1 / sense.rank
    if is_person(sense.synset) and not sense.count:
        weight *= _UNATTESTED_PERSON
    return weight * _VISIBLE_BOOST if has_outline(sense.synset) else weight
