"""Every command on a run whose photos lie in WebDataset shards."""

import json
import shutil
import tarfile

import pytest
from detectron2.data import DatasetCatalog, detection_utils

from capdet_d2 import PseudoGTMapper, prepare, register_caption_dataset
from capdet_d2.review.photos import read_photos
from capdet_d2.storage.corrections import read_corrections
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.run_folder import RunFolder


@pytest.fixture
def shards(val_scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / "cache"))
    coco, folder = json.loads((val_scenes / "captions.json").read_text()), tmp_path / "shards"
    (folder / "part").mkdir(parents=True)
    for number, image in enumerate(coco["images"]):
        text = (tmp_path / image["file_name"]).with_suffix(".txt")
        text.write_text("\n".join(own["caption"] for own in coco["annotations"] if own["image_id"] == image["id"]))
        with tarfile.open(folder / f"part/{number % 2}.tar", "a") as shard:
            shard.add(val_scenes / "images" / image["file_name"], image["file_name"])
            shard.add(text, text.name)
    return folder


def test_a_run_needs_no_copy_of_its_photos_and_follows_moved_shards(
    shards, val_scenes, tiny_settings, capdet, tmp_path
):
    run, originals = RunFolder(tmp_path / "run"), set(map(file_digest, (val_scenes / "images").iterdir()))
    capdet("train", "--images", shards, "--classes", val_scenes / "classes.txt", "--output", run.path, *tiny_settings)
    assert not originals & {file_digest(path) for path in (tmp_path / "cache").rglob("*") if path.is_file()}
    shutil.rmtree(tmp_path / "cache")
    assert {digest for digest, photo in read_photos(run).items() if photo.load(64)} == originals

    capdet("export", run.path, "--format", "coco", "--threshold", 0, "--output", tmp_path / "export")
    file = tmp_path / "export/annotations/instances_default.json"
    edited = json.loads(file.read_text())
    assert len(edited["images"]) == len(originals)
    image = edited["images"][0]
    drawn = {"id": 10**6, "image_id": image["id"], "category_id": 1, "bbox": [5, 5, 20, 30], "iscrowd": 0}
    file.write_text(json.dumps(edited | {"annotations": [*edited["annotations"], drawn]}))
    capdet("update", run.path, "--boxes", tmp_path / "export")
    assert list(read_corrections(run.corrections_file)) == [file_digest(val_scenes / "images" / image["file_name"])]
    assert run.info().photos == len(originals)

    moved = shards.rename(tmp_path / "moved")
    assert read_photos(run, moved).keys() == originals
    capdet("update", run.path, "--images", moved)
    assert read_photos(run).keys() == originals


def test_other_loaders_get_files_that_they_can_open(shards, val_scenes, tiny_config):
    cfg = tiny_config("pure")
    cfg.CAPDET.DATASETS = [{"name": "scenes", "images": str(shards), "classes": str(val_scenes / "classes.txt")}]
    prepared = prepare(cfg)
    mapper = PseudoGTMapper(prepared.cfg, is_train=True)
    register_caption_dataset(**cfg.CAPDET.DATASETS[0])
    registered = DatasetCatalog.get("scenes")
    for entry in [*registered, *prepared.training_dicts()]:
        assert detection_utils.read_image(entry["file_name"]).shape[:2] == (entry["height"], entry["width"])
    assert all("instances" in mapper(entry) for entry in registered)
