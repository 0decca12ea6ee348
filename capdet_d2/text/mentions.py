"""What each photo's captions say of each class."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .lexicon import CACHED_WORDS, look_up
from .linking import Linker, is_crowd
from .parsing import Parser, Role, Use
from .strength import ABSENT, HINTED, IMPLIED, NAMED
from .tokens import normalise, tokenize
from .wordnet import lineage


@dataclass(frozen=True)
class Mentions:
    """`strength` (int8) and `several` (bool) are [photos, classes]; `words` is class -> caption word -> photos."""

    classes: list[str]
    strength: np.ndarray
    several: np.ndarray
    words: dict[str, dict[str, int]]

    def counts(self) -> dict[str, int]:
        """Each class's photos at IMPLIED or above."""
        return dict(zip(self.classes, (self.strength >= IMPLIED).sum(axis=0).tolist(), strict=True))


class _Link(NamedTuple):
    column: int
    strength: int
    word: str
    several: bool


def find_mentions(
    captions: Sequence[Sequence[str]],
    classes: Mapping[str, Sequence[str]],
    tagged: Sequence[bool] | None = None,
    exact: bool = False,
) -> Mentions:
    """Reads each photo's captions for the classes, given as name -> the user's synonyms.

    Each caption of a `tagged` photo is one literal tag. `exact` is the plain text match of Ye et al., section 3.3.
    """
    reader = _Reader(classes)
    read_caption = reader.read_exactly if exact else reader.read
    strength = np.zeros((len(captions), len(classes)), np.int8)
    several = np.zeros(strength.shape, bool)
    words: list[Counter[str]] = [Counter() for _ in classes]
    for photo, texts in enumerate(captions):
        read: Callable[[str], Iterable[_Link]] = read_caption
        if tagged is not None and tagged[photo]:
            read, strength[photo] = reader.read_tag, ABSENT
        by_class: dict[int, list[_Link]] = defaultdict(list)
        for text in texts:
            for link in read(text):
                by_class[link.column].append(link)
        for column, links in by_class.items():
            strengths = {link.strength for link in links}
            # A denial outweighs a hint, but not another caption's plain statement.
            best = ABSENT if ABSENT in strengths and max(strengths) < IMPLIED else max(strengths)
            strength[photo, column] = best
            if best != ABSENT:
                several[photo, column] = any(link.several and link.strength >= min(best, IMPLIED) for link in links)
                words[column].update({link.word for link in links if link.strength != ABSENT})
    by_name = {
        name: dict(sorted(n.items(), key=lambda p: (-p[1], p[0]))) for name, n in zip(classes, words, strict=True)
    }
    return Mentions(list(classes), strength, several, by_name)


class _Reader:
    """The three ways to turn one text into links."""

    def __init__(self, classes: Mapping[str, Sequence[str]]) -> None:
        self._linker = Linker(classes)
        self._parser = Parser(self._linker.book)
        self._links = lru_cache(CACHED_WORDS)(self._links_uncached)
        self.read_tag = lru_cache(CACHED_WORDS)(self._read_tag_uncached)
        self._by_first_word: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        for column, (name, synonyms) in enumerate(classes.items()):
            for tokens in filter(None, map(tokenize, (name, *synonyms))):
                self._by_first_word[tokens[0]].append((column, tokens))

    def read(self, caption: str) -> Iterator[_Link]:
        first_word: dict[int, str] = {}
        for use in self._parser.parse(caption):
            for link in self._links(use):
                is_second = link.strength >= IMPLIED and _differ(
                    first_word.setdefault(link.column, link.word), link.word
                )
                yield link._replace(several=True) if is_second else link

    def read_exactly(self, caption: str) -> Iterator[_Link]:
        tokens = tokenize(caption)
        for start, token in enumerate(tokens):
            for column, name in self._by_first_word.get(token, ()):
                if tokens[start : start + len(name)] == name:
                    yield _Link(column, NAMED, " ".join(name), False)

    def _read_tag_uncached(self, tag: str) -> list[_Link]:
        columns, plural = self._linker.book.find_tag(tag)
        return [_Link(column, NAMED, normalise(tag), plural) for column in columns]

    def _links_uncached(self, use: Use) -> list[_Link]:
        named, plural = self._linker.book.find(use.phrase)
        entry = look_up(use.phrase)
        if use.role is Role.FOREIGN:
            links = dict.fromkeys(named, NAMED)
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
            links = {column: ABSENT for column, strength in links.items() if strength == NAMED}
        several = use.several or plural or entry.plural or any(is_crowd(meaning) for meaning, _ in entry.meanings[:1])
        several &= use.role in (Role.NOUN, Role.FOREIGN)
        return [_Link(column, strength, use.phrase, several) for column, strength in links.items()]


def _differ(first: str, second: str) -> bool:
    """Whether two words name different kinds, as "man" and "woman" do and "dog" and "puppy" need not."""
    return any(
        one not in lineage(other) and other not in lineage(one)
        for one in look_up(first).things[:1]
        for other in look_up(second).things[:1]
    )
