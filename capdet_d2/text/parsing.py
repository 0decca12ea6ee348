"""How each content word of a caption is used, judged from its neighbours."""

from collections.abc import Collection, Container, Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from . import grammar
from .grammar import FUNCTION_WORDS
from .hashtags import spell_out_hashtags
from .inflection import CACHED_WORDS
from .language import Language, reads_as_english
from .lexicon import Entry, is_a, is_always_plural, look_up
from .modifiers import is_animal, stands_apart
from .phrasebook import Phrasebook
from .phrases import PhraseCutter
from .tokens import capitalised, tokens_and_breaks


class Role(Enum):
    NOUN = auto()  # "a train"
    MODIFIER = auto()  # "a train station"
    ADJECTIVE = auto()  # "an orange shirt"
    VERB = auto()  # "a man skiing"
    FOREIGN = auto()  # Any word of a caption that is not English.


class Use(NamedTuple):
    """One content word or phrase in a caption."""

    phrase: str
    role: Role
    negated: bool = False
    several: bool = False  # Counted above one, whatever its own number.
    counted: bool = False  # After "a" or a number, or as a title: the opening noun, or an item of a list.
    determined: bool = False  # Where a noun would stand: after any determiner, as a title, or as a name.


class Parser:
    """`language` is the one that the captions use beside English, if any."""

    def __init__(self, book: Phrasebook, language: Language | None = None) -> None:
        self._book, self._language = book, language or Language()
        self._cutter = PhraseCutter(book)
        self._is_listed = lru_cache(CACHED_WORDS)(lambda phrase: bool(book.find(phrase)))

    def parse(self, caption: str) -> Iterator[Use]:
        tokens = tokens_and_breaks(spell_out_hashtags(caption, self._book))
        capitals = capitalised(caption)
        phrases = self._cutter.cut(tokens, capitals)
        # Otherwise the Portuguese "no sofá" (on the sofa) would be a negation.
        unlisted = [phrase for phrase in phrases if phrase and not self._is_listed(phrase)]
        is_list = _is_list(phrases)
        if self._language.claims(tokens) or not reads_as_english(unlisted):
            return self._parse_foreign(["", *phrases, ""], is_list, capitals)
        return self._parse_english(["", *phrases, "", ""], is_list, capitals)

    def _parse_foreign(self, phrases: list[str], is_list: bool, capitals: Collection[str]) -> Iterator[Use]:
        for before, phrase, after in zip(phrases, phrases[1:], phrases[2:], strict=False):
            if phrase:
                # Of a strange grammar we assume only that nouns follow function words, or open a phrase.
                placed = before in self._language.stopwords or not before
                if self._language.has_capital_nouns and before:
                    is_noun = self._language.proper_spelling(phrase) != phrase
                    placed = phrase in capitals if capitals else placed and is_noun
                yield Use(phrase, Role.FOREIGN, counted=is_list and not before and not after, determined=placed)

    def _parse_english(self, phrases: list[str], is_list: bool, capitals: Container[str]) -> Iterator[Use]:
        determiner, negated, negation_spent = "", False, False
        is_opening = True
        for index in range(1, len(phrases) - 2):
            before, phrase, after, later = phrases[index - 1 : index + 3]
            if phrase in grammar.PERSONAL_PRONOUNS:
                yield Use(phrase, Role.NOUN)
            is_group = after == "of" and look_up(phrase).base in grammar.GROUPS and not self._is_listed(phrase)
            if self._is_content(phrase) and not is_group:
                is_apart = self._is_apart(phrase, after, determiner, after in capitals)
                role = self._role(before, phrase, after, later, determiner, is_apart)
                is_title = (is_list and not before and not after) or (is_opening and self._ends_title(phrase, after))
                counted = is_title or _is_many(determiner) or determiner in grammar.ONE
                determined = counted or determiner in grammar.DETERMINERS or self._is_name(before, phrase, after)
                several = _is_many(determiner) and before in (determiner, "of") and _has_plain_plural(phrase)
                yield Use(phrase, role, negated and not negation_spent, several, counted, determined)
                if role is Role.NOUN:
                    determiner, negation_spent = "", True
                continue
            is_opening &= phrase in grammar.DETERMINERS or phrase.isdecimal()
            if phrase in grammar.NEGATIONS:
                negated, negation_spent = before not in grammar.DETERMINERS, False  # "a no parking sign"
            elif phrase == "or" or (not phrase and later == "or") or (phrase == "of" and before in grammar.TRACES):
                negation_spent = False
            elif phrase not in grammar.NEGATION_CARRIERS:
                negated = False
            if phrase == "of" and look_up(before).base in grammar.GROUPS:
                determiner = "several"
            elif phrase in grammar.DETERMINERS or phrase.isdecimal():
                determiner = phrase
            else:
                determiner = "and" if phrase == "and" else ""

    def _is_content(self, phrase: str) -> bool:
        return bool(phrase) and (self._is_listed(phrase) or not (phrase in FUNCTION_WORDS or phrase.isdecimal()))

    def _is_apart(self, phrase: str, after: str, determiner: str, is_capital: bool) -> bool:
        are_keywords = all(self._is_listed(word) and is_animal(look_up(word)) for word in (phrase, after) if word)
        return self._is_content(after) and (are_keywords or stands_apart(phrase, after, determiner, is_capital))

    def _ends_title(self, phrase: str, after: str) -> bool:
        return look_up(phrase).known and not self._is_content(after)

    def _is_name(self, before: str, phrase: str, after: str) -> bool:
        """Whether an unknown word is a noun phrase of its own: "Rex runs", "a box of Frobs"."""
        if look_up(phrase).known or self._is_content(before):
            return False
        if before in grammar.BEFORE_ADJECTIVES or not (before or after):  # "is handmade", "Rug, handmade, grey"
            return False
        if not self._is_content(after):
            return after not in grammar.MANY and not after.isdecimal()  # "Zorp two-seat sofa"
        return look_up(after).verb > (0.5 if after.endswith(("s", "ing", "ed")) else 0.9)

    def _role(self, before: str, phrase: str, after: str, later: str, determiner: str, is_apart: bool) -> Role:
        entry = look_up(phrase)
        if not entry.known:
            qualifies = phrase.endswith(grammar.ADJECTIVE_ENDINGS) and self._is_content(after)  # "a hardwearing rug"
            return Role.ADJECTIVE if qualifies and not self._is_listed(phrase) else Role.NOUN
        if phrase in grammar.MODAL_NOUNS and (before in grammar.SUBJECTS or after == "be"):
            return Role.VERB
        if not entry.meanings:
            if self._is_listed(phrase):
                return Role.NOUN
            return Role.VERB if entry.verb > 0.5 else Role.ADJECTIVE
        if entry.adjective > 0.2 and look_up(after).colour:  # "light blue"
            return Role.ADJECTIVE
        if entry.colour or entry.adjective > 0.5:
            paired = after in ("and", "or", "") and entry.colour and look_up(later).colour
            qualifies = self._is_content(after) and look_up(after).verb < 0.9 and not after.endswith("ing")
            bare = determiner in ("", "and") and (before in grammar.BEFORE_ADJECTIVES or look_up(before).colour)
            if paired or qualifies or bare or self._is_head(entry, after, later, determiner):
                return Role.ADJECTIVE
        if entry.verb > 0.5 and self._is_verb(before, phrase, after):
            return Role.VERB
        return Role.MODIFIER if not is_apart and self._is_head(entry, after, later, determiner) else Role.NOUN

    def _is_verb(self, before: str, phrase: str, after: str) -> bool:
        """For a word that is mostly a verb: whether it is one here."""
        if before in grammar.DETERMINERS or not (before or after):
            return False
        if phrase.endswith(("ing", "ed")) or before in grammar.SUBJECTS:
            return True
        if not self._is_content(before):
            return after in grammar.DETERMINERS and before in ("to", "and")
        subject = look_up(before)
        agrees = subject.plural != look_up(phrase).plural
        return agrees and subject.noun > 0.5 and not subject.colour and not self._is_listed(phrase)

    def _is_head(self, modifier: Entry, phrase: str, after: str, determiner: str) -> bool:
        """Whether the phrase is a noun that the word before it only modifies."""
        if modifier.plural or not self._is_content(phrase):
            return False
        entry = look_up(phrase)
        if not entry.known:
            return self._is_listed(phrase)
        if entry.plural:  # "a train stops" against "train stops"
            return entry.verb == 0 or (
                determiner not in grammar.SINGULAR and entry.noun > 0.7 and after not in grammar.DETERMINERS
            )
        if phrase.endswith(("ing", "ed")):
            return entry.noun > 0.7
        if entry.colour or after in grammar.DETERMINERS:  # "a man and a woman ride a horse"
            return False
        return entry.noun > 0.5 or (entry.noun > 0.1 and entry.verb > 0.5 and determiner != "and")


def _is_list(phrases: list[str]) -> bool:
    """Whether a caption is names between commas, as against a sentence or a product's title with its sizes."""
    is_plain = not any(phrase in FUNCTION_WORDS or phrase[:1].isdecimal() for phrase in phrases)
    return (is_plain and phrases[-1:] != [""]) or not any(first and second for first, second in pairwise(phrases))


def _is_many(determiner: str) -> bool:
    return determiner in grammar.MANY or (determiner.isdecimal() and len(determiner) < 4 and int(determiner) > 1)


def _has_plain_plural(phrase: str) -> bool:
    """Whether a number before the singular counts it: "two sheep", but not "a size 10 shoe" or "a lot of cake"."""
    entry = look_up(phrase)
    return (
        entry.plural
        or is_always_plural(phrase)
        or any(is_a(thing, "animal.1", "craft.2") for thing in entry.things[:1])
    )
