"""The user's list of classes."""

import re
from dataclasses import dataclass
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.readers.limits import MAX_CLASS_NAME_CHARACTERS, MAX_CLASSES
from capdet_d2.readers.names import fold
from capdet_d2.readers.text_files import read_text


@dataclass(frozen=True, slots=True)
class ClassName:
    name: str
    synonyms: tuple[str, ...] = ()


def read_classes(path: Path | str, encoding: str | None = None) -> list[ClassName]:
    """One class a line, as `name` or `name: synonym, synonym`. A repeated name adds its synonyms to the first."""
    names: dict[str, str] = {}
    synonyms: dict[str, dict[str, str]] = {}
    for number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        line = _tidied(line)
        if not line or line.startswith("#"):
            continue
        head, _, tail = line.partition(":")
        name, *others = [_tidied(word) for word in (head, *re.split("[,;]", tail))]
        if not name or (name.isdecimal() and tail) or re.search(r"[,;]|^[\[{]", name):
            raise CapdetError(
                f"{path}, line {number}: cannot read '{examples([line])}'. "
                "Write one class a line, as 'name' or 'name: synonym, synonym'."
            )
        if max(map(len, (name, *others))) > MAX_CLASS_NAME_CHARACTERS:
            raise CapdetError(f"{path}, line {number}: a name may have {MAX_CLASS_NAME_CHARACTERS} characters at most.")
        key = fold(name)
        names.setdefault(key, name)
        synonyms.setdefault(key, {}).update({fold(word): word for word in others if word and fold(word) != key})
        if len(names) > MAX_CLASSES:
            raise CapdetError(f"{path} has more than the limit of {MAX_CLASSES:,} classes. Shorten the list.")
    if not names:
        raise CapdetError(f"{path} names no class. Write one name a line.")
    return [ClassName(name, tuple(synonyms[key].values())) for key, name in names.items()]


def _tidied(text: str) -> str:
    """Without the quotation marks and empty cells that a spreadsheet adds."""
    return " ".join(text.split()).strip(',;" ')
