"""What the readers return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from capdet_d2.messages import Skipped, counted, describe_skipped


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
class Collection:
    photos: list[Photo]  # Sorted by file name.
    skipped: list[Skipped]
    source: str

    def summary(self) -> str:
        """What is used, and what is skipped and why."""
        texts = sum(len(photo.captions) for photo in self.photos)
        kind = "tag" if any(photo.tagged for photo in self.photos) else "caption"
        lines = [f"Using {counted(len(self.photos), 'photo')} with {counted(texts, kind)} from {self.source}."]
        if untagged := sum(not photo.captions for photo in self.photos):
            lines.append(f"Kept as negatives: {counted(untagged, 'photo')} without tags.")
        return "\n".join(lines + describe_skipped(self.skipped))


@dataclass(frozen=True)
class ReadOptions:
    image_column: str | None = None
    caption_column: str | None = None
    tags: bool = False  # The text is a list of tags, separated by commas or semicolons.
    encoding: str | None = None  # Of text files; detected if None.
    tags_from: Literal["folders", "keywords"] | None = None


class Entry(NamedTuple):
    """What a source says about one photo, before the photo is looked for."""

    name: str
    texts: tuple[str, ...]
    image_id: int | None = None


@dataclass(frozen=True)
class Reading:
    """The result of every format's reader."""

    description: str
    entries: list[Entry]
    tagged: bool = False
    skipped: list[Skipped] = field(default_factory=list)
    unpacked: dict[str, Path] = field(default_factory=dict)  # Photos that were inside the source, by name.
    literal: bool = False  # Each text is already one tag, even if it holds a comma.
