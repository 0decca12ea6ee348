"""Text and JSON files, with faults explained."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import charset_normalizer

from capdet_d2.errors import CapdetError
from capdet_d2.readers.limits import MAX_TEXT_FILE_BYTES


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
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    match = charset_normalizer.from_bytes(data, cp_isolation=encodings).best()
    if match is None:
        raise CapdetError(f"{name} is not text in a known encoding. Save it as UTF-8.")
    return str(match)


def lines_of(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line.strip())


def read_json(path: Path | str) -> Any:
    return parse_json(read_text(path), path)


def parse_json(
    text: str, path: Path | str, first_line: int = 1, object_hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno + first_line - 1}, column {error.colno}"
        raise CapdetError(f"{path} is not valid JSON at {where}: {error.msg}. Fix it or export it again.") from error
    except (RecursionError, ValueError) as error:
        raise CapdetError(f"{path} holds JSON that is nested too deeply or a number that is too long.") from error
