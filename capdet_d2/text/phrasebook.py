"""Listed names, found in any spacing and number."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..errors import CapdetError
from .inflection import singulars
from .lexicon import look_up
from .tokens import joined, normalise, spell, tokenize, tokens_and_breaks


class Phrasebook:
    """Maps phrases to the indices of their classes. The closest spelling wins, and a name beats a synonym."""

    def __init__(self, classes: Mapping[str, Sequence[str]]) -> None:
        self._literal: dict[str, list[int]] = {}
        self._spelled: dict[str, list[int]] = {}
        self._joined: dict[str, list[int]] = {}
        self._singular: dict[str, list[int]] = {}
        self._prefixes: set[str] = set()
        self._starts: set[tuple[str, ...]] = set()
        self._add(enumerate(classes))
        self._add((index, synonym) for index, synonyms in enumerate(classes.values()) for synonym in synonyms)

    def find(self, phrase: str) -> Sequence[int]:
        """The classes that a spelled phrase names, in any number."""
        if found := self._spelled.get(phrase) or self._joined.get(joined(phrase)):
            return found
        entry = look_up(phrase)
        for base in [entry.base] if entry.plural else singulars(phrase):
            if found := self._joined.get(joined(base)):
                return found
        return self._singular.get(joined(phrase), ())

    def find_tag(self, tag: str) -> Sequence[int]:
        """As `find`, for raw text, whose punctuation may be all that tells two names apart."""
        return self._literal.get(normalise(tag)) or self.find(spell(tokenize(tag)))

    def starts_name(self, tokens: tuple[str, ...]) -> bool:
        """Whether some name starts with exactly these tokens and breaks."""
        return tokens in self._starts

    def may_continue(self, phrase: str) -> bool:
        """Whether some longer name starts with the phrase."""
        return joined(phrase) in self._prefixes

    def _add(self, names: Iterable[tuple[int, str]]) -> None:
        tables = (self._literal, self._spelled, self._joined, self._singular)
        added: list[dict[str, list[int]]] = [defaultdict(list) for _ in tables]
        for index, name in names:
            if not name.strip():
                raise CapdetError("A class name or synonym is empty. Remove it from the class list.")
            phrase = spell(tokenize(name)) or normalise(name)
            key, entry = joined(phrase), look_up(phrase)
            base = entry.base if entry.known else next(iter(singulars(phrase)), phrase)
            for table, spelling in zip(added, (normalise(name), phrase, key, joined(base)), strict=True):
                if index not in table[spelling]:
                    table[spelling].append(index)
            tokens = tuple(tokens_and_breaks(name))
            self._starts.update(tokens[:end] for end in range(1, len(tokens)))
            self._prefixes.update(key[:end] for end in range(1, len(key)))
        for table, new in zip(tables, added, strict=True):
            table.update(new | table)
