"""Text and JSON files, with faults explained."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.readers.encodings import decode
from capdet_d2.readers.limits import MAX_TEXT_FILE_BYTES
from capdet_d2.storage.sequences import spooled


def read_text(path: Path | str, encoding: str | None = None, max_bytes: int = MAX_TEXT_FILE_BYTES) -> str:
    """A file's text, with plain line ends and no byte-order mark."""
    text = decode(read_bytes(Path(path), max_bytes), path, encoding)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise CapdetError(f"{path} is larger than the limit of {max_bytes >> 20:,} MB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise CapdetError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def lines_of(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line.strip())


def read_json(path: Path | str, encoding: str | None = None) -> Any:
    return parse_json(read_text(path, encoding), path)


def read_json_list(path: Path, key: str) -> Sequence[Any]:
    """`read_json(path)[key]` for a large file of ours, without holding it in memory."""
    import ijson  # Here, since prediction from an ONNX file does without it.

    with suppress(OSError, ValueError, ijson.JSONError), path.open("rb") as file:
        if items := spooled(ijson.items(file, f"{key}.item", use_float=True)):
            return items
    # This reader explains a fault, and takes other encodings and names that are not valid Unicode.
    return read_json(path)[key]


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
