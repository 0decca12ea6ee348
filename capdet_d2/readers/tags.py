"""Tags that need no file of captions: the names of folders, and keywords in the photos."""

from contextlib import suppress
from pathlib import Path

from defusedxml import ElementTree
from PIL import ImageFile, IptcImagePlugin

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.photos import UnreadablePhoto, open_photo
from capdet_d2.readers.records import Entry, Reading
from capdet_d2.readers.sidecars import find_sidecars
from capdet_d2.readers.text_files import decode

_LAYOUT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing", "images", "photos", "data"}
_XMP_KEYWORDS = ".//{http://purl.org/dc/elements/1.1/}subject//{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"
_IPTC_KEYWORDS = (2, 25)


def read_folder_tags(index: PhotoIndex) -> Reading:
    """Each folder on the way to a photo is a tag, except those, such as `train`, that only lay out a dataset."""
    entries = [
        Entry(name, tuple(folder for folder in name.split("/")[:-1] if folder.lower() not in _LAYOUT_FOLDERS))
        for name in index.file_names
    ]
    return Reading("folder names", entries, tagged=True, literal=True)


def read_keywords(files: list[str], index: PhotoIndex) -> Reading:
    """XMP and IPTC keywords in each photo, and those in an .xmp file beside it."""
    sidecars = find_sidecars(index.file_names, files, (".xmp",))
    entries, skipped = [], []
    for name in index.file_names:
        try:
            keywords = _keywords(index.root / name, index.root / sidecars[name] if name in sidecars else None)
            entries.append(Entry(name, tuple(word.strip() for word in keywords if word.strip())))
        except UnreadablePhoto:
            entries.append(Entry(name, ()))  # Counted with its cause when the sizes are read.
        except (CapdetError, SyntaxError, ValueError, LookupError, OSError):
            skipped.append(Skipped(name, "keywords are damaged"))
    return Reading("XMP and IPTC keywords", entries, tagged=True, skipped=skipped, literal=True)


def _keywords(path: Path, sidecar: Path | None) -> list[str]:
    with open_photo(path) as image:
        packets = [image.info.get("xmp"), sidecar.read_bytes() if sidecar else None]
        iptc = _iptc_keywords(image)
    roots = [ElementTree.fromstring(packet.strip(b"\0 \t\r\n")) for packet in packets if packet]
    xmp = [item.text or "" for root in roots for item in root.iterfind(_XMP_KEYWORDS)]
    return xmp + [decode(word, path) for word in iptc]


def _iptc_keywords(image: ImageFile.ImageFile) -> list[bytes]:
    with suppress(SyntaxError, TypeError, OSError):
        words = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS) or []
        return [word.rstrip(b"\0") for word in (words if isinstance(words, list) else [words]) if word]
    return []
