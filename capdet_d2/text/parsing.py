"""How each content word of a caption is used, judged from its neighbours."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from . import grammar
from .grammar import FUNCTION_WORDS
from .lexicon import CACHED_WORDS, Entry, look_up
from .phrasebook import Phrasebook
from .phrases import PhraseCutter
from .tokens import tokens_and_breaks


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
    counted: bool = False  # After "a" or a number, or standing alone.
    determined: bool = False  # Where a noun would stand: after any determiner, alone, or as a name.


class Parser:
    def __init__(self, book: Phrasebook) -> None:
        self._cutter = PhraseCutter(book)
        self._is_listed = lru_cache(CACHED_WORDS)(lambda phrase: bool(book.find(phrase)))

    def parse(self, caption: str) -> Iterator[Use]:
        phrases = self._cutter.cut(tokens_and_breaks(caption))
        if self._is_english(phrases):
            return self._parse_english(["", *phrases, "", ""])
        # In most languages a noun tends to end its phrase, and articles and prepositions do not.
        pairs = pairwise([*phrases, ""])
        return (Use(phrase, Role.FOREIGN, determined=not after) for phrase, after in pairs if phrase)

    def _is_english(self, phrases: list[str]) -> bool:
        # Otherwise the Portuguese "no sofá" (on the sofa) would be a negation.
        votes = [look_up(phrase).known for phrase in phrases if phrase and not self._is_listed(phrase)]
        lead = 2 * sum(votes) - len(votes)
        return lead > 0 or not votes or (lead == 0 and all(map(str.isascii, phrases)))

    def _parse_english(self, phrases: list[str]) -> Iterator[Use]:
        determiner, negated, negation_spent = "", False, False
        for index in range(1, len(phrases) - 2):
            before, phrase, after, later = phrases[index - 1 : index + 3]
            if phrase in grammar.PERSONAL_PRONOUNS:
                yield Use(phrase, Role.NOUN)
            is_group = after == "of" and look_up(phrase).base in grammar.GROUPS and not self._is_listed(phrase)
            if self._is_content(phrase) and not is_group:
                role = self._role(before, phrase, after, later, determiner)
                several, alone = _is_many(determiner), not before and not after
                denied = negated and not negation_spent
                counted = several or alone or determiner in grammar.ONE
                determined = counted or determiner in grammar.DETERMINERS or self._is_name(before, phrase, after)
                yield Use(phrase, role, denied, counted, determined)
                if role is Role.NOUN:
                    determiner, negation_spent = "", True
                continue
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

    def _is_name(self, before: str, phrase: str, after: str) -> bool:
        """Whether an unknown word is a noun phrase of its own: "Rex runs", "a box of Frobs"."""
        if look_up(phrase).known or self._is_content(before):
            return False
        return not self._is_content(after) or look_up(after).verb > 0.5

    def _role(self, before: str, phrase: str, after: str, later: str, determiner: str) -> Role:
        entry = look_up(phrase)
        if not entry.known:
            return Role.NOUN
        if phrase in grammar.MODAL_NOUNS and (before in grammar.SUBJECTS or after == "be"):
            return Role.VERB
        if not entry.meanings:
            if self._is_listed(phrase):
                return Role.NOUN
            return Role.VERB if entry.verb > 0.5 else Role.ADJECTIVE
        if entry.colour or entry.adjective > 0.5:
            paired = after in ("and", "or", "") and entry.colour and look_up(later).colour
            qualifies = self._is_content(after) and look_up(after).verb < 0.9 and not after.endswith("ing")
            bare = determiner in ("", "and") and (before in grammar.BEFORE_ADJECTIVES or look_up(before).colour)
            if paired or qualifies or bare or self._is_head(entry, after, later, determiner):
                return Role.ADJECTIVE
        if entry.verb > 0.5 and self._is_verb(before, phrase, after):
            return Role.VERB
        return Role.MODIFIER if self._is_head(entry, after, later, determiner) else Role.NOUN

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
            return entry.verb == 0 or (determiner not in grammar.ONE and entry.noun > 0.7)
        if phrase.endswith(("ing", "ed")):
            return entry.noun > 0.7
        if entry.colour or after in grammar.DETERMINERS:  # "a man and a woman ride a horse"
            return False
        return entry.noun > 0.5 or (entry.noun > 0.1 and entry.verb > 0.5 and determiner != "and")


def _is_many(determiner: str) -> bool:
    return determiner in grammar.MANY or (determiner.isdecimal() and len(determiner) < 4 and int(determiner) > 1)
