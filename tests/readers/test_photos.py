from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

import numpy as np
import pytest
from PIL import Image

from capdet_d2.readers import UnreadablePhoto, find_photos, load_photo, photo_size, photos

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_photos_come_upright(tmp_path, suffix, orientation):
    upright = np.zeros((64, 96, 3), np.uint8)
    upright[:32, :32] = 255
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(STORED[orientation](upright)).save(path, exif=exif.tobytes())
    assert photo_size(path) == (96, 64)
    with Image.open(path) as opened:
        for loaded in (load_photo(path), load_photo(opened), load_photo(load_photo(path))):
            assert np.abs(np.asarray(loaded, float) - upright).mean() < 3


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_comes_upright(orientation):
    """The files are stored, since the library that reads HEIC cannot write it."""
    path = Path(__file__).parent / f"heic/orientation-{orientation}.heic"
    upright = np.zeros((64, 96, 3))
    upright[:32, :32] = 255
    assert photo_size(path) == (96, 64)
    assert np.abs(np.asarray(load_photo(path)) - upright).mean() < 3


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 100, "jpg", (100, 100, 100)),
        ("1", 1, "png", (255, 255, 255)),
        ("P", (200, 10, 10), "png", (200, 10, 10)),
        ("RGBA", (0, 0, 0, 0), "png", (255, 255, 255)),
        ("LA", (50, 255), "png", (50, 50, 50)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("I;16", 128 * 257, "png", (128, 128, 128)),
        ("I;16B", 128 * 257, "tif", (128, 128, 128)),
        ("I;16", 2056, "tif", (128, 128, 128)),
        ("F", 0.5, "tif", (128, 128, 128)),
    ],
)
def test_modes_become_rgb(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (8, 8), colour).save(tmp_path / f"a.{suffix}")
    image = load_photo(tmp_path / f"a.{suffix}")
    assert image.mode == "RGB"
    assert image.getpixel((4, 4)) == pytest.approx(expected, abs=2)


def test_reduced_decoding_keeps_both_sides(add_photo):
    path = add_photo("a.jpg", (1600, 400))
    assert load_photo(path, at_least=100).size == (400, 100)
    assert load_photo(path, at_least=201).size == (1600, 400)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "I;16"])
def test_large_photos_of_any_format_come_reduced(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(photos, "_LARGE_PIXELS", 1000)
    Image.new(mode, (400, 200)).save(tmp_path / "a.png")
    small, whole = load_photo(tmp_path / "a.png", at_least=45), load_photo(tmp_path / "a.png")
    assert (small.size, whole.size) == ((100, 50), (400, 200))
    assert small.getpixel((9, 9)) == whole.getpixel((9, 9))


def test_large_photos_are_decoded_one_at_a_time(add_photo, monkeypatch):
    monkeypatch.setattr(photos, "_LARGE_PIXELS", 1000)
    decoding = []

    def count_others(image, shrink):
        decoding.append(image)
        sleep(0.005)
        together = len(decoding)
        decoding.pop()
        return together

    monkeypatch.setattr(photos, "_upright_rgb", count_others)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(load_photo, [add_photo("a.png")] * 8)) == {1}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_files_cut_short_are_caught_before_training(tmp_path, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    for read in (photo_size, load_photo):
        with pytest.raises(UnreadablePhoto, match=path.name):
            read(path)


def test_data_after_a_whole_photo_is_harmless(add_photo):
    path = add_photo("a.jpg")
    path.write_bytes(path.read_bytes() + bytes(10_000))
    assert photo_size(path) == (40, 30)


def test_pixel_limit(add_photo, monkeypatch):
    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    with pytest.raises(UnreadablePhoto, match="megapixels"):
        load_photo(add_photo("a.png"))


def test_listing_skips_hidden_files_and_loops(images, add_photo):
    for name in ["b.JPG", "sub/a.png", ".cache/c.jpg", "._b.JPG", "__MACOSX/d.jpg"]:
        add_photo(name)
    (images / "sub/loop").symlink_to(images)
    assert find_photos(images) == [images / "b.JPG", images / "sub/a.png"]
