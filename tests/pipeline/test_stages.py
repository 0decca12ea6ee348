import shutil
from functools import partial
from threading import current_thread, main_thread

import pytest
import torch

from capdet_d2 import prepare
from capdet_d2.segments import segmenter
from capdet_d2.storage.files import cache_dir
from capdet_d2.storage.stages import PhotoStage, Stage

FROM_MAPS = {"maps", "segments", "segment ranking", "pseudo boxes"}
ALL = {"mentions", "features", "outlines", *FROM_MAPS}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / "cache"))


def boxes(prepared):
    return [entry["annotations"] for entry in prepared.dicts]


def test_only_new_photos_are_computed():
    computed = []

    def stage(keys):
        def compute(batch):
            computed.extend(batch)
            return [{"length": torch.tensor(len(key))} for key in batch]

        return PhotoStage(Stage("test", 1), keys, keys.__getitem__, compute, batch_size=2)

    stage(["a", "bb", "ccc"]).fill()
    assert list(stage(["dddd", "ccc", "a"]).collect(lambda _, record: int(record["length"]))) == [4, 3, 1]
    assert computed == ["a", "bb", "ccc", "dddd"]


def test_a_rerun_computes_nothing_and_a_change_only_what_follows_it(tiny_config):
    first = prepare(tiny_config())
    again = prepare(tiny_config())
    assert set(first.timings) == ALL
    assert not again.timings
    assert boxes(again) == boxes(first)
    for change, stages in [
        (("CAPDET.BOXES.TOP_K", 200), {"pseudo boxes"}),
        (("SEED", 1), FROM_MAPS),
        (("CAPDET.ENCODER.PATCHES", 30), ALL - {"mentions", "outlines"}),
        (("SOLVER.BASE_LR", 0.1), set()),
    ]:
        assert set(prepare(tiny_config("default", *change)).timings) == stages


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_damaged_entries_are_computed_again(tiny_config, damage):
    first = prepare(tiny_config())
    for path in cache_dir().rglob("*.safetensors"):
        path.write_bytes(damage(path.read_bytes()))
    assert boxes(prepare(tiny_config())) == boxes(first)


def test_a_capped_store_gives_the_same_boxes(tiny_config):
    whole = prepare(tiny_config())
    shutil.rmtree(cache_dir())
    capped = prepare(tiny_config("default", "CAPDET.ENCODER.STORE_GB", 5.5 * 48 * 48 / 1e9))
    assert len(list((cache_dir() / "features").rglob("*.safetensors"))) == 5
    assert boxes(capped) == boxes(whole)


def test_an_edited_classes_file_is_read_again(tiny_config, tmp_path):
    cfg = tiny_config()
    cfg.CAPDET.DATASETS[0]["classes"] = str(tmp_path / "classes.txt")
    for names in (["house"], ["tree", "house"]):
        (tmp_path / "classes.txt").write_text("\n".join(names))
        assert list(prepare(cfg).classes) == names


def test_the_default_pseudo_boxes_decode_no_photo(tiny_config, monkeypatch):
    first = prepare(tiny_config())
    shutil.rmtree(cache_dir() / "pseudo-boxes")
    monkeypatch.setattr("capdet_d2.encoders.store.load_photo", lambda *_, **__: pytest.fail("a photo was decoded"))
    assert boxes(prepare(tiny_config())) == boxes(first)


def test_the_segmenter_is_loaded_before_photos_run_side_by_side(tiny_config, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    load, threads = segmenter.Segmenter._load, []
    monkeypatch.setattr(segmenter.Segmenter, "_load", lambda own: threads.append(current_thread()) or load(own))
    segmenter._shared_segmenter.cache_clear()
    prepare(tiny_config())
    assert threads == [main_thread()]
