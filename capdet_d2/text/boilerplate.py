"""A caption's opening sentence, which says what the photo is of, and the rest, which may be stock advice."""

import regex

from .lexicon import look_up
from .tokens import tokenize

_SENTENCE_END = regex.compile(r"(?<=[.!?])\s+(?=[\p{Lu}\d])|(?<=[。！？])")
_FEWEST_WORDS = 6  # A shorter sentence may recur because its subject does.


class BoilerplateFilter:
    """Lets each later sentence through once, so that a shop's care advice counts for one photo only."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def split(self, caption: str) -> tuple[str, str]:
        """The opening, which runs on until it may have named a thing, and the later sentences that are new."""
        opening, *later = _SENTENCE_END.split(caption)
        while later and not any(look_up(word).things or not look_up(word).known for word in tokenize(opening)):
            opening += " " + later.pop(0)
        fresh = [sentence for sentence in later if sentence not in self._seen]
        self._seen.update(sentence for sentence in fresh if len(tokenize(sentence)) >= _FEWEST_WORDS)
        return opening, " ".join(fresh)
