"""Text to normalised words."""

import unicodedata
from collections.abc import Iterable

import regex

# These scripts do not set words (or, in Korean, particles) apart, so each character is a token and a word a phrase.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTERS = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]+"
# A code such as "xr-7" or "v1.2" stays whole, so that it is not found inside "xr-7-2".
_CODE_JOINT = r"(?:-(?=\d)|(?<=\d)\.(?=\d)|(?<=\d)-(?=\p{L}\b))"
_WORD = rf"{_LETTERS}(?:{_CODE_JOINT}{_LETTERS})*(?:[+#]+(?!\w))?|(?:{_UNSPACED}|\p{{So}})\p{{M}}*"
_BREAK = r"(?<=\w)'s\b|\s[-—&+]\s|[,.;:!?()\[\]/|\n、。]"
_TOKEN = regex.compile(rf"{_BREAK}|({_WORD})", regex.V1)
_UNSPACED_START = regex.compile(_UNSPACED, regex.V1)
_INNER_CAPITAL = regex.compile(r"(?<=\p{Ll} )\p{Lu}\p{Ll}+\b")
_PLAIN_PUNCTUATION = str.maketrans("’‐–", "'--")
_IDLE_HYPHEN = regex.compile(r"(?<!\d)-|-(?!\d)")


def normalise(text: str) -> str:
    """One spelling for text that differs only in case, Unicode form or the amount of white space."""
    return " ".join(_fold(text).split())


def tokenize(caption: str) -> list[str]:
    """The caption's words, case-folded and in Unicode form NFKC, without punctuation or possessive endings."""
    return [token for token in tokens_and_breaks(caption) if token]


def tokens_and_breaks(caption: str) -> list[str]:
    """As `tokenize`, with an empty string wherever punctuation or a possessive ends a phrase."""
    return _TOKEN.findall(_fold(caption).replace("n't", " not"))


def capitalised(caption: str) -> set[str]:
    """The words with a capital inside a sentence. A title, in which no word is without one, has none."""
    found = _INNER_CAPITAL.findall(caption)
    return set() if not found or caption.istitle() else set(map(_fold, found))


def spell(tokens: Iterable[str]) -> str:
    """The tokens as a phrase, with spaces where the script has them."""
    text = ""
    for token in tokens:
        text += f" {token}" if text and not (is_unspaced(token) and is_unspaced(text[-1])) else token
    return text


def is_unspaced(token: str) -> bool:
    return not token.isascii() and _UNSPACED_START.match(token) is not None


def joined(phrase: str) -> str:
    """The key that a normalised phrase's spaced, hyphenated and joined spellings share. "1-12" is not "11-2"."""
    key = phrase.replace(" ", "")
    return key if key.isalpha() else _IDLE_HYPHEN.sub("", phrase.replace(" ", "-"))


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    folded = unicodedata.normalize("NFKC", text.replace("™", "").replace("®", "")).casefold()
    return unicodedata.normalize("NFKC", folded).translate(_PLAIN_PUNCTUATION)
