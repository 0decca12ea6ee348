"""Opening photos. Every size and every pixel is that of the upright photo."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pi_heif
import pillow_avif  # noqa: F401  (registers AVIF, which some builds of Pillow lack)
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from capdet_d2.errors import CapdetError
from capdet_d2.readers.limits import MAX_PIXELS
from capdet_d2.storage.photo_files import is_there, open_bytes

pi_heif.register_heif_opener()

# The content decides the format, so leave out those that Pillow hands to other programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "BMP", "GIF", "PPM", "AVIF")
_TOO_LARGE = f"photo has more than {MAX_PIXELS // 10**6} megapixels"
_DAMAGED = "photo is damaged or cut short"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_LARGE_PIXELS = 25_000_000  # Decoding more takes hundreds of megabytes.
# One thread decodes them all, since each thread would keep the memory that it has freed. A forked worker needs its own.
_large_decoders: dict[int, ThreadPoolExecutor] = {}


class UnreadablePhoto(CapdetError):
    """A photo that is missing, damaged or too large."""

    def __init__(self, message: str, reason: str = _DAMAGED) -> None:
        super().__init__(message)
        self.reason = reason  # The cause without the file's name, for counting.


def load_photo(source: Path | str | Image.Image, at_least: int | None = None) -> Image.Image:
    """The upright photo in 8-bit RGB. A JPEG or a large photo may come smaller, while both sides stay `at_least`."""
    if isinstance(source, Image.Image):
        with _faults_explained(getattr(source, "filename", "") or "the image"):
            return _upright_rgb(source)
    with open_photo(Path(source)) as image:
        stored_pixels = image.width * image.height
        if at_least:
            image.draft("RGB", (at_least, at_least))
        # A progressive JPEG is held whole, however small it is drafted.
        is_large = (stored_pixels if image.info.get("progressive") else image.width * image.height) > _LARGE_PIXELS
        if not is_large:
            return _upright_rgb(image)
        decoder = _large_decoders.setdefault(os.getpid(), ThreadPoolExecutor(1))
        return decoder.submit(_decode_large, image, at_least).result()


def _decode_large(image: Image.Image, at_least: int | None) -> Image.Image:
    with closing(image):  # Its pixels are freed before the next photo's turn.
        return _upright_rgb(image, min(image.size) // at_least if at_least else 1)


def photo_size(path: Path | str) -> tuple[int, int]:
    """Upright width and height, from the header."""
    with open_photo(Path(path)) as image:
        width, height = image.size
        # Pillow turns TIFFs itself, and reports their upright size.
        sideways = image.format != "TIFF" and _orientation(image) in _SIDEWAYS
        if _lacks_end_marker(image):
            image.draft("RGB", (1, 1))
            image.load()  # Phones append data to whole photos too, so only decoding can tell.
    return (height, width) if sideways else (width, height)


def photo_orientation(path: Path) -> int:
    """The EXIF orientation, from 1 to 8."""
    with open_photo(path) as image:
        return _orientation(image)


@contextmanager
def open_photo(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open a photo without decoding it. Any fault inside the block becomes UnreadablePhoto."""
    with _faults_explained(path):
        if not is_there(path):
            raise FileNotFoundError
        Image.init()
        with open_bytes(path) as file, Image.open(file, formats=[f for f in _FORMATS if f in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image


@contextmanager
def _faults_explained(name: Path | str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # About odd metadata, or sizes below our limit.
            yield
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise many unrelated types on damaged files.
        reasons: dict[type, str] = {
            FileNotFoundError: "photo not found",
            PermissionError: "no permission to read the photo",
            UnidentifiedImageError: "file is empty, damaged or not a photo",
            Image.DecompressionBombError: _TOO_LARGE,
        }
        reason = reasons.get(type(error), _DAMAGED)
        raise UnreadablePhoto(f"Cannot read {name}: {reason}. Replace it or leave it out.", reason) from error


def _orientation(image: Image.Image) -> int:
    try:
        # The base class's method, because the PNG one decodes the pixels first.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, OSError):  # Viewers show a photo with damaged EXIF as stored.
        return 1


def _lacks_end_marker(image: ImageFile.ImageFile) -> bool:
    marker = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}.get(image.format or "")
    if marker is None or image.fp is None:
        return False
    image.fp.seek(max(0, image.fp.seek(0, os.SEEK_END) - 4096))  # Decoding seeks back by itself.
    return marker not in image.fp.read()


def _upright_rgb(image: Image.Image, shrink: int = 1) -> Image.Image:
    turn = None if image.format == "TIFF" else _TURNS.get(_orientation(image))
    image.load()
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if shrink > 1:
        is_plain = image.mode in ("RGB", "RGBA", "L") and "transparency" not in image.info
        image = (image if is_plain else image.convert("RGBA")).reduce(shrink)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    if turn is not None:
        image = image.transpose(turn)
    # Without its metadata, no later reader turns the photo a second time.
    image.info = {}
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey photos to white."""
    import numpy as np

    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False, posinf=0, neginf=0)
    peak = float(values.max())
    # 8- to 12-bit cameras store their values unscaled in 16 bits.
    scales = (1, 255, 65535) if image.mode == "F" else (255, 4095, 65535)
    white = next((scale for scale in scales if peak <= scale), peak)
    values *= 255 / white
    return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))
