"""The captions' candidate class names."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .boxable import Usage, is_boxable
from .collocations import find_collocations
from .grammar import PERSONAL_PRONOUNS
from .inflection import singulars
from .lexicon import look_up
from .parsing import Parser, Role
from .phrasebook import Phrasebook
from .tokens import joined, normalise

# A word is merged with its synonyms only if this much of its use has their meaning.
_CLEAR_MEANING = 0.7


@dataclass(frozen=True)
class Term:
    """A word or phrase, its `forms` in the captions (commonest first), and the sorted indices of its photos."""

    name: str
    forms: tuple[str, ...]
    photos: np.ndarray
    boxable: bool
    is_tag: bool = False


@dataclass
class _Tally:
    """The uses of one form."""

    photos: "array[int]" = field(default_factory=lambda: array("i"))
    uses: int = 0
    as_noun: int = 0
    counted: int = 0
    determined: int = 0
    is_tag: bool = False


def count_terms(captions: Sequence[Sequence[str]], tagged: Sequence[bool] | None = None) -> list[Term]:
    """The words, phrases and tags of the photos' captions, most frequent first, with plurals and synonyms merged."""
    tallies = _tally(captions, [False] * len(captions) if tagged is None else tagged)
    by_base: dict[str, list[str]] = defaultdict(list)
    for form in sorted(tallies, key=lambda form: (-len(tallies[form].photos), form)):
        by_base[joined(_base(form, tallies))].append(form)
    by_meaning: dict[str | int, list[str]] = defaultdict(list)
    for key, forms in by_base.items():
        term = _term(forms, tallies)
        meaning, share = next(iter(look_up(term.name).meanings), (0, 0.0))
        by_meaning[meaning if term.boxable and not term.is_tag and share >= _CLEAR_MEANING else key] += forms
    terms = [_term(forms, tallies) for forms in by_meaning.values()]
    return sorted(terms, key=lambda term: (-len(term.photos), term.name))


def _tally(captions: Sequence[Sequence[str]], tagged: Sequence[bool]) -> dict[str, _Tally]:
    sentences = [text for texts, is_tagged in zip(captions, tagged, strict=True) if not is_tagged for text in texts]
    parser = Parser(Phrasebook(dict.fromkeys(find_collocations(sentences), ())))
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    for photo, texts in enumerate(captions):
        forms = set()
        if tagged[photo]:
            forms = set(filter(None, map(normalise, texts)))
            for form in forms:
                tallies[form].is_tag = True
        else:
            for use in (use for text in texts for use in parser.parse(text)):
                if not use.negated and use.phrase not in PERSONAL_PRONOUNS:
                    forms.add(use.phrase)
                    tally = tallies[use.phrase]
                    tally.uses += 1
                    tally.as_noun += use.role is Role.NOUN or use.role is Role.FOREIGN
                    tally.counted += use.counted
                    tally.determined += use.determined
        for form in forms:
            tallies[form].photos.append(photo)
    return dict(tallies)


def _base(form: str, tallies: dict[str, _Tally]) -> str:
    """The singular. For a word that the lexicon lacks, only one that the captions use."""
    entry = look_up(form)
    return entry.base if entry.known else next((base for base in singulars(form) if base in tallies), form)


def _term(forms: list[str], tallies: dict[str, _Tally]) -> Term:
    own = [tallies[form] for form in forms]
    name = _base(forms[0], tallies)
    is_tag = any(tally.is_tag for tally in own)
    if is_tag and name not in forms:
        name = forms[0]
    usage = Usage(
        total=sum(tally.uses for tally in own),
        as_noun=sum(tally.as_noun for tally in own),
        counted=sum(tallies[form].uses if singulars(form) else tallies[form].counted for form in forms),
        determined=sum(tally.determined for tally in own),
    )
    photos = np.unique(np.concatenate([tally.photos for tally in own])).astype(np.int64)
    return Term(name, tuple(forms), photos, is_tag or is_boxable(name, usage), is_tag)
