"""The train, val and test splits that users' files declare, and which of them a job reads."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from capdet_d2.errors import CapdetError
from capdet_d2.messages import counted
from capdet_d2.readers.records import SplitChoice

TRAIN, VAL, TEST = "train", "val", "test"
Purpose = Literal["training", "evaluation"]

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval", "restval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), VAL),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}
_FILLERS = {"set", "split", "data", "dataset", "image", "images", "img", "imgs", "photos", "public", "private"}
# The first that has photos is read. None stands for photos in no split.
_PREFERENCES: dict[Purpose, list[set[str | None]]] = {
    "training": [{TRAIN, None}, {VAL}, {TEST}],
    "evaluation": [{VAL}, {TEST}, {None}, {TRAIN}],
}


def split_and_rest(name: str) -> tuple[str | None, str]:
    """The split that a name such as `seg_train2` mentions, and its other words."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    rest = " ".join(word for word in words if word not in _SPLITS and word not in _FILLERS)
    return TRAIN if TRAIN in splits else max(splits, default=None), rest


def split_named(name: str) -> str | None:
    """The split, if the name means nothing else."""
    split, rest = split_and_rest(name) if len(name) < 40 else (None, "")
    return None if rest else split


def split_of_file(name: str) -> str | None:
    """Of a table or shard, such as `captions_val2017.json` or `test/0000.parquet`."""
    *folders, file = name.split("/")
    return split_and_rest(file)[0] or next(filter(None, map(split_named, reversed(folders))), None)


def choose_splits(splits: Mapping[Path, str | None], asked: str | None, purpose: Purpose | None) -> SplitChoice:
    """`splits` has each photo's. `asked` is the --split flag. With neither it nor a purpose, all are read."""
    counts = Counter(splits.values())
    declared = [split for split in (TRAIN, VAL, TEST) if counts[split]]
    wanted: set[str | None] = set(counts)
    if asked and asked.strip().lower() != "all":
        wanted = {split_named(name) for name in asked.split(",")}
        if None in wanted:
            raise CapdetError(f"Cannot read --split {asked}. Give train, val or test, several with commas, or all.")
        if not declared:
            return SplitChoice([f"These files declare no splits, so --split {asked} takes all their photos."])
        if wanted.isdisjoint(declared):
            raise CapdetError(f"No photo is in --split {asked}. The files declare: {', '.join(declared)}.")
        wanted |= {None} if TRAIN in wanted else set()
    elif purpose and not asked:
        wanted = next((option for option in _PREFERENCES[purpose] if not option.isdisjoint(counts)), wanted)
    if wanted >= set(counts):
        return SplitChoice()

    def listed(is_wanted: bool) -> str:
        names = [split for split in (*declared, None) if counts[split] and (split in wanted) == is_wanted]
        return ", ".join(f"{split or 'no split'} ({counted(counts[split], 'photo')})" for split in names)

    note = f"Of the declared splits, using {listed(True)} and leaving out {listed(False)}. Choose others with --split."
    return SplitChoice([note], [path for path, split in splits.items() if split not in wanted])
