"""Which listed classes a word speaks for, by the lexicon."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from . import wordnet
from .grammar import PERSONAL_PRONOUNS
from .inflection import stems
from .lexicon import is_a, is_person, look_up, share_a_sense
from .phrasebook import Phrasebook
from .phrases import is_kind_of_head
from .strength import HINTED, IMPLIED, NAMED
from .tokens import joined, spell, tokenize
from .wordnet import lineage, meanings, synset

# Shares of a word's meanings that must fall under a class.
_IMPLYING_SHARE = 0.55
_HINTING_SHARE = 0.02
# A meaning with this many ancestors is narrow enough that its kinds look alike.
_NARROW = 8


class Linker:
    """Links phrases to class indices, each with a strength."""

    def __init__(self, classes: Mapping[str, Sequence[str]]) -> None:
        self.book = Phrasebook(classes)
        self._names = [look_up(spell(tokenize(name))).base for name in classes]
        self._main: dict[int, set[int]] = defaultdict(set)  # By the meaning that the class's name usually has.
        self._rare: dict[int, set[int]] = defaultdict(set)  # By its other meanings.
        self._broader: dict[int, set[int]] = defaultdict(set)  # By what the class is a kind of.
        self._heads: dict[str, set[int]] = defaultdict(set)  # By the last word of a phrase.
        self._modifiers: dict[str, set[int]] = defaultdict(set)  # By its other words.
        for index, name in enumerate(self._names):
            self._add(index, name)

    def link(self, phrase: str) -> dict[int, int]:
        """The links of a phrase that is used as a noun."""
        named, _ = self.book.find(phrase)
        if named:
            return dict.fromkeys(named, NAMED)
        if phrase in PERSONAL_PRONOUNS:
            return dict.fromkeys(_nearest(meanings("person.1"), self._main), HINTED)
        links = dict.fromkeys(self.hints(phrase), HINTED) | self._by_meaning(phrase)
        for index in self._implied_by_part(phrase):
            links[index] = IMPLIED
        if " " in phrase:
            *modifiers, head = phrase.split()
            for modifier in modifiers:
                links = dict.fromkeys(self.link(modifier), HINTED) | links
            if not is_kind_of_head(phrase):
                for index in self.book.find(head)[0]:
                    links.pop(index, None)
            elif IMPLIED not in links.values():
                links |= {index: IMPLIED if how == NAMED else HINTED for index, how in self.link(head).items()}
        return links

    def hints(self, phrase: str) -> set[int]:
        """Classes whose name the phrase is a part of or is derived from: "skiing", or "surfer" by "surfboarder"."""
        entry = look_up(phrase)
        found = self._heads.get(entry.base, set()) | self._modifiers.get(entry.base, set())
        synonyms = [word for meaning, share in entry.meanings if share > 0.1 for word in synset(meaning).words]
        for word in (entry.base, *synonyms):
            for stem in stems(word, ("ing", "er", "ist")):
                if len(stem) > 2 and look_up(stem).verb:
                    found |= set(self.book.find(stem)[0])
        return found

    def _add(self, index: int, name: str) -> None:
        for rank, meaning in enumerate(look_up(name).things):
            if rank == 0:
                self._main[meaning].add(index)
                for parent in synset(meaning).parents:
                    for broader in (parent, *synset(parent).parents):
                        self._broader[broader].add(index)
            elif not is_person(meaning):
                self._rare[meaning].add(index)
        *modifiers, head = _parts(name)
        if modifiers:
            self._heads[head].add(index)
            for modifier in modifiers:
                if look_up(modifier).noun > 0.5:
                    self._modifiers[modifier].add(index)
                if twin := _twin_meaning(name, modifier):
                    self._main[twin].add(index)

    def _by_meaning(self, phrase: str) -> dict[int, int]:
        entry = look_up(phrase)
        shares: dict[int, float] = defaultdict(float)
        links = {}
        for meaning, share in entry.meanings:
            if share < _HINTING_SHARE:
                break
            members = meanings("person.1") if is_crowd(meaning) else {meaning}
            nearest = _nearest(members, self._main)
            for index in nearest:
                shares[index] += share / len(nearest)
            if not nearest and share > 0.1:
                for index in _nearest(members, self._rare):
                    links[index] = HINTED
                for index in self._broader.get(meaning, ()):
                    is_synonym = share > _IMPLYING_SHARE and share_a_sense(entry.base, self._names[index])
                    links[index] = IMPLIED if is_synonym else HINTED
        # A word that fits two listed classes, as "bike" does, must favour one clearly.
        needed = max(_IMPLYING_SHARE, 0.8 * sum(shares.values()))
        return links | {index: IMPLIED if share >= needed else HINTED for index, share in shares.items()}

    def _implied_by_part(self, phrase: str) -> set[int]:
        """The one class with this head noun, if it is a kind of what the noun usually means."""
        entry = look_up(phrase)
        owners = self._heads.get(entry.base, set())
        if len(owners) != 1 or not entry.things:
            return set()
        return {
            index
            for index in owners
            if any(entry.things[0] in lineage(meaning) for meaning in look_up(self._names[index]).things[:1])
        }


def is_crowd(meaning: int) -> bool:
    return is_a(meaning, "people.1", "gathering.1", "team.1", "family.1", "family.2", "couple.1", "couple.2")


def _nearest(start: Iterable[int], classes: Mapping[int, set[int]]) -> set[int]:
    """The most specific classes that the meanings are a kind of."""
    listed = {ancestor for meaning in start for ancestor in lineage(meaning) if ancestor in classes}
    specific = [meaning for meaning in listed if not any(meaning in lineage(other) for other in listed - {meaning})]
    return {index for meaning in specific for index in classes[meaning]}


def _parts(name: str) -> list[str]:
    """The words of a name, even where it is written without its spaces."""
    if " " not in name and not wordnet.senses(name):
        name = wordnet.compounds().get(joined(name), name)
    return name.split(" ")


def _twin_meaning(name: str, modifier: str) -> int | None:
    """The modifier's meaning, if it names nearly the same thing as the head, as in "tv monitor"."""
    for meaning in look_up(name).things[:1]:
        families = {family for head in synset(meaning).parents for family in synset(head).parents}
        for twin in look_up(modifier).things[:1]:
            is_sibling = not lineage(twin).isdisjoint(synset(meaning).parents)
            if not is_sibling and any(len(lineage(family)) >= _NARROW for family in families & lineage(twin)):
                return twin
    return None
