"""Trainings on changed captions, photos or settings. Each returns its figures on the validation photos."""

import os
import random
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from capdet_d2.config_files import dump_config
from capdet_d2.errors import CapdetError
from capdet_d2.evaluation.metrics import score_detections
from capdet_d2.readers import read_json
from capdet_d2.storage.files import write_text
from capdet_d2.storage.run_folder import RunFolder

from bench.timing import python
from harness import checks
from harness.captions import one_caption_each
from harness.datasets import Truth
from harness.peers import OwlVit
from harness.scoring import evaluate_run, headline, peer_results, training_quality
from harness.study import Study, caption_rows
from harness.summary import Figures, by_verdict

Variant = Callable[[Study], Figures]
PEER_PHOTOS = 100  # Enough to show that it cannot know an invented word.
LEFT_OUT = ("bus", "cat", "horse", "bottle", "sofa")
SENTENCES = ("We saw {} on Sunday.", "Here is {}, seen from close by.", "A photo of {}.", "Somebody noticed {} today.")


def _scored(run: RunFolder, truth: Truth) -> Figures:
    return {"run": run.path.name, **headline(evaluate_run(run, truth)[0])}


def _owl_vit(truth: Truth) -> Figures:
    """It has no default threshold, and so no F1."""
    scores = score_detections(truth.instances, peer_results(OwlVit(), truth))
    return {"ap50": scores.ap50, "ap": scores.ap, "ap50_common": scores.ap50_common}


def plain(study: Study) -> Figures:
    """The config as it is, with the quality of its pseudo boxes, and each class's verdict beside its AP50."""
    run = study.train()
    evaluation, verdicts = evaluate_run(run, study.dataset.truth())[0], checks.class_verdicts(run)
    by_class = {
        name: {"ap50": evaluation.scores.ap50_by_class[theirs], "verdict": verdicts[name]}
        for name, theirs in evaluation.matched.items()
        if theirs in evaluation.scores.ap50_by_class
    }
    return {"run": run.path.name, **headline(evaluation)} | {
        "pseudo_boxes": training_quality(run, study.dataset.truth("train")),
        "by_verdict": by_verdict(by_class.values()),
        "by_class": by_class,
    }


def pseudo_boxes(study: Study) -> Figures:
    return training_quality(study.train(), study.dataset.truth("train"))


def held_out(study: Study) -> Figures:
    """The training photos that the plain run never saw. They confirm what was chosen on the validation photos."""
    run = study.train()
    unseen = {image["file_name"] for image in read_json(run.pseudo_boxes_file)["images"] if image["held_out"]}
    if not unseen:
        raise CapdetError(f"{run.path} held out no photo. Raise CAPDET.LABELS.HELD_OUT.")
    return _scored(run, study.dataset.truth("train").photos(lambda image: image["file_name"] in unseen))


def changed(name: str, *changes: Any) -> Variant:
    return lambda study: _scored(study.train(name, changes=changes), study.dataset.truth())


def with_boxes(name: str, split: str, captions: bool = False) -> Variant:
    def variant(study: Study) -> Figures:
        entries = [study.captioned(), study.boxed(split)] if captions else [study.boxed(split)]
        return _scored(study.train(name, *entries), study.dataset.truth())

    return variant


def made_up_names(study: Study) -> Figures:
    """Each photo's true labels, under invented names, in an ordinary sentence."""
    rng, truth = random.Random(0), study.dataset.truth("train")
    invented = {
        name: "".join(rng.choice("bdfgklmnprtvz") + rng.choice("aeiou") for _ in range(3)) + "k"
        for name in truth.class_ids
    }
    by_id, captions = {truth.class_ids[name]: word for name, word in invented.items()}, {}
    for image in truth.instances["images"]:
        keys = sorted({box["category_id"] for box in truth.instances["annotations"] if box["image_id"] == image["id"]})
        things = " and ".join(f"a {by_id[key]}" for key in keys) or "nothing"
        captions[image["file_name"]] = [rng.choice(SENTENCES).format(things)]
    run = study.train("made-up-names", study.captioned(caption_rows(captions), list(invented.values())))
    val = study.dataset.truth().renamed(invented)
    return _scored(run, val) | {"owl_vit_ap50": _owl_vit(val.first(PEER_PHOTOS))["ap50"]}


def few_photos(study: Study) -> Figures:
    photos = study.dataset.photos()
    captions = {photo.file_name: photo.captions for photo in random.Random(0).sample(photos, min(200, len(photos)))}
    return _scored(study.train("200-photos", study.captioned(caption_rows(captions))), study.dataset.truth())


def dogs_only(study: Study) -> Figures:
    study.dataset.require("dog")
    captions = {path.name: ["dog"] for path in study.dataset.truth("train").showing("dog").paths}
    run = study.train("dogs-only", study.captioned(caption_rows(captions), ["dog"]))
    return _scored(run, study.dataset.truth().showing("dog"))


def left_out(study: Study, words: Sequence[str] = LEFT_OUT) -> Figures:
    """Words that are in the captions but not among the classes, asked for at prediction."""
    study.dataset.require(*words)
    run = study.train("left-out", study.captioned(names=[own for own in study.dataset.class_names if own not in words]))
    evaluation = evaluate_run(run, study.dataset.truth(), words)[0]
    by_word = {word: evaluation.scores.ap50_by_class[word] for word in words}
    return {"ap50": evaluation.ap50_matched, "ap50_by_word": by_word}


def one_caption(name: str, swapped: float) -> Variant:
    def variant(study: Study) -> Figures:
        captions = one_caption_each(read_json(study.dataset.captions_file()), swapped)
        return _scored(study.train(name, study.captioned(captions)), study.dataset.truth())

    return variant


def two_machines(study: Study) -> Figures:
    """Two processes that meet on loopback and share no disk, each with its own empty cache."""
    cfg = study.settings("two-machines")
    folder = Path(cfg.OUTPUT_DIR)
    write_text(folder / "config.yaml", dump_config(cfg))
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    script = Path(__file__).parents[1] / "train_net.py"
    command = [script, "--config-file", folder / "config.yaml", "--num-machines", 2, "--dist-url", url]

    def machine(rank: int) -> float:
        own = ["--machine-rank", rank, "OUTPUT_DIR", folder / f"run{rank}"]
        threads = max((os.cpu_count() or 2) // 2, 1)
        return python(*command, *own, cache=folder / f"cache{rank}", threads=threads).seconds

    with ThreadPoolExecutor(2) as pool:
        seconds = max(pool.map(machine, range(2)))
    return _scored(RunFolder(folder / "run0"), study.dataset.truth()) | {"run": folder.name, "seconds": seconds}


VARIANTS: dict[str, Variant] = {
    "plain": plain,
    "pseudo-boxes": pseudo_boxes,
    "held-out": held_out,
    "foreign-photos": lambda study: checks.foreign_photos(study.train(), study.foreign),
    "onnx": lambda study: checks.onnx_beside_eager(study.train(), study.dataset.truth()),
    "mentions": lambda study: checks.mention_quality(study.dataset.photos(), study.dataset.truth("train")),
    "owl-vit": lambda study: _owl_vit(study.dataset.truth()),
    "human-boxes": with_boxes("human-boxes", "train"),
    "few-boxes": with_boxes("few-boxes", "few"),
    "few-boxes-and-captions": with_boxes("few-boxes-and-captions", "few", captions=True),
    "second-seed": changed("second-seed", "SEED", 1),
    "no-mil": changed("no-mil", "CAPDET.HEAD.MIL_WEIGHT", 0.0),
    "made-up-names": made_up_names,
    "200-photos": few_photos,
    "dogs-only": dogs_only,
    "left-out": left_out,
    "one-caption": one_caption("one-caption", 0.0),
    "wild-captions": one_caption("wild-captions", 0.4),
    "two-machines": two_machines,
}
