"""Judges the words of another language by the English words nearest to them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import regex

from .boxable import names_a_thing
from .grammar import FUNCTION_WORDS
from .language import Language, other_language
from .lexicon import is_person, look_up
from .terms import Term
from .tokens import is_unspaced, normalise
from .wordnet import commonest_words

_ENGLISH_WORDS, _WORDS_FOR_PEOPLE = 6000, 1500
_SAMPLE = 20_000  # Captions.
_SURE = 0.84  # The cosine above which the nearest word is nearly always a translation.
_LIKELY = 0.65
_WORD = regex.compile(r"[\p{L}\p{M}]+'?|[^\w\s]")

Embed = Callable[[Sequence[str]], np.ndarray]  # Texts -> centred vectors [texts, D], alike across languages.


def translate(terms: Sequence[Term], captions: Sequence[str], embed: Embed) -> dict[str, str]:
    """The English for those of the terms, by name, that `embed` is sure of. "" rules a term out."""
    english = _english_words()
    columns = {word: column for column, word in enumerate(english)}
    quotes = _quotes(terms, captions, other_language(captions) or Language())
    vectors = embed([*english, *(quote for term in terms for quote in quotes[term.name])])
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
    found = {}
    for term, pair in zip(terms, vectors[len(english) :].reshape(len(terms), 2, -1), strict=True):
        cosines = pair @ vectors[: len(english)].T
        # A word passes for its English twin, above all when alone: the German "Boot" is a boat.
        twins = [columns[form] for form in term.forms if form in columns]
        cosines[:, twins] = -1
        row = cosines[0] if cosines[0].max() >= _SURE or twins else cosines[cosines.max(1).argmax()]
        # Without spaces, a word's place in the caption tells nothing, so a guess must do.
        if row.max() >= (_LIKELY if is_unspaced(term.name) else _SURE):
            found[term.name] = english[row.argmax()]
        elif is_unspaced(term.name):
            found[term.name] = ""
    return found


def with_english(terms: Sequence[Term], english: dict[str, str]) -> list[Term]:
    """The terms, with those that have a translation boxable if it names a thing."""
    return [
        replace(term, english=word, boxable=_is_thing_word(word))
        if (word := english.get(term.name)) is not None
        else term
        for term in terms
    ]


def _english_words() -> list[str]:
    """The rarer words for people are left out, because they lie near everything: "cyclist" near bicycle."""
    common = [
        word
        for rank, word in enumerate(commonest_words(_ENGLISH_WORDS))
        if look_up(word).known and (rank < _WORDS_FOR_PEOPLE or not any(map(is_person, look_up(word).things[:1])))
    ]
    return list(dict.fromkeys([*common, *sorted(FUNCTION_WORDS)]))


def _is_thing_word(word: str) -> bool:
    entry = look_up(word)
    return word not in FUNCTION_WORDS and entry.noun > 0.5 and names_a_thing(entry)


def _quotes(terms: Sequence[Term], captions: Sequence[str], language: Language) -> dict[str, tuple[str, str]]:
    """Each term as the captions mostly spell it, capitals and all: after its article or preposition, and alone."""
    names = {form: term.name for term in terms for form in term.forms}
    pairs: dict[str, Counter[str]] = defaultdict(Counter)
    words: dict[str, Counter[str]] = defaultdict(Counter)
    for caption in captions[:: 1 + len(captions) // _SAMPLE]:
        for before, word in pairwise(["", *_WORD.findall(caption)]):
            if name := names.get(normalise(word)):
                word = language.proper_spelling(word) if caption[1:].islower() else word
                words[name][word] += 1
                if normalise(before) in language.stopwords and len(before) <= 5:
                    pairs[name][f"{before.lower()} {word}"] += 1
    quotes = {}
    for term in terms:
        alone = max(words[term.name], key=words[term.name].__getitem__, default=term.name)
        has_article = 2 * pairs[term.name].total() >= words[term.name].total() > 0
        quotes[term.name] = (pairs[term.name].most_common(1)[0][0] if has_article else alone, alone)
    return quotes
