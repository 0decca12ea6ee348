"""Trainings on changed captions, photos or settings. Each returns its figures on the validation photos."""

import os
import random
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from peers import OwlVit

from bench import checks
from bench.timing import python
from bench.truth import Truth
from capdet_d2 import train
from capdet_d2.config_files import dump_config, load_config
from capdet_d2.evaluation.metrics import Scores
from capdet_d2.priors.simulation import one_caption_each
from capdet_d2.readers import Photo, read_classes, read_collection, read_json
from capdet_d2.scenes import write_scenes
from capdet_d2.storage.files import write_json, write_text
from capdet_d2.storage.run_folder import RunFolder

Figures = dict[str, Any]
SHARE = "CAPDET.HEAD.MAP_BOX_SHARE"
HEAD_ALONE = (SHARE, 0.0)
PEER_PHOTOS = 100  # Enough to show that it cannot know an invented word.
LEFT_OUT = ("bus", "cat", "horse", "bottle", "sofa")
SENTENCES = ("We saw {} on Sunday.", "Here is {}, seen from close by.", "A photo of {}.", "Somebody noticed {} today.")


@dataclass(frozen=True)
class Study:
    """One variant on one dataset. Its inputs and its run go into `folder`."""

    dataset: Path
    folder: Path
    config: str
    overrides: Sequence[Any]

    @property
    def val(self) -> Truth:
        return Truth.of(self.dataset, "val")

    @property
    def training(self) -> Truth:
        return Truth.of(self.dataset, "train")

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in read_classes(self.dataset / "classes.txt")]

    @property
    def photos(self) -> list[Photo]:
        return read_collection(self.dataset / "train", self.dataset / "captions_train.json").photos

    def captioned(self, captions: dict[str, Any] | None = None, names: Sequence[str] | None = None) -> dict[str, str]:
        """An entry of CAPDET.DATASETS, by default with the dataset's own captions and classes."""
        files = {"captions": self.dataset / "captions_train.json", "classes": self.dataset / "classes.txt"}
        if captions:
            files["captions"] = self.folder / "captions.json"
            write_json(files["captions"], [{"file_name": name, "captions": own} for name, own in captions.items()])
        if names:
            files["classes"] = self.folder / "classes.txt"
            write_text(files["classes"], "\n".join(names))
        return {"name": "captioned", "images": str(self.dataset / "train")} | {k: str(v) for k, v in files.items()}

    def boxed(self, count: int | None = None) -> dict[str, str]:
        chosen = {image["id"] for image in _sample(self.training.instances["images"], count)}
        write_json(self.folder / "boxes.json", self.training.photos(lambda image: image["id"] in chosen).instances)
        return {"name": "boxed", "images": str(self.dataset / "train"), "boxes": str(self.folder / "boxes.json")}

    def settings(self, *datasets: dict[str, str], changes: Sequence[Any] = ()) -> CfgNode:
        cfg = load_config(self.config, [*changes, *self.overrides])
        cfg.CAPDET.DATASETS = list(datasets or [self.captioned()])
        cfg.DATASETS.TRAIN = tuple(entry["name"] for entry in cfg.CAPDET.DATASETS)
        cfg.OUTPUT_DIR = str(self.folder / "run")
        return cfg

    def train(self, *datasets: dict[str, str], changes: Sequence[Any] = ()) -> RunFolder:
        return train(self.settings(*datasets, changes=changes))


def _sample(items: Sequence[Any], count: int | None) -> list[Any]:
    return random.Random(0).sample(items, min(count or len(items), len(items)))


def _figures(scores: Scores) -> Figures:
    return {"ap50": scores.ap50, "ap": scores.ap, "ap50_common": scores.ap50_common}


def plain(study: Study) -> Figures:
    """The config as it is. The held-out training photos confirm what was chosen on the validation photos."""
    run = study.train()
    held_out = {image["file_name"] for image in read_json(run.pseudo_boxes_file)["images"] if image["held_out"]}
    unseen, scores = study.training.photos(lambda image: image["file_name"] in held_out), study.val.score_run(run)
    return _figures(scores) | {
        "head_alone_ap50": study.val.score_run(run, changes=HEAD_ALONE).ap50,
        "maps_alone_ap50": study.val.score_run(run, changes=(SHARE, 1.0)).ap50,
        "held_out_ap50": unseen.score_run(run).ap50,
        "pseudo_boxes": study.training.score_training(run),
        "by_verdict": checks.by_verdict(run, scores.ap50_by_class),
        "ap50_by_class": scores.ap50_by_class,
    }


def changed(*changes: Any) -> Callable[[Study], Figures]:
    def variant(study: Study) -> Figures:
        run = study.train(changes=changes)
        head_alone = study.val.score_run(run, changes=HEAD_ALONE)
        return _figures(study.val.score_run(run)) | {"head_alone_ap50": head_alone.ap50}

    return variant


def with_boxes(count: int | None, *changes: Any, captions: bool = False) -> Callable[[Study], Figures]:
    def variant(study: Study) -> Figures:
        datasets = [study.captioned(), study.boxed(count)] if captions else [study.boxed(count)]
        run = study.train(*datasets, changes=changes)
        by_share = {share: study.val.score_run(run, changes=(SHARE, share)).ap50 for share in (0.0, 0.5)}
        return _figures(study.val.score_run(run)) | {"ap50_by_map_box_share": by_share}

    return variant


def made_up_names(study: Study) -> Figures:
    """Each photo's true labels, under invented names, in an ordinary sentence."""
    rng, truth = random.Random(0), study.training
    invented = {
        key: "".join(rng.choice("bdfgklmnprtvz") + rng.choice("aeiou") for _ in range(3)) + "k"
        for key in truth.class_ids.values()
    }
    captions = {}
    for image in truth.instances["images"]:
        keys = sorted({box["category_id"] for box in truth.instances["annotations"] if box["image_id"] == image["id"]})
        captions[image["file_name"]] = [rng.choice(SENTENCES).format(" and ".join(f"a {invented[k]}" for k in keys))]
    val = replace(study.val, aliases={invented[key]: name for name, key in truth.class_ids.items()})
    run = study.train(study.captioned(captions, list(val.aliases)))
    peer = val.first(PEER_PHOTOS).score_peer(OwlVit())
    return _figures(val.score_run(run)) | {"owl_vit_ap50": peer.ap50}


def products(study: Study) -> Figures:
    """Drawn packages that differ only in a mark. The dataset plays no part."""
    for seed, (split, count) in enumerate({"train": 400, "val": 100}.items()):
        write_scenes(study.folder / split, count, seed, "products")
    files = {"images": "images", "captions": "captions.json", "classes": "classes.txt"}
    run = study.train({"name": "products"} | {key: str(study.folder / "train" / name) for key, name in files.items()})
    val = Truth(study.folder / "val/images", read_json(study.folder / "val/instances.json"))
    return _figures(val.score_run(run)) | {"owl_vit_ap50": val.score_peer(OwlVit()).ap50}


def few_photos(study: Study) -> Figures:
    captions = {photo.file_name: photo.captions for photo in _sample(study.photos, 200)}
    return _figures(study.val.score_run(study.train(study.captioned(captions))))


def dogs_only(study: Study) -> Figures:
    captions = {path.name: ["dog"] for path in study.training.showing("dog").paths}
    return _figures(study.val.showing("dog").score_run(study.train(study.captioned(captions, ["dog"]))))


def left_out(study: Study) -> Figures:
    """Five words that are in the captions but not among the classes, asked for at prediction."""
    run = study.train(study.captioned(names=[name for name in study.names if name not in LEFT_OUT]))
    by_class = study.val.score_run(run, LEFT_OUT).ap50_by_class
    return {name: by_class[name] for name in LEFT_OUT}


def one_caption(swapped: float) -> Callable[[Study], Figures]:
    def variant(study: Study) -> Figures:
        captions = study.folder / "captions.json"
        write_json(captions, one_caption_each(read_json(study.dataset / "captions_train.json"), swapped))
        return _figures(study.val.score_run(study.train(study.captioned() | {"captions": str(captions)})))

    return variant


def two_machines(study: Study) -> Figures:
    """Two processes that meet on loopback and share no disk, each with its own empty cache."""
    write_text(study.folder / "config.yaml", dump_config(study.settings()))
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    script = Path(__file__).parents[1] / "train_net.py"
    command = [script, "--config-file", study.folder / "config.yaml", "--num-machines", 2, "--dist-url", url]

    def machine(rank: int) -> float:
        own = ["--machine-rank", rank, "OUTPUT_DIR", study.folder / f"run{rank}"]
        threads = max((os.cpu_count() or 2) // 2, 1)
        return python(*command, *own, cache=study.folder / f"cache{rank}", threads=threads).seconds

    with ThreadPoolExecutor(2) as pool:
        seconds = max(pool.map(machine, range(2)))
    return _figures(study.val.score_run(RunFolder(study.folder / "run0"))) | {"seconds": seconds}


VARIANTS: dict[str, Callable[[Study], Figures]] = {
    "plain": plain,
    "owl-vit": lambda study: _figures(study.val.score_peer(OwlVit())),
    "second-seed": changed("SEED", 1),
    "no-mil": changed("CAPDET.HEAD.MIL_WEIGHT", 0.0),
    "made-up-names": made_up_names,
    "products": products,
    "200-photos": few_photos,
    "dogs-only": dogs_only,
    "left-out": left_out,
    "mentions": lambda study: checks.mention_quality(study.photos, study.training),
    "onnx": lambda study: checks.onnx_beside_eager(study.train(), study.val),
    "one-caption": one_caption(0.0),
    "wild-captions": one_caption(0.4),
    "two-machines": two_machines,
    "human-boxes": with_boxes(None),
    "human-boxes-stock-head": with_boxes(None, "MODEL.ROI_HEADS.NAME", "StandardROIHeads"),
    "100-boxed": with_boxes(100),
    "100-boxed-and-captions": with_boxes(100, captions=True),
}
