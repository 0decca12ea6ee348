"""When a noun before another word is still what the photo shows: "a cat photo", against "a cat flap"."""

from functools import lru_cache

from . import grammar
from .inflection import CACHED_WORDS
from .lexicon import Entry, is_a, is_person, look_up
from .wordnet import senses


@lru_cache(CACHED_WORDS)
def stands_apart(first: str, second: str, determiner: str, is_capital: bool) -> bool:
    """Whether `first` names a thing of its own. `is_capital` if `second` has a capital that `first` lacks."""
    thing, next_word = look_up(first), look_up(second)
    if not thing.things or thing.plural or thing.colour or thing.noun <= 0.5:
        return False
    if next_word.base in grammar.VIEWS:
        return True
    if is_capital and determiner in grammar.POSSESSIVES:  # "our boat Serenity", "my cat Boots"
        return is_animal(thing) or _share(next_word, "artifact.1") <= 0.5
    if _is_its_verb(thing, next_word, determiner):
        return True
    if not is_animal(thing) or not next_word.meanings:
        return False
    # An animal is there in its parts, its doings and its moods: "cat face", "dog walk", "cat nap".
    usual = next((sense.synset for sense in senses(next_word.base) if sense.part_of_speech == "noun"), None)
    is_abstract = usual is not None and not is_a(usual, "object.1", "matter.3")
    if is_abstract or _share(next_word, "object.1", "matter.3") < 0.5:
        return True
    return _is_pet_name(next_word, determiner, is_capital)


def is_animal(entry: Entry) -> bool:
    return any(is_a(meaning, "animal.1") for meaning, _ in entry.meanings[:1])


def _is_its_verb(subject: Entry, word: Entry, determiner: str) -> bool:
    """Whether a word in -s is a verb: "a bus stops" and "bird perches", against "two bus stops" and "dog toys"."""
    if not word.plural or not word.verb or determiner in grammar.MANY:
        return False
    if is_animal(subject):
        return determiner in grammar.SINGULAR or word.verb > 0.15
    return determiner in grammar.SINGULAR | {"the"} and word.verb > 0.3 and not is_animal(word)  # "the teddy bears"


def _is_pet_name(word: Entry, determiner: str, is_capital: bool) -> bool:
    """As in "cat Tom" and "my dog max", but not in "my dog bed"."""
    if _share(word, "artifact.1") > 0.5:
        return False
    is_rare = not any(sense.count for sense in senses(word.base))
    is_being = is_animal(word) or is_person(word.meanings[0][0])
    return is_capital or (determiner in grammar.POSSESSIVES and (is_rare or is_being) and not word.plural)


def _share(entry: Entry, *kinds: str) -> float:
    return sum(share for meaning, share in entry.meanings if is_a(meaning, *kinds))
