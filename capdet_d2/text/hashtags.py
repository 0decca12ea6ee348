"""Hashtags, as phrases of their own."""

from functools import lru_cache

import regex

from .grammar import FUNCTION_WORDS
from .inflection import CACHED_WORDS
from .lexicon import look_up
from .phrasebook import Phrasebook
from .tokens import normalise
from .wordnet import senses, spellings

_HASHTAG = regex.compile(r"[#＃](\p{L}[\w]*)")
_JOINT = regex.compile(r"_+|(?<=\p{Ll})(?=\p{Lu})")
_LONGEST = 40  # Letters.


def spell_out_hashtags(caption: str, book: Phrasebook) -> str:
    """The caption with each hashtag in words and between commas, since one tag does not modify the next."""

    def spelled(match: regex.Match[str]) -> str:
        words = normalise(_JOINT.sub(" ", match[1]))
        if len(words) <= _LONGEST and not book.find(words) and not senses(words):
            words = spellings().get(words) or (words if look_up(words).known else " ".join(_split(words) or [words]))
        return f", {words},"

    return _HASHTAG.sub(spelled, caption) if "#" in caption or "＃" in caption else caption


@lru_cache(CACHED_WORDS)
def _split(text: str) -> tuple[str, ...]:
    """The fewest common words that spell the text, or none. The name of a site may end it: "dogsofinstagram"."""
    if _is_common(text):
        return (text,)
    ways = [
        (text[:end], *rest)
        for end in range(2, len(text) - 2)
        if _is_common(text[:end]) and (rest := _split(text[end:]))
    ]
    owners, _, site = text.partition("sof")
    return min(ways, key=len, default=(f"{owners}s", "of", site) if site and _is_common(owners) else ())


def _is_common(word: str) -> bool:
    entry = look_up(word)
    return word in FUNCTION_WORDS or (len(word) > 2 and any(sense.count for sense in senses(entry.base)))
