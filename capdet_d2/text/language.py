"""The captions' language, where it is not English: its function words, dictionary forms and word boundaries."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise

import simplemma
import stopwordsiso
from icu4py.breakers import WordBreaker

from capdet_d2.storage.sequences import chained, picked

from .grammar import FUNCTION_WORDS, KOREAN_PARTICLES
from .inflection import CACHED_WORDS
from .lexicon import look_up
from .tokens import is_unspaced, normalise, tokens_and_breaks
from .wordnet import senses

_SAMPLE = 500  # Captions.
_LEAST_SHARE = 0.1  # Of the captions, for their language to count.
_RIVALS, _CLOSE = 4, 0.8  # So many languages are compared, if they score this share of the best.
_LEMMATISER_CODES = {"no": "nb", "hr": "hbs"}


@dataclass(frozen=True)
class Language:
    """`code` is ISO 639-1, or empty if no function word tells it. `is_main` if most of the captions are in it."""

    code: str = ""
    is_main: bool = False

    @property
    def stopwords(self) -> frozenset[str]:
        """Its commonest words. A few of the longer ones name things."""
        return _stopwords(self.code)

    @property
    def has_lemmas(self) -> bool:
        return _has_lemmas(self.code)

    def is_function_word(self, word: str) -> bool:
        return len(word) <= 3 and word in self.stopwords

    def claims(self, tokens: Sequence[str]) -> bool:
        """Whether a caption's function words are this language's rather than English."""
        lead = _lead_over_english(self.code, tokens)
        return lead > 0 or (lead == 0 and self.is_main)

    @property
    def has_capital_nouns(self) -> bool:
        return self.code == "de"

    def proper_spelling(self, word: str) -> str:
        """With a capital, if the language gives nouns one and its dictionary has such a noun."""
        is_noun = self.has_capital_nouns and simplemma.lemmatize(word.capitalize(), self.code)[:1].isupper()
        return word.capitalize() if is_noun else word

    def lemma(self, word: str) -> str:
        return _lemma(self, word) if self.has_lemmas else word


def sentences_of(captions: Sequence[Sequence[str]], tagged: Sequence[bool] | None) -> Sequence[str]:
    """All the photos' captions that are not tags."""
    if tagged is None:
        return chained(captions)
    return chained(picked(captions, [photo for photo, is_tagged in enumerate(tagged) if not is_tagged]))


def other_language(captions: Sequence[str]) -> Language | None:
    """The commonest language beside English, if enough of the captions are in it."""
    sample = [tokens_and_breaks(caption) for caption in captions[:: 1 + len(captions) // _SAMPLE]]
    least = max(_LEAST_SHARE * len(sample), 1)
    strange = [tokens for tokens in sample if any(token.isalpha() and not look_up(token).known for token in tokens)]
    if len(strange) < least:
        return None
    leads = {code: [_lead_over_english(code, tokens) for tokens in strange] for code in sorted(stopwordsiso.langs())}
    del leads["en"]
    claimed = {code: sum(lead > 0 for lead in own) for code, own in leads.items()}
    scores = Counter(
        {code: sum(lead for lead in own if lead > 0) for code, own in leads.items() if claimed[code] >= least}
    )
    if scores:
        close = [code for code, score in scores.most_common(_RIVALS) if score >= _CLOSE * max(scores.values())]
        code = _best_known(close, {token for tokens in strange for token in tokens if token})
        return Language(code, 2 * claimed[code] > len(sample))
    return Language() if sum(not reads_as_english(list(filter(None, tokens))) for tokens in strange) >= least else None


def _best_known(codes: list[str], words: set[str]) -> str:
    """Kindred languages share their function words, so their dictionaries decide."""
    if len(codes) == 1 or not _has_lemmas(codes[0]):
        return codes[0]
    return max(
        filter(_has_lemmas, codes),
        key=lambda code: sum(_is_known(word, code) for word in words),
    )


def reads_as_english(words: Sequence[str]) -> bool:
    """Whether the lexicon knows most of the words."""
    lead = 2 * sum(look_up(word).known for word in words) - len(words)
    return lead > 0 or (lead == 0 and all(map(str.isascii, words)))


def unspaced_words(captions: Sequence[str]) -> list[str]:
    """The recurring words of scripts without spaces, by ICU's dictionaries. Korean ones lose their particles."""
    texts = (normalise(caption) for caption in captions if not caption.isascii())
    words = Counter(word for text in texts for word in WordBreaker(text, "und") if is_unspaced(word))
    stems = Counter(map(_without_particle, words))
    found: Counter[str] = Counter()
    for word, count in words.items():
        # A last syllable that never changes may be the word's own.
        found[stem if stems[stem := _without_particle(word)] > 1 else word] += count
    return sorted(word for word, count in found.items() if count > 1)


def _without_particle(word: str) -> str:
    return next((word.removesuffix(end) for end in KOREAN_PARTICLES if word.endswith(end) and word != end), word)


def _lead_over_english(code: str, tokens: Sequence[str]) -> int:
    # Only a word that leads to another counts: the "car" of a list of names is not French.
    own = sum(token in _stopwords(code) and _is_telling(token) for token, after in pairwise(tokens) if after)
    return own - sum(token in FUNCTION_WORDS for token in tokens)


@lru_cache(CACHED_WORDS)
def _is_telling(stopword: str) -> bool:
    """Some language has nearly every short English word, "red" and "bus" too, among its function words."""
    is_english = stopword not in FUNCTION_WORDS and any(sense.count for sense in senses(stopword))
    return not is_english and not stopword.isdecimal()


@cache
def _stopwords(code: str) -> frozenset[str]:
    return frozenset(map(normalise, stopwordsiso.stopwords(code))) if code else frozenset()


def _is_known(word: str, code: str) -> bool:
    return simplemma.is_known(word, _LEMMATISER_CODES.get(code, code))


@cache
def _has_lemmas(code: str) -> bool:
    try:
        _is_known("a", code)
    except ValueError:
        return False
    return True


@lru_cache(CACHED_WORDS)
def _lemma(language: Language, word: str) -> str:
    spelling = language.proper_spelling(word)
    # German "Igel" is a hedgehog, whatever verb "igel" may be a form of.
    if not word.isalpha() or (language.has_capital_nouns and spelling == word):
        return word
    return normalise(simplemma.lemmatize(spelling, _LEMMATISER_CODES.get(language.code, language.code)))
