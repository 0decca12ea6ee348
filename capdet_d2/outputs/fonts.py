"""A font for any label, from those at hand."""

import importlib.util
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from PIL import ImageFont, features


@lru_cache(maxsize=1)
def _bundled() -> str:
    """Matplotlib's font. Where it lies as in the wheels, that slow import is spared."""
    name, spec = "fonts/ttf/DejaVuSans-Bold.ttf", importlib.util.find_spec("matplotlib")
    if spec and spec.origin and (usual := Path(spec.origin).parent / "mpl-data" / name).is_file():
        return str(usual)
    import matplotlib

    return str(Path(matplotlib.get_data_path(), name))


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    return _font(_bundled() if text.isascii() else _best_font(frozenset(text)), size)


def drawable(text: str) -> str:
    """One short line, with accents composed and in the order that Pillow draws in."""
    text = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))
    text = text if len(text) <= 32 else f"{text[:31]}…"
    directions = set(map(unicodedata.bidirectional, text))
    is_right_to_left = directions & {"R", "AL"} and not directions & {"L", "EN", "AN"}
    return text[::-1] if is_right_to_left and not features.check("raqm") else text


@lru_cache(maxsize=64)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


@lru_cache(maxsize=1024)
def _best_font(characters: frozenset[str]) -> str:
    """The bundled font, unless one of the system's has more of the characters."""
    if _coverage(_bundled(), characters) == len(characters):
        return _bundled()
    return max([_bundled(), *_system_fonts()], key=lambda path: _coverage(path, characters))


@lru_cache(maxsize=1)
def _system_fonts() -> list[str]:
    from matplotlib import font_manager  # Its first import reads every font, so only rare scripts wait for it.

    return sorted(font_manager.findSystemFonts())


def _coverage(path: str, characters: frozenset[str]) -> int:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):
        font = FT2Font(path)
        return font.scalable * sum(font.get_char_index(ord(character)) > 0 for character in characters)
    return 0
