"""The captions' candidate class names."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .boilerplate import BoilerplateFilter
from .boxable import Usage, is_boxable
from .collocations import find_collocations
from .grammar import PERSONAL_PRONOUNS
from .inflection import singulars
from .language import Language, other_language, sentences_of
from .lexicon import look_up
from .parsing import Parser, Role, Use
from .phrasebook import Phrasebook
from .tokens import joined, normalise

# A word is merged with its synonyms only if this much of its use has their meaning.
_CLEAR_MEANING = 0.7


@dataclass(frozen=True)
class Term:
    """A word or phrase, its `forms` in the captions (commonest first), and the sorted indices of its photos.

    A term that `is_foreign` is judged by its place in the captions alone, until `with_english` gives its `english`.
    """

    name: str
    forms: tuple[str, ...]
    photos: np.ndarray
    boxable: bool
    is_tag: bool = False
    is_foreign: bool = False
    is_aside: bool = False  # Hardly ever in a caption's opening sentence.
    english: str = ""


@dataclass
class _Tally:
    """The uses of one form."""

    photos: "array[int]" = field(default_factory=lambda: array("i"))
    uses: int = 0
    as_noun: int = 0
    counted: int = 0
    determined: int = 0
    foreign: int = 0
    in_opening: int = 0
    is_tag: bool = False


def count_terms(captions: Sequence[Sequence[str]], tagged: Sequence[bool] | None = None) -> list[Term]:
    """The words, phrases and tags of the photos' captions, most frequent first, with plurals and synonyms merged."""
    tagged = [False] * len(captions) if tagged is None else tagged
    sentences = sentences_of(captions, tagged)
    language = other_language(sentences)
    phrases = Phrasebook(dict.fromkeys(find_collocations(sentences, language or Language()), ()))
    tallies = _tally(captions, tagged, Parser(phrases, language))
    by_base: dict[str, list[str]] = defaultdict(list)
    for form in sorted(tallies, key=lambda form: (-len(tallies[form].photos), form)):
        by_base[joined(_base(form, tallies, language))].append(form)
    by_meaning: dict[str | int, list[str]] = defaultdict(list)
    for key, forms in by_base.items():
        term = _term(forms, tallies, language)
        meaning, share = next(iter(look_up(term.name).meanings), (0, 0.0))
        is_clear = term.boxable and not term.is_tag and not term.is_foreign and share >= _CLEAR_MEANING
        by_meaning[meaning if is_clear else key] += forms
    terms = [_term(forms, tallies, language) for forms in by_meaning.values()]
    return sorted(terms, key=lambda term: (-len(term.photos), term.name))


def _tally(captions: Sequence[Sequence[str]], tagged: Sequence[bool], parser: Parser) -> dict[str, _Tally]:
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    boilerplate = BoilerplateFilter()
    for photo, texts in enumerate(captions):
        forms = set()
        if tagged[photo]:
            forms = set(filter(None, map(normalise, texts)))
            for form in forms:
                tallies[form].is_tag = True
        else:
            for use, in_opening in (pair for text in texts for pair in _uses(*boilerplate.split(text), parser)):
                if not use.negated and use.phrase not in PERSONAL_PRONOUNS:
                    forms.add(use.phrase)
                    tally = tallies[use.phrase]
                    tally.uses += 1
                    tally.as_noun += use.role is Role.NOUN or use.role is Role.FOREIGN
                    tally.foreign += use.role is Role.FOREIGN
                    tally.in_opening += in_opening
                    tally.counted += use.counted
                    tally.determined += use.determined
        for form in forms:
            tallies[form].photos.append(photo)
    return dict(tallies)


def _uses(opening: str, rest: str, parser: Parser) -> Iterator[tuple[Use, bool]]:
    """Each use, and whether it is in the opening. The whole is parsed at once, since it is in one language."""
    in_opening = len(list(parser.parse(opening))) if rest else math.inf
    return ((use, index < in_opening) for index, use in enumerate(parser.parse(f"{opening} {rest}".strip())))


def _base(form: str, tallies: dict[str, _Tally], language: Language | None) -> str:
    """The singular. For a word that no dictionary has, only one that the captions use."""
    if language and language.has_lemmas and 2 * tallies[form].foreign > tallies[form].uses:
        return language.lemma(form)
    form = form.lstrip("#") or form
    entry = look_up(form)
    return entry.base if entry.known else next((base for base in singulars(form) if base in tallies), form)


def _term(forms: list[str], tallies: dict[str, _Tally], language: Language | None) -> Term:
    own = [tallies[form] for form in forms]
    name = _base(forms[0], tallies, language)
    photos = np.unique(np.concatenate([tally.photos for tally in own])).astype(np.int64)
    if any(tally.is_tag for tally in own):
        return Term(name if name in forms else forms[0].lstrip("#") or name, tuple(forms), photos, True, is_tag=True)
    usage = Usage(
        total=sum(tally.uses for tally in own),
        as_noun=sum(tally.as_noun for tally in own),
        counted=sum(tallies[form].uses if singulars(form) else tallies[form].counted for form in forms),
        determined=sum(tally.determined for tally in own),
    )
    term = Term(name, tuple(forms), photos, False, is_aside=5 * sum(tally.in_opening for tally in own) < usage.total)
    if 2 * sum(tally.foreign for tally in own) <= usage.total:
        return replace(term, boxable=is_boxable(name, usage))
    # A word that stands alone is a label in any language.
    is_label = 2 * sum(tally.counted for tally in own) > usage.total
    if is_label or language is None or language.is_function_word(name) or not name[0].isalpha():
        return replace(term, boxable=is_label and not name[0].isdecimal())
    # Captions use a noun in its dictionary form, or that with an ending. Of a verb they hardly do.
    is_plain = any(form.startswith(name) for form in forms)
    is_noun = is_plain and 3 * usage.determined >= usage.total
    return replace(term, boxable=is_noun and name not in language.stopwords, is_foreign=True)
