"""Captions and keywords that photo managers keep inside photos (XMP, IPTC, EXIF) or in .xmp files beside them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from defusedxml import ElementTree
from PIL import ExifTags, Image, ImageFile, IptcImagePlugin

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.encodings import decode
from capdet_d2.readers.limits import MAX_SIDECAR_BYTES
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.photos import UnreadablePhoto, open_photo
from capdet_d2.readers.records import Entry, Reading, ReadOptions
from capdet_d2.readers.sidecars import find_sidecars
from capdet_d2.readers.text_files import read_bytes

_DUBLIN_CORE = "{http://purl.org/dc/elements/1.1/}"
_LIST_ITEM = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"
_IPTC_KEYWORDS, _IPTC_CAPTION = (2, 25), (2, 120)
# What cameras and programs write by themselves: OLYMPUS DIGITAL CAMERA, DCIM\100GOPRO, a file's name.
_BOILERPLATE = re.compile(
    r"(?i).*\b(digital (still )?camera|camera pictures|dsc)\W*|dcim\W.*|default|untitled|screenshot|created with .*"
    r"|[\W\d]*|[a-z]{0,5}[_-]?\d+|\S+\.\w{3,4}|(dav|cof|hdr|sdr|mde|ptr|rbt|oznor|smart|dig)"
)


class Embedded(NamedTuple):
    captions: Reading
    keywords: Reading


class _Fields(NamedTuple):
    captions: Sequence[str | bytes] = ()  # Copies of one caption, the most reliable first.
    keywords: Sequence[str | bytes] = ()


def read_embedded(files: list[str], index: PhotoIndex, options: ReadOptions) -> Embedded:
    sidecars = find_sidecars(index.file_names, files, (".xmp",))
    captions = Reading("the captions inside the photos", [])
    keywords = Reading("the keywords inside the photos", [], tagged=True, literal=True)
    for name in index.file_names:
        try:
            fields = _fields(index.root / name, index.root / sidecars[name] if name in sidecars else None)
        except UnreadablePhoto:
            fields = _Fields()  # Counted with its cause when the sizes are read.
        except (CapdetError, SyntaxError, ValueError, LookupError):
            for reading in (captions, keywords):
                reading.skipped.append(Skipped(name, "its XMP is damaged"))
            continue
        for reading, values in ((captions, fields.captions), (keywords, fields.keywords)):
            texts = (value if isinstance(value, str) else decode(value, name, options.encoding) for value in values)
            filled = filter(None, (text.strip("\0 \t\r\n") for text in texts))
            try:
                if reading is captions:
                    filled = filter(None, [next((text for text in filled if not _BOILERPLATE.fullmatch(text)), "")])
                reading.entries.append(Entry(name, tuple(filled)))
            except CapdetError:
                reading.skipped.append(Skipped(name, "the text inside has an unclear encoding (give --encoding)"))
    return Embedded(captions, keywords)


def _fields(path: Path, sidecar: Path | None) -> _Fields:
    with open_photo(path) as image:
        info, iptc, exif = image.info, _iptc(image), _exif(image)
    packets = [read_bytes(sidecar, MAX_SIDECAR_BYTES) if sidecar else None, info.get("xmp")]
    roots = [ElementTree.fromstring(packet.strip(b"\0 \t\r\n")) for packet in packets if packet]

    def xmp(key: str) -> list[str]:
        return [item.text or "" for root in roots for item in root.iterfind(f".//{_DUBLIN_CORE}{key}//{_LIST_ITEM}")]

    def windows(tag: int) -> str:
        value = exif.get(tag)
        return bytes(value).decode("utf-16-le", "ignore") if isinstance(value, bytes | tuple) else ""

    description = exif.get(ExifTags.Base.ImageDescription)
    # Pillow reads EXIF as Latin-1, whatever it holds.
    described = [description.encode("latin-1", "replace").rstrip(b"\0")] if isinstance(description, str) else []
    captions = [*xmp("description"), *iptc.get(_IPTC_CAPTION, ()), *described, str(info.get("Description", ""))]
    captions += [*xmp("title"), windows(ExifTags.Base.XPTitle), windows(ExifTags.Base.XPComment)]
    keywords = [*xmp("subject"), *iptc.get(_IPTC_KEYWORDS, ()), *windows(ExifTags.Base.XPKeywords).split(";")]
    return _Fields(captions, keywords)


def _iptc(image: ImageFile.ImageFile) -> dict[tuple[int, int], list[bytes]]:
    with suppress(SyntaxError, TypeError, OSError):
        fields = IptcImagePlugin.getiptcinfo(image) or {}
        listed = {key: value if isinstance(value, list) else [value] for key, value in fields.items()}
        return {key: [value.rstrip(b"\0") for value in values if value] for key, values in listed.items()}
    return {}


def _exif(image: Image.Image) -> dict[int, Any]:
    with suppress(SyntaxError, ValueError, TypeError, OSError):
        return dict(Image.Image.getexif(image))  # The base class's method, because the PNG one decodes the pixels.
    return {}
