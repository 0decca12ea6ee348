"""Captions that are only labels between commas, which are tags by another name."""

from collections import Counter
from collections.abc import Container, Sequence

import regex

from capdet_d2.storage.sequences import Lazy

from .grammar import DETERMINERS, FUNCTION_WORDS, VIEWS
from .lexicon import look_up
from .tokens import normalise, tokenize

_SEPARATOR = regex.compile(r"[,;、，]")
_LONGEST = 4  # Words.
_FEWEST_USES = 3
_LEAST_SHARE = 0.8  # Of all the items.


def as_tags(captions: Sequence[Sequence[str]], known: Container[str] = ()) -> Sequence[list[str]] | None:
    """Each photo's labels, if nearly all that the captions hold is a few names, over and over. Else None.

    The `known` names, which are normalised, count however they look.
    """
    items, uses = Lazy(_items, captions), Counter[str]()
    for own in items:
        if any(item not in uses and item not in known and _is_sentence(item) for item in own):
            return None
        uses.update(own)
    named = sum(count for item, count in uses.items() if item in known or (count >= _FEWEST_USES and _is_name(item)))
    return items if uses and named >= _LEAST_SHARE * uses.total() else None


def _items(captions: Sequence[str]) -> list[str]:
    return [item for caption in captions for item in map(normalise, _SEPARATOR.split(caption)) if item]


def _is_sentence(item: str) -> bool:
    words = tokenize(item)
    return len(words) > 2 * _LONGEST or "#" in item or (len(words) > 1 and words[0] in DETERMINERS)


def _is_name(item: str) -> bool:
    """Whether it is like "sooty albatross", and not like "cat photo" or "dog running"."""
    words = tokenize(item)
    if not 0 < len(words) <= _LONGEST or words[0] in FUNCTION_WORDS or item.endswith((".", "!", "。")):
        return False
    head = look_up(words[-1])
    is_noun = head.noun > (0.95 if head.plural else 0.3) and head.base not in VIEWS and not words[-1].endswith("ing")
    return len(words) == 1 or (is_noun and FUNCTION_WORDS.isdisjoint(words[-2:-1]))
