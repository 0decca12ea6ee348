"""Cuts a caption into words and the longest phrases that are listed or in the lexicon."""

from collections.abc import Container
from functools import lru_cache

from .grammar import DETERMINERS, FUNCTION_WORDS, SINGULAR
from .inflection import CACHED_WORDS, singulars
from .lexicon import is_a, is_person, is_thing, look_up
from .modifiers import stands_apart
from .phrasebook import Phrasebook
from .tokens import joined, spell
from .wordnet import lineage, senses, spellings, synset


class PhraseCutter:
    def __init__(self, book: Phrasebook) -> None:
        self._book = book
        self._may_continue = lru_cache(CACHED_WORDS)(book.may_continue)
        self._is_listed = lru_cache(CACHED_WORDS)(self._is_listed_uncached)

    def cut(self, tokens: list[str], capitals: Container[str] = ()) -> list[str]:
        """Joins the tokens of each phrase. Empty tokens, which mark breaks, are kept. `capitals` may be names."""
        phrases, start, determiner = [], 0, ""
        while start < len(tokens):
            end = self._listed_end(tokens, start)
            for longer in (start + 3, start + 2):
                if end < longer <= len(tokens) and self._is_free_compound(tokens, start, longer):
                    first, last = spell(tokens[start : longer - 1]), tokens[longer - 1]
                    if not _is_accidental(first, last, determiner, last in capitals):
                        end = longer
            if not tokens[start] or tokens[start] in FUNCTION_WORDS:
                determiner = tokens[start] if tokens[start] in DETERMINERS else ""
            phrases.append(tokens[start] if end == start + 1 else spell(tokens[start:end]))
            start = end
        return phrases

    def _listed_end(self, tokens: list[str], start: int) -> int:
        end, words = start + 1, [tokens[start]]
        for index in range(start + 1, len(tokens)):
            if not self._may_continue(" ".join(words)):
                break
            words += [tokens[index]] if tokens[index] else []
            if tokens[index] and self._is_listed(tuple(tokens[start : index + 1])):
                end = index + 1
        return end

    def _is_listed_uncached(self, tokens: tuple[str, ...]) -> bool:
        # "St. Bernard" is one name, but "hot, dog" is none, and "a corn" is no acorn.
        if ("" in tokens or tokens[0] in FUNCTION_WORDS) and not self._book.starts_name(tokens[:-1]):
            return False
        return bool(self._book.find(spell(filter(None, tokens))))

    def _is_free_compound(self, tokens: list[str], start: int, end: int) -> bool:
        """Whether the lexicon has the phrase, and taking it would not cut into a listed one."""
        if not tokens[start] or tokens[start] in FUNCTION_WORDS or tokens[end - 1] in FUNCTION_WORDS:
            return False
        words = tuple(tokens[start:end])
        return _is_compound(words) and all(self._listed_end(tokens, inner) <= end for inner in range(start + 1, end))


def is_kind_of_head(phrase: str) -> bool:
    """Whether a compound is a kind of its last word: a "coffee cup" is, a "teddy bear" is not."""
    head = look_up(phrase.rpartition(" ")[2])
    kinds = {meaning for meaning, share in head.meanings if share >= 0.1}
    return any(not kinds.isdisjoint(lineage(meaning)) for meaning, _ in look_up(phrase).meanings)


def _is_accidental(first: str, last: str, determiner: str, is_capital: bool) -> bool:
    """Whether words only happen to spell a compound: "a cat walks" is on no catwalk, but a "sea lion" stays whole."""
    is_creature = any(is_a(thing, "animal.1") for thing in look_up(f"{first} {last}").things[:1])
    is_verb = look_up(last).plural and determiner in SINGULAR
    return stands_apart(first, last, determiner, is_capital) and (is_verb or not is_creature)


@lru_cache(CACHED_WORDS)
def _is_compound(words: tuple[str, ...]) -> bool:
    if not all(words) or not FUNCTION_WORDS.isdisjoint(words):
        return False
    phrase = " ".join(words)
    # Nearly all pairs stop here, which keeps them out of the entries' cache.
    if not any(joined(base) in spellings() for base in (phrase, *singulars(phrase))):
        return False
    entry, first = look_up(phrase), look_up(words[0])
    if not entry.meanings:
        return False
    meaning = entry.meanings[0][0]
    if not (is_thing(meaning) or is_a(meaning, "physical entity.1")):
        return False
    # In a caption a "white horse" is no wave, a "black sheep" no outcast, and a "man walking" walks.
    if look_up(words[-1]).colour:  # A "large white" is a pig.
        return False
    if first.colour or (is_person(meaning) and first.noun < 0.5):
        is_spelled_so = bool(senses(entry.base))  # A "blue fish" need be no bluefish.
        return is_spelled_so and synset(meaning).topic == "noun.animal" and is_kind_of_head(phrase)
    return True
