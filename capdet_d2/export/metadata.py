"""JPEG and PNG files without their metadata, such as where a photo was taken and by whom. No pixel changes."""

import re

_JPEG_MARKER = re.compile(rb"\xff([^\x00\xff\xd0-\xd8])")
_JPEG_END, _JPEG_COMMENT, _JPEG_EXTRAS = 0xD9, 0xFE, range(0xE0, 0xF0)
_JPEG_COLOUR = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_PICTURE = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"sBIT", b"pHYs")


def without_metadata(data: bytes) -> bytes:
    """Keeps only what shows the picture. Whatever follows its end goes too: phones put videos and places there."""
    return _bare_png(data) if data.startswith(_PNG_START) else _bare_jpeg(data)


def _bare_jpeg(data: bytes) -> bytes:
    kept, position = [], 0
    while (marker := _JPEG_MARKER.search(data, position)) and (code := marker[1][0]) != _JPEG_END:
        kept.append(data[position : marker.start()])  # The coded pixels lie between segments.
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        is_extra = code in _JPEG_EXTRAS or code == _JPEG_COMMENT
        if not is_extra or data.startswith(_JPEG_COLOUR, marker.end() + 2):
            kept.append(data[marker.start() : position])
    return b"".join([*kept, data[position : marker.end() if marker else None]])


def _bare_png(data: bytes) -> bytes:
    kept, position, kind = [_PNG_START], len(_PNG_START), b""
    while position < len(data) and kind != b"IEND":
        length, kind = int.from_bytes(data[position : position + 4]), data[position + 4 : position + 8]
        end = position + length + 12  # The length, the kind and the checksum take four bytes each.
        if kind in _PNG_PICTURE:
            kept.append(data[position:end])
        position = end
    return b"".join(kept)
