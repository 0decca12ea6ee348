import pytest
from PIL import Image

from capdet_d2.readers import ReadOptions, read_collection


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def images(tmp_path):
    (tmp_path / "pics").mkdir()
    return tmp_path / "pics"


@pytest.fixture
def add_photo(images):
    def add(name, size=(40, 30), **save_options):
        path = images / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "teal").save(path, **save_options)
        return path

    return add


@pytest.fixture
def lay_out(images, add_photo):
    """Makes the photos named in a string, and text files from a mapping, all under `images`."""

    def make(photos, files=None):
        for name in photos.split():
            add_photo(name)
        for name, text in (files or {}).items():
            (images / name).parent.mkdir(parents=True, exist_ok=True)
            (images / name).write_text(text, encoding="utf-8")

    return make


@pytest.fixture
def read(images):
    """Each usable photo's captions or tags."""

    def captions_by_name(captions=None, classes=(), **options):
        collection = read_collection(images, captions and images / captions, ReadOptions(**options), classes)
        return {photo.file_name: list(photo.captions) for photo in collection.photos}

    return captions_by_name
