"""Turning bytes into text. chardet names the encoding, and where it is unsure the user must."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from capdet_d2.errors import CapdetError
from capdet_d2.readers.records import AmbiguousInput

# What today's programs save. Among all encodings, one accent would fit dozens.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)),
    *("gb18030", "big5", "koi8-r"),
)
_LEAST_CONFIDENCE = 0.03  # chardet's figures are low for all but Unicode.
_LEAST_LEAD = 2.5
_WESTERN, _TURKISH = "Windows-1252", "Windows-1254"
_WESTERN_ODDS = 2.2  # The commonest by far, so another must clearly beat it.
_SAMPLE_WORDS = 2000


def decode(data: bytes, name: Path | str, encoding: str | None = None) -> str:
    """`encoding` is for text that is not Unicode, so one flag serves files that different programs saved."""
    sample = _telling_part(data)
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS)
    guesses.sort(key=lambda guess: -guess["confidence"] * (_WESTERN_ODDS if guess["encoding"] == _WESTERN else 1))
    best = guesses[0]["encoding"]
    if encoding and not (best or "").lower().startswith("utf"):
        best = encoding
    elif not _is_sure(sample, guesses):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise AmbiguousInput(
            f"{name}, line {line}, is not UTF-8, and its encoding is unclear. "
            "Save the file as UTF-8, or give --encoding, such as cp1252, cp1251 or gbk."
        )
    try:
        return data.decode(best or "utf-8").removeprefix("\ufeff")
    except LookupError as error:
        raise CapdetError(f"There is no encoding {encoding!r}. Use a name such as utf-8 or cp1250.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CapdetError(
            f"{name}, line {line}, is not {best or 'UTF-8'} text. Correct it, or give another --encoding."
        ) from error


def _telling_part(data: bytes) -> bytes:
    """The words that are not ASCII. File names and markup would outvote them, and make Russian look Western."""
    if data.isascii() or b"\0" in data[:64] or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data[:4096]
    endings = islice(re.finditer(rb"[\x80-\xff][@-\xff]*", data), _SAMPLE_WORDS)
    words = (re.split(rb"[^A-Za-z]", data[max(0, end.start() - 12) : end.start()])[-1] + end[0] for end in endings)
    return b" ".join(dict.fromkeys(words))


def _is_sure(sample: bytes, guesses: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the best guess clearly leads all those that would read the text differently."""
    best, *others = guesses
    if sample.isascii() or (best["encoding"] or "utf").lower().startswith("utf"):
        return True
    # chardet rules out UTF-8 for one stray byte, and then ranks only ways to garble the rest.
    as_utf8 = [character for character in sample.decode(errors="replace") if not character.isascii()]
    if as_utf8.count("\ufffd") * 2 <= len(as_utf8):
        return False
    text = sample.decode(best["encoding"], "replace")
    # An accent or two in English scores low everywhere, so Western text need not lead. Turkish ties with it.
    if text == sample.decode(_WESTERN, "replace"):
        rivals = [
            own for own in others if own["encoding"] == _TURKISH and own["confidence"] > 0.95 * best["confidence"]
        ]
    elif best["confidence"] >= _LEAST_CONFIDENCE:
        rivals = [own for own in others if own["confidence"] * _LEAST_LEAD > best["confidence"]]
    else:
        return False
    return all(sample.decode(rival["encoding"], "replace") == text for rival in rivals)
