"""What the readers return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, counted, describe_skipped


class AmbiguousInput(CapdetError):
    """Input that can be read in several ways. It is never passed over for another source."""


class NoCaptions(CapdetError):
    """A folder that holds no captions or tags."""


@dataclass(frozen=True, slots=True)
class Photo:
    file_name: str  # As on disk, relative to the images folder, with forward slashes.
    path: Path
    width: int  # Of the upright photo.
    height: int
    captions: tuple[str, ...]
    tagged: bool = False  # Each caption is one literal tag, and the list is complete.
    image_id: int | None = None


@dataclass(frozen=True)
class SplitChoice:
    """What became of the splits that the user's files declare."""

    notes: list[str] = field(default_factory=list)  # For the user.
    left_out: list[Path] = field(default_factory=list)


@dataclass(frozen=True)
class Collection:
    photos: list[Photo]  # Sorted by file name.
    skipped: list[Skipped]
    source: str
    splits: SplitChoice = field(default_factory=SplitChoice)

    def summary(self) -> str:
        """What is used, and what is skipped and why."""
        texts = sum(len(photo.captions) for photo in self.photos)
        kind = "tag" if any(photo.tagged for photo in self.photos) else "caption"
        lines = [f"Using {counted(len(self.photos), 'photo')} with {counted(texts, kind)} from {self.source}."]
        if untagged := sum(not photo.captions for photo in self.photos):
            lines.append(f"Kept as negatives: {counted(untagged, 'photo')} with none of the classes.")
        return "\n".join(lines + self.splits.notes + describe_skipped(self.skipped))


@dataclass(frozen=True)
class ReadOptions:
    image_column: str | None = None
    caption_column: str | None = None
    tags: bool = False  # The text is a list of tags, separated by commas or semicolons.
    encoding: str | None = None  # Of text files that are not Unicode; detected if None.
    tags_from: Literal["folders", "keywords"] | None = None
    embedded_captions: bool = False  # Take the captions from inside the photos.
    tag_separator: str | None = None  # One character, or "space".
    keep_untagged: bool = False  # A photo without tags shows none of the classes.
    split: str | None = None  # Such as "train,val" or "all".


class Entry(NamedTuple):
    """What a source says about one photo, before the photo is looked for."""

    name: str
    texts: tuple[str, ...]
    image_id: int | None = None
    split: str | None = None
    says_none: bool = False  # The source states an absence, so a photo without any tag is a negative.


@dataclass(frozen=True)
class Reading:
    """The result of every format's reader."""

    description: str
    entries: list[Entry]
    tagged: bool = False
    skipped: list[Skipped] = field(default_factory=list)
    unpacked: dict[str, Path] = field(default_factory=dict)  # Photos that were inside the source, by name.
    literal: bool = False  # Each text is already one tag, even if it holds a comma.
