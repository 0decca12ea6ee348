"""What each photo's captions say of each class."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .inflection import CACHED_WORDS, singulars
from .language import Language, other_language, sentences_of
from .lexicon import is_always_plural, look_up
from .linking import Linker, is_crowd
from .parsing import Parser, Role, Use
from .strength import DENIED, HINTED, IMPLIED, NAMED
from .tokens import joined, normalise, spell, tokenize


@dataclass(frozen=True)
class Mentions:
    """`strength` (int8) is [photos, classes]; `words` is class -> caption word -> photos.

    `several` (bool) is [photos, classes]: a caption says that there is more than one, by a plural or a count.
    """

    classes: list[str]
    strength: np.ndarray
    words: dict[str, dict[str, int]]
    several: np.ndarray | None = None

    def counts(self) -> dict[str, int]:
        """Each class's photos at IMPLIED or above."""
        return dict(zip(self.classes, (self.strength >= IMPLIED).sum(axis=0).tolist(), strict=True))


class _Link(NamedTuple):
    column: int
    strength: int
    word: str
    several: bool = False


def find_mentions(
    captions: Sequence[Sequence[str]],
    classes: Mapping[str, Sequence[str]],
    tagged: Sequence[bool] | None = None,
    exact: bool = False,
) -> Mentions:
    """Reads each photo's captions for the classes, given as name -> the user's synonyms.

    Each caption of a `tagged` photo is one literal tag. `exact` is the plain text match of Ye et al., section 3.3.
    """
    reader = _Reader(classes, None if exact else other_language(sentences_of(captions, tagged)))
    read_caption = reader.read_exactly if exact else reader.read
    strength = np.zeros((len(captions), len(classes)), np.int8)
    several = np.zeros(strength.shape, bool)
    words: list[Counter[str]] = [Counter() for _ in classes]
    for photo, texts in enumerate(captions):
        read: Callable[[str], Iterable[_Link]] = read_caption
        if tagged is not None and tagged[photo]:
            read, strength[photo] = reader.read_tag, DENIED
        by_class: dict[int, list[_Link]] = defaultdict(list)
        for text in texts:
            for link in read(text):
                by_class[link.column].append(link)
        for column, links in by_class.items():
            strengths = {link.strength for link in links}
            # A denial outweighs a hint, but not another caption's plain statement.
            best = DENIED if DENIED in strengths and max(strengths) < IMPLIED else max(strengths)
            strength[photo, column] = best
            several[photo, column] = any(link.several for link in links)
            if best != DENIED:
                words[column].update({link.word for link in links if link.strength != DENIED})
    by_name = {
        name: dict(sorted(n.items(), key=lambda p: (-p[1], p[0]))) for name, n in zip(classes, words, strict=True)
    }
    return Mentions(list(classes), strength, by_name, several)


class _Reader:
    """The three ways to turn one text into links."""

    def __init__(self, classes: Mapping[str, Sequence[str]], language: Language | None) -> None:
        self._linker, self._language = Linker(classes), language or Language()
        self._parser = Parser(self._linker.book, language)
        self._names = [spell(tokenize(name)) for name in classes]
        self._links = lru_cache(CACHED_WORDS)(self._links_uncached)
        self.read_tag = lru_cache(CACHED_WORDS)(self._read_tag_uncached)
        self._by_first_word: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        for column, (name, synonyms) in enumerate(classes.items()):
            for tokens in filter(None, map(tokenize, (name, *synonyms))):
                self._by_first_word[tokens[0]].append((column, tokens))

    def read(self, caption: str) -> Iterator[_Link]:
        for use in self._parser.parse(caption):
            yield from self._links(use)

    def read_exactly(self, caption: str) -> Iterator[_Link]:
        tokens = tokenize(caption)
        for start, token in enumerate(tokens):
            for column, name in self._by_first_word.get(token, ()):
                if tokens[start : start + len(name)] == name:
                    yield _Link(column, NAMED, " ".join(name))

    def _read_tag_uncached(self, tag: str) -> list[_Link]:
        columns = self._linker.book.find_tag(tag)
        return [_Link(column, NAMED, normalise(tag)) for column in columns]

    def _links_uncached(self, use: Use) -> list[_Link]:
        named = self._linker.book.find(use.phrase)
        entry = look_up(use.phrase)
        if use.role is Role.FOREIGN:
            links = dict.fromkeys(named or self._by_lemma(use.phrase), NAMED)
        elif use.role is Role.ADJECTIVE:
            links = {} if entry.colour else dict.fromkeys(named, HINTED)
        elif use.role is Role.VERB:
            links = dict.fromkeys([*named, *self._linker.hints(use.phrase)], HINTED)
        elif use.role is Role.MODIFIER:
            links = dict.fromkeys(self._linker.link(use.phrase), HINTED)
        else:
            links = self._linker.link(use.phrase)
        if use.negated:
            # "No puppy" leaves room for a dog, so only the class's own name denies it.
            links = {column: DENIED for column, strength in links.items() if strength == NAMED}
        return [
            _Link(column, strength, use.phrase, strength >= IMPLIED and _says_several(use, self._names[column]))
            for column, strength in links.items()
        ]

    def _by_lemma(self, word: str) -> Sequence[int]:
        return () if word in self._language.stopwords else self._linker.book.find(self._language.lemma(word))


def _says_several(use: Use, name: str) -> bool:
    entry = look_up(use.phrase)
    if use.several or (use.role is Role.NOUN and any(is_crowd(meaning) for meaning, _ in entry.meanings[:1])):
        return True
    # The plural says nothing where the class itself is named by one: "skis", "chips".
    if joined(use.phrase) == joined(name) or look_up(name).plural or is_always_plural(use.phrase):
        return False
    return (entry.plural and use.role is Role.NOUN) or joined(name) in map(joined, singulars(use.phrase))
