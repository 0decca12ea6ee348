"""What the folders on the way to a photo mean. Each is a split, mere layout or a class by what stands beside it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from capdet_d2.readers.folders import folder_of
from capdet_d2.readers.names import fold
from capdet_d2.readers.splits import split_and_rest, split_named

_CONTAINER = re.compile(r"(jpeg)?images?|imgs?|photos|pictures|data(set)?|dcim")
_DATE_OR_CAMERA = re.compile(r"(photos from )?(19|20)\d\d([-_. ]?\d\d){0,2}|1\d\d[a-z_][a-z_\d]{4}")


class Place(NamedTuple):
    split: str | None = None
    classes: tuple[str, ...] = ()
    doubtful: tuple[str, ...] = ()  # Those of `classes` that are named like layout, such as test beside cat and dog.
    is_dated: bool = False


def find_places(file_names: Iterable[str]) -> dict[str, Place]:
    """The meaning of each folder that leads to a photo, by `folder_of`."""
    children: dict[str, set[str]] = defaultdict(set)
    for folder in {folder_of(name) for name in file_names}:
        parent = ""
        for part in folder.split("/")[:-1]:
            children[parent].add(part)
            parent += f"{part}/"
    places = {"": Place()}
    for parent in sorted(children, key=len):
        above, names = places[parent], children[parent]
        splits = _splits_among(names, children, parent) if above.split is None else {}
        layout = {name for name in names if _is_layout_name(name) or (above.is_dated and name.isdecimal())}
        has_classes = bool(names - layout - set(splits)) and len(set(splits.values())) < 2
        for name in names:
            # A split may lack all classes but the one called train.
            is_class = has_classes or (above.split == "val" and fold(name) == "train")
            if name in splits:
                place = above._replace(split=splits[name])
            elif name in layout and not is_class:
                place = above._replace(is_dated=above.is_dated or bool(_DATE_OR_CAMERA.fullmatch(fold(name))))
            else:
                doubt = (name,) if name in layout and fold(name) != "train" and not name.isdecimal() else ()
                place = above._replace(classes=(*above.classes, name), doubtful=above.doubtful + doubt)
            places[f"{parent}{name}/"] = place
    return places


def _is_layout_name(name: str) -> bool:
    return bool(split_named(name) or _CONTAINER.fullmatch(fold(name)) or _DATE_OR_CAMERA.fullmatch(fold(name)))


def _splits_among(names: set[str], children: dict[str, set[str]], parent: str) -> dict[str, str]:
    """Folders that are alike but for their split, a lone split beside no class, or one that repeats the classes."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        split, rest = split_and_rest(name)
        if split:
            families[rest][name] = split
    splits: dict[str, str] = {}
    for rest, family in families.items():
        is_alone = not rest and all(map(_is_layout_name, names))
        repeats = not rest and any(children.get(f"{parent}{name}/", set()) & (names - {name}) for name in family)
        if len(set(family.values())) > 1 or is_alone or repeats:
            splits |= family
    return splits
