"""Text and JSON files, with faults explained."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import chardet

from capdet_d2.errors import CapdetError
from capdet_d2.readers.limits import MAX_TEXT_FILE_BYTES

# Among all encodings, one accent in an English text fits dozens, and the guess is often wrong.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_text(path: Path | str, encoding: str | None = None, max_bytes: int = MAX_TEXT_FILE_BYTES) -> str:
    """A file's text, with plain line ends and no byte-order mark."""
    path = Path(path)
    try:
        if path.stat().st_size > max_bytes:
            raise CapdetError(f"{path} is larger than the limit of {max_bytes >> 20:,} MB. Split it.")
        data = path.read_bytes()
    except OSError as error:
        raise CapdetError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    text = decode(data, path, encoding)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, name: Path | str, encoding: str | None = None) -> str:
    detected = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    try:
        return data.decode(encoding or detected or "utf-8").removeprefix("\ufeff")
    except LookupError as error:
        raise CapdetError(f"There is no encoding {encoding!r}. Use a name such as utf-8 or cp1250.") from error
    except UnicodeError as error:
        raise CapdetError(
            f"{name} is not text in the expected encoding. Save it as UTF-8, or give --encoding."
        ) from error


def lines_of(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line.strip())


def read_json(path: Path | str) -> Any:
    return parse_json(read_text(path), path)


def parse_json(
    text: str, path: Path | str, first_line: int = 1, object_hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    if not text or text.isspace():
        raise CapdetError(f"{path} is empty. Export it again.")
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno + first_line - 1}, column {error.colno}"
        raise CapdetError(f"{path} is not valid JSON at {where}: {error.msg}. Fix it or export it again.") from error
    except (RecursionError, ValueError) as error:
        raise CapdetError(f"{path} holds JSON that is nested too deeply or a number that is too long.") from error
