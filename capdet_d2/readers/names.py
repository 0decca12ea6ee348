"""Finding the photo that a name in a user's file means. Only listed photos can match, whatever the name says."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from capdet_d2.messages import Skipped
from capdet_d2.readers.folders import is_photo_name

NOT_FOUND = "photo not found"
AMBIGUOUS = "name does not single out one photo (give its folder and extension)"
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?(?:[0-9a-f]{8}-)?([^/]+)$")  # Where Label Studio keeps its copies.
# It adds a prefix on upload, and another to what it downloads. A date is none.
_UPLOAD_PREFIX = re.compile(r"(?:(?!(?:19|20)\d\d[01]\d[0-3]\d)[0-9a-f]{8}(?:-|__)){1,2}")


class _Candidates(NamedTuple):
    file_names: list[str]
    exact: bool  # The name gives the photo's whole path.


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def title_key(title: str) -> str:
    """The name of a column, folder or tag without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", fold(title))


def without_caption_number(name: str) -> str:
    """Flickr's token files write `dog.jpg#0`."""
    return re.sub(r"#\d+$", "", name)


def _cleaned(name: str) -> str:
    return "/".join(part for part in name.strip().replace("\\", "/").split("/") if part not in ("", "."))


def _from_address(name: str) -> str:
    """The path in a URL. Label Studio gives a local file's path as the query `d`."""
    path, _, query = name.partition("?")
    return unquote(query.removeprefix("d=").partition("&")[0] if query.startswith("d=") else path)


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", fold(name).rpartition("/")[2].replace(" ", "_"))


def is_upload(name: str) -> bool:
    return bool(_UPLOAD_PREFIX.match(name.rpartition("/")[2]))


def copy_key(name: str) -> str:
    """What is left of a name after an export and an upload."""
    return _as_uploaded(name.rpartition(".")[0] if is_photo_name(name) else name)


def original_keys(name: str) -> list[str]:
    """The `copy_key` that the original of a copy of this name may have, the likeliest first."""
    keys = [copy_key(_cleaned(own)) for own in dict.fromkeys((name, _from_address(name)))]
    prefixed = [(key, prefix.end()) for key in keys if (prefix := _UPLOAD_PREFIX.match(key))]
    # The photo's own name may look like a prefix.
    return keys + [key[9:] for key, _ in prefixed] + [key[end:] for key, end in prefixed]


def _stem(name: str) -> str:
    """Without the extension, and without the leading zeros that a spreadsheet drops from a number."""
    folder, slash, stem = (name.rpartition(".")[0] if is_photo_name(name) else name).rpartition("/")
    return folder + slash + (stem.lstrip("0") or "0" if stem.isdecimal() else stem)


class PhotoIndex:
    """The photos of a folder, by every form of their names."""

    def __init__(self, root: Path, file_names: Iterable[str]) -> None:
        self.root = root
        self.file_names = dict.fromkeys(name for name in file_names if is_photo_name(name))
        self._root_names = {fold(root.absolute().name), fold(root.resolve().name)}

    def __contains__(self, name: str) -> bool:
        return bool(self._candidates(name).file_names)

    def match(self, names: Iterable[str]) -> tuple[dict[str, str], list[Skipped]]:
        """The file name on disk for each name, and the names that fit no photo or several."""
        found: dict[str, str] = {}
        loose = defaultdict(list)
        skipped = []
        for name in dict.fromkeys(names):
            file_names, exact = self._candidates(name)
            if len(file_names) != 1:
                skipped.append(Skipped(name, AMBIGUOUS if file_names else NOT_FOUND))
            elif exact:
                found[name] = file_names[0]
            else:
                loose[file_names[0]].append(name)
        # Names in different folders mean different photos, so they never share one.
        taken = set(found.values())
        for file_name, claims in loose.items():
            if file_name in taken or len({fold(_cleaned(name)).rpartition("/")[0] for name in claims}) > 1:
                skipped += [Skipped(name, NOT_FOUND if file_name in taken else AMBIGUOUS) for name in claims]
            else:
                found.update(dict.fromkeys(claims, file_name))
        return found, skipped

    def originals_of(self, name: str, *, is_numbered: bool = False) -> list[str]:
        """The photos that may have a copy of this name: in one flat folder, in another format, or uploaded.

        With `is_numbered`, the copy may also have got a number that tells it from another of its name.
        """
        keys = original_keys(name)
        keys += [re.sub(r"_\d+$", "", key) for key in keys] if is_numbered else []
        return next((found for key in keys for by in self._by_copy_name if (found := by.get(key))), [])

    def _candidates(self, name: str) -> _Candidates:
        if name in self.file_names:
            return _Candidates([name], exact=True)
        name = without_caption_number(name.strip())
        candidates = self._by_spelling(_cleaned(name))
        if not candidates.file_names and ("%" in name or "?" in name):
            name = _from_address(name)
            candidates = self._by_spelling(_cleaned(name))
        if not candidates.file_names and (upload := _UPLOAD.search(name)):
            return _Candidates(self._by_upload_name.get(_as_uploaded(upload[1]), []), exact=False)
        return candidates

    def _by_spelling(self, name: str) -> _Candidates:
        if name in self.file_names:
            return _Candidates([name], exact=True)
        parts = fold(name).split("/")[-64:]
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            dropped = parts[start - 1] if start else None
            at_root = dropped is None or dropped in self._root_names
            if not at_root and (dropped == ".." or dropped in self._folders):
                break  # The name points into another folder, where the photo is missing.
            key = tail if is_photo_name(tail) else _stem(tail)
            if file_names := self._by_path.get(key):
                return _Candidates(_closest(file_names, name), exact=at_root)
            if at_root and (file_names := self._by_ending.get(key)):
                return _Candidates(file_names, exact=False)
        return _Candidates([], exact=False)

    @cached_property
    def _folders(self) -> set[str]:
        return {part for name in self.file_names for part in fold(name).split("/")[:-1]}

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        return _grouped((_as_uploaded(name), name) for name in self.file_names)

    @cached_property
    def _by_copy_name(self) -> list[dict[str, list[str]]]:
        """With the folders in the name, as our exports have them, and without."""
        flat, bare = defaultdict(list), defaultdict(list)
        for name in self.file_names:
            flat[copy_key(name.replace("/", "_"))].append(name)
            bare[copy_key(name)].append(name)
        return [flat, bare]

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        return _grouped((fold(name), name) for name in self.file_names)

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        split = ((fold(name).split("/"), name) for name in self.file_names)
        return _grouped(("/".join(parts[start:]), name) for parts, name in split for start in range(1, len(parts)))


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path, file_name in pairs:
        groups[path].append(file_name)
        groups[_stem(path)].append(file_name)
    return groups


def _closest(file_names: list[str], name: str) -> list[str]:
    """Of photos that differ only in letter case or leading zeros, those spelled as the name is."""
    if len(file_names) == 1:
        return file_names
    name = "/" + unicodedata.normalize("NFC", name)
    spellings = {file_name: "/" + unicodedata.normalize("NFC", file_name) for file_name in file_names}
    same = [key for key, spelled in spellings.items() if name.endswith((spelled, spelled.rpartition(".")[0]))]
    return same or file_names
