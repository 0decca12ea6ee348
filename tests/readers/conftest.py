import pytest
from PIL import Image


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
