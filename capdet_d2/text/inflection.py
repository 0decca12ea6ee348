"""Candidate base forms. The caller keeps those that the lexicon or the class list knows."""

from functools import lru_cache

import simplemma

from . import wordnet
from .grammar import FUNCTION_WORDS

CACHED_WORDS = 2**17
_PLURAL_ENDINGS = (
    ("s", ""), ("ses", "s"), ("xes", "x"), ("zes", "z"), ("ches", "ch"), ("shes", "sh"), ("oes", "o"), ("ies", "y"),
    ("zzes", "z"), ("ves", "f"), ("ves", "fe"), ("men", "man"), ("people", "person"),
)  # fmt: skip


def singulars(phrase: str) -> list[str]:
    """What the phrase could be the plural of, likeliest first."""
    start, space, last = phrase.rpartition(" ")
    bases = _irregular_singulars(last)
    if not last.endswith("ss"):
        bases += [last.removesuffix(plural) + ending for plural, ending in _PLURAL_ENDINGS if last.endswith(plural)]
    return [start + space + base for base in bases if len(base) > 1]


def stems(word: str, endings: tuple[str, ...]) -> list[str]:
    """What the word could be made from by one of the endings: "ride" for "riding", "sit" for "sitter"."""
    found = []
    for ending in endings:
        stem = word.removesuffix(ending)
        if stem != word and len(stem) > 1:
            found += [stem, stem + "e", *([stem[:-1]] if stem[-1] == stem[-2] else [])]
    return found


def verb_bases(word: str) -> set[str]:
    """The verbs that the word could be a form of."""
    irregular = [] if word.endswith("er") else [_lemma(word)]
    return {*irregular, *stems(word, ("ing", "ed")), *singulars(word)} - {word}


def adjective_bases(word: str) -> list[str]:
    """What the word could be the comparative or superlative of."""
    return [_lemma(word)] if word.endswith(("er", "est")) else []


def _irregular_singulars(word: str) -> list[str]:
    """The lemmatiser knows no parts of speech, so the forms of verbs and adjectives are kept from it."""
    if len(word) < 4 or word in wordnet.verb_forms() or word.endswith(("er", "st", "ed", "ing", "ly", "ves")):
        return []
    return [] if _lemma(word) == word else [_lemma(word)]


@lru_cache(CACHED_WORDS)
def _lemma(word: str) -> str:
    is_plain = word.isascii() and word.isalpha() and word not in FUNCTION_WORDS
    return simplemma.lemmatize(word, "en").lower() if is_plain else word
