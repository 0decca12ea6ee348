"""Which listed classes a word speaks for, by the lexicon."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from . import wordnet
from .grammar import PERSONAL_PRONOUNS
from .inflection import stems
from .lexicon import has_outline, is_a, is_person, is_thing, look_up, share_a_sense
from .phrasebook import Phrasebook
from .phrases import is_kind_of_head
from .strength import HINTED, IMPLIED, NAMED
from .tokens import joined, spell, tokenize
from .wordnet import lineage, meanings, synset

# Shares of a word's meanings that must fall under a class.
_IMPLYING_SHARE = 0.55
_HINTING_SHARE = 0.05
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
        named = self.book.find(phrase)
        if named:
            return dict.fromkeys(named, NAMED)
        if phrase in PERSONAL_PRONOUNS:
            return dict.fromkeys(_nearest(meanings("person.1"), self._main), HINTED)
        links = dict.fromkeys(self.hints(phrase), HINTED) | self._by_meaning(phrase)
        for index in self._implied_by_part(phrase):
            links[index] = IMPLIED
        *modifiers, head = _parts(phrase)
        for modifier in modifiers:
            sure = {index for index, strength in self.link(modifier).items() if strength >= IMPLIED}
            links = dict.fromkeys(sure | self.hints(modifier), HINTED) | links
        if modifiers and is_kind_of_head(" ".join([*modifiers, head])):
            links = dict.fromkeys(self.hints(head), HINTED) | links
            if IMPLIED not in links.values():
                links |= dict.fromkeys(self.book.find(head), IMPLIED)
        elif modifiers:
            for index in self.book.find(head):
                links.pop(index, None)
        return links

    def hints(self, phrase: str) -> set[int]:
        """Classes whose name the phrase is a part of or is derived from: "skiing", or "surfer" by "surfboarder"."""
        entry = look_up(phrase)
        found = self._heads.get(entry.base, set()) | self._modifiers.get(entry.base, set())
        doings = [m for m, share in entry.meanings if share > 0.1 and (is_person(m) or not is_thing(m))]
        synonyms = [word for meaning in doings for word in synset(meaning).words]
        for word in (entry.base, *synonyms):
            for stem in stems(word, ("ing", "er", "ist")):
                if len(stem) > 2 and look_up(stem).verb:
                    found |= set(self.book.find(stem))
        return found

    def _add(self, index: int, name: str) -> None:
        entry = look_up(name)
        for meaning in _class_meanings(name):
            self._main[meaning].add(index)
            for parent in synset(meaning).parents:
                # "Cows" names all cattle.
                (self._main if f"{name}s" in synset(parent).words else self._broader)[parent].add(index)
        for meaning, _ in entry.meanings:
            if has_outline(meaning) and not is_person(meaning):
                self._rare[meaning].add(index)
        *modifiers, head = _parts(name)
        if modifiers:
            self._heads[head].add(index)
            for modifier in modifiers:
                if look_up(modifier).noun > 0.5:
                    self._modifiers[modifier].add(index)
        for twin in _twin_meanings(name):
            self._main[twin].add(index)

    def _by_meaning(self, phrase: str) -> dict[int, int]:
        entry = look_up(phrase)
        shares: dict[int, float] = defaultdict(float)
        links = {}
        for meaning, share in entry.meanings:
            if share < _HINTING_SHARE:
                break
            if is_person(meaning) and meaning not in entry.things:  # Slang: a "hot dog" is also a show-off.
                continue
            members = _members(meaning)
            nearest = _nearest(members, self._main) or _nearest(_twin_meanings(entry.base), self._main)
            for index in nearest:
                shares[index] += share / len(nearest)
            if not nearest:
                for index in _nearest(members, self._rare):
                    if not entry.base.endswith(self._names[index]):  # In slang a hotdog is a "dog".
                        links[index] = HINTED
                for index in self._broader.get(meaning, ()):
                    is_synonym = share > _IMPLYING_SHARE and share_a_sense(entry.base, self._names[index])
                    links[index] = IMPLIED if is_synonym else HINTED
        # Meanings that no photo could show, such as "oak" the timber, are weak rivals.
        rivals = sum(share * (1 if has_outline(meaning) else 0.3) for meaning, share in entry.meanings)
        # A word that fits two listed classes, as "bike" does, must favour one clearly.
        needed = max(_IMPLYING_SHARE * rivals, 0.8 * sum(shares.values()))
        return links | {index: IMPLIED if share >= needed else HINTED for index, share in shares.items()}

    def _implied_by_part(self, phrase: str) -> set[int]:
        """The one class with this head noun, if it is a kind of what the noun usually means."""
        entry = look_up(phrase)
        owners = self._heads.get(entry.base, set())
        if len(owners) != 1 or not entry.things:
            return set()
        usual = synset(entry.things[0]).parents
        alike = {meaning for meaning in entry.things if synset(meaning).parents == usual}
        return {
            index
            for index in owners
            if any(not alike.isdisjoint(lineage(meaning)) for meaning in look_up(self._names[index]).things)
        }


def is_crowd(meaning: int) -> bool:
    return is_a(meaning, "people.1", "gathering.1", "team.1", "family.1", "family.2", "couple.1", "couple.2")


def _class_meanings(name: str) -> Sequence[int]:
    """A class is most likely a thing, but users may list a place or a defect."""
    entry = look_up(name)
    is_thing_name = sum(share for meaning, share in entry.meanings if meaning in entry.things) >= 0.1
    return entry.things if is_thing_name else [meaning for meaning, _ in entry.meanings[:1]]


def _members(meaning: int) -> Iterable[int]:
    """What one sees of a meaning: of a crowd, persons; of a lamb, which WordNet files by age alone, a sheep."""
    if is_crowd(meaning):
        return meanings("person.1")
    if not is_a(meaning, "young.1"):
        return [meaning]
    named = [thing for word in tokenize(synset(meaning).definition) for thing in look_up(word).things[:1]]
    species = [thing for thing in named if is_a(thing, "animal.1") and not is_a(thing, "young.1")]
    return [meaning, *species[:1]]


def _nearest(start: Iterable[int], classes: Mapping[int, set[int]]) -> set[int]:
    """The most specific classes that the meanings are a kind of."""
    listed = {ancestor for meaning in start for ancestor in lineage(meaning) if ancestor in classes}
    specific = [meaning for meaning in listed if not any(meaning in lineage(other) for other in listed - {meaning})]
    return {index for meaning in specific for index in classes[meaning]}


def _parts(name: str) -> list[str]:
    """The words of a name, even where it is written without its spaces."""
    if " " not in name and not wordnet.senses(name):
        name = wordnet.spellings().get(joined(name), name)
    return name.split(" ")


def _twin_meanings(name: str) -> list[int]:
    """The meaning of a compound's modifier, if it names nearly the same thing as the head, as in "tv monitor"."""
    *modifiers, _ = _parts(name)
    heads = [head for meaning in look_up(name).things[:1] for head in synset(meaning).parents]
    families = [family for head in heads for family in synset(head).parents if len(lineage(family)) >= _NARROW]
    return [
        twin
        for modifier in modifiers
        for twin in look_up(modifier).things[:1]
        if lineage(twin).isdisjoint(heads) and not lineage(twin).isdisjoint(families)
    ]
