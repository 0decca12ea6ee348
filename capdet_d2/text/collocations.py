"""Phrases that these captions treat as one name, though the lexicon lacks them."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from .grammar import FUNCTION_WORDS, MANY
from .language import Language, reads_as_english, unspaced_words
from .lexicon import look_up
from .tokens import is_unspaced, spell, tokens_and_breaks

_SAMPLE = 50_000  # Captions. A phrase too rare to show in these is too rare to be a class.
_LONGEST = 8  # Words.


def find_collocations(captions: Sequence[str], language: Language) -> list[str]:
    """The words of scripts without spaces, and the runs of words in which each mostly goes with the next."""
    captions = captions[:: 1 + len(captions) // _SAMPLE]
    sample = [tokens_and_breaks(caption) for caption in captions]
    sample = [_bindable(tokens, language) for tokens in sample if not _has_word_names(tokens, language)]
    words = Counter(_base(token) for tokens in sample for token in tokens)
    pairs = Counter((first, _base(second)) for tokens in sample for first, second in pairwise(tokens))
    bound = {
        (first, second)
        for (first, second), count in pairs.items()
        if count > 1 and _are_bound(first, second, count / words[_base(first)], count / words[second])
    }
    runs: Counter[tuple[str, ...]] = Counter()
    for tokens in sample:
        start = 0
        for end, (first, second) in enumerate(pairwise([*tokens, ""]), 1):
            if (first, _base(second)) not in bound:
                if 1 < end - start <= _LONGEST:
                    runs[(*tokens[start : end - 1], _base(first))] += 1
                start = end
    return sorted({spell(run) for run, count in runs.items() if count > 1} | set(unspaced_words(captions)))


def _has_word_names(tokens: list[str], language: Language) -> bool:
    """In an inflected language we cannot tell a noun from the verb beside it, so single words are the safer names."""
    return language.has_lemmas and (language.claims(tokens) or not reads_as_english(list(filter(None, tokens))))


def _bindable(tokens: list[str], language: Language) -> list[str]:
    """The tokens, with breaks for those that are part of no name, such as the "seat" of "two-seat sofa"."""
    return [
        "" if token in language.stopwords or is_unspaced(token) or _is_measure(before, token, after) else token
        for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)
    ]


def _is_measure(before: str, token: str, after: str) -> bool:
    return (before in MANY or before.isdecimal()) and not look_up(token).plural and not look_up(after).plural


def _base(token: str) -> str:
    return look_up(token).base


def _are_bound(first: str, second: str, share_of_first: float, share_of_second: float) -> bool:
    if any(len(word) < 2 or word in FUNCTION_WORDS or word.isdecimal() for word in (first, second)):
        return False
    modifier, head = look_up(first), look_up(second)
    weaker, stronger = sorted((share_of_first, share_of_second))
    if not head.known or not modifier.known:
        # A made-up noun must not swallow the verb or the adjective beside it.
        are_nouns = all(not entry.known or (entry.noun > 0.7 and not entry.colour) for entry in (modifier, head))
        return are_nouns and weaker >= 0.8
    if modifier.plural or modifier.colour or head.noun < 0.3 or second.endswith("ing") or not head.things:
        return False
    if modifier.noun < 0.3 and not first.endswith("ed"):
        return (
            modifier.verb > 0.5
            and modifier.noun > 0
            and not first.endswith("ing")
            and weaker >= 0.2
            and stronger >= 0.5
        )
    return weaker >= (0.8 if first.endswith("ed") else 0.25) and stronger >= 0.5
