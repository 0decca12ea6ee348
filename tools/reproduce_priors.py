"""Tables 1-4 of Kilickaya et al. for three detectors, on clean and on simulated wild captions, as Markdown.

    tools/reproduce_priors.py --data ../shared/data/coco --run RUN --output DIR
    tools/reproduce_priors.py --data ../shared/data/coco --captions-only --output DIR
    tools/reproduce_priors.py --cost PHOTO

Detections and features are cached, so a stopped run goes on where it was.
"""

import argparse
import resource
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from peers import Detection, Detr, OwlVit

from capdet_d2 import Detector, register_caption_dataset
from capdet_d2.cli import faults_explained
from capdet_d2.config_files import load_config
from capdet_d2.data.datasets import class_synonyms
from capdet_d2.encoders.store import encoder_input
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.priors.calibration import MENTIONED
from capdet_d2.priors.corpus import Corpus
from capdet_d2.priors.estimator import Estimator, Evidence, apply_weights
from capdet_d2.priors.evaluation import Matching
from capdet_d2.priors.prior import Prior, Query
from capdet_d2.priors.regions import given_regions
from capdet_d2.priors.settings import Method, Rule
from capdet_d2.priors.simulation import one_caption_each
from capdet_d2.priors.statistics import Visibility
from capdet_d2.priors.text_features import DIMENSIONS
from capdet_d2.progress import say
from capdet_d2.readers import read_classes, read_collection, read_json
from capdet_d2.storage.files import file_digest, write_json, write_text
from capdet_d2.storage.records import Record
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.storage.stages import PhotoStage, Stage

LEFT_OUT = "person"  # As in the paper.
NEIGHBOURS = (10, 20, 50, 100, 150)
SWAPPED = 0.4
CLEAN, WILD = "Clean captions", "Wild captions (simulated)"
DESCRIPTORS = {
    "DINOv2": [],
    "ResNet-50": [
        *("CAPDET.ENCODER.NAME", "microsoft/resnet-50", "CAPDET.ENCODER.PATCHES", 196),
        *("CAPDET.ENCODER.MIDDLE_LAYERS", [], "CAPDET.ENCODER.INSTANCE_HEADS", []),
    ],
}
SINGLE, TWO, CLASSES, REGIONS = "Single view", "2-view CCA", "3-view CCA, S_T", "3-view CCA, S_R"
PSEUDO, BY_TEXT = f"{REGIONS} of pseudo boxes", f"{SINGLE}, the text's threshold"
METHODS = {SINGLE: "neighbours", TWO: "cca2", CLASSES: "cca3-classes", REGIONS: "cca3-regions"}
NOTE = f"""Figures are AP50 on the validation photos, without "{LEFT_OUT}". DETR was trained on COCO's train2017, \
so it saw some of these photos; it runs at a shorter side of {Detr.shorter_side} pixels. The wild captions are \
simulated: one a photo, {SWAPPED:.0%} of them swapped between photos."""

Row = Sequence[object]


@dataclass(frozen=True)
class Validation:
    """`truth` is [photos, classes], for photos in the order of their names."""

    classes: list[str]
    detectors: dict[str, Matching]
    truth: np.ndarray


@dataclass
class Weights:
    """What each estimator makes of the validation photos, given one set of captions."""

    visibility: Visibility
    mentioned: np.ndarray
    filters: dict[tuple[str, str], list[np.ndarray]]  # By descriptor and method, for each of NEIGHBOURS.
    soft: dict[tuple[str, str], np.ndarray]  # By descriptor, and whether test captions are read.


def our_detections(run: Path, paths: list[Path], names: list[str]) -> list[list[Detection]]:
    detector, folder = Detector.load(run), RunFolder(run)

    def compute(batch: list[Path]) -> list[Record]:
        found = detector.predict(batch, names, threshold=0)
        return [{"labels": own.pred_classes, "scores": own.scores, "boxes": own.pred_boxes.tensor} for own in found]

    def as_detections(record: Record) -> list[Detection]:
        boxes = torch.cat([record["boxes"][:, :2], record["boxes"][:, 2:] - record["boxes"][:, :2]], 1)
        return list(map(Detection, record["labels"].tolist(), record["scores"].tolist(), boxes.tolist()))

    files = [file_digest(path) for path in (folder.model_file, folder.config_file)]
    stage = Stage("detections", 1, files, names, build_encoder(detector.cfg).identity)
    return PhotoStage(stage, list(map(file_digest, paths)), paths.__getitem__, compute).collect(
        lambda _, record: as_detections(record)
    )


def validate(data: Path, run: Path | None, output: Path) -> Validation:
    """Also writes each detector's COCO results to `output`."""
    instances = read_json(data / "instances_val.json")
    images = sorted(instances["images"], key=lambda image: image["file_name"])
    paths, image_ids = [data / "val" / image["file_name"] for image in images], [image["id"] for image in images]
    names = [entry.name for entry in read_classes(data / "classes.txt")]
    ids = {category["name"]: category["id"] for category in instances["categories"]}
    found = {"Ours": our_detections(run, paths, names)} if run else {}
    found |= {peer.title: peer().detect(paths, names) for peer in (OwlVit, Detr)}
    classes, detectors = [name for name in names if name != LEFT_OUT], {}
    for title, photos in found.items():
        results = [
            {"image_id": key, "category_id": ids[names[label]], "score": score, "bbox": bbox}
            for key, own in zip(image_ids, photos, strict=True)
            for label, score, bbox in own
        ]
        write_json(output / f"detections_{title.lower()}.json", results)
        detectors[title] = Matching(instances, results, image_ids, [ids[name] for name in classes])
    boxed = {(box["image_id"], box["category_id"]) for box in instances["annotations"]}
    truth = [[(key, ids[name]) in boxed for name in classes] for key in image_ids]
    return Validation(classes, detectors, np.array(truth, float))


def write_captions(data: Path, output: Path) -> dict[str, list[Path]]:
    """The training and validation captions of each setting. captions_one.json is only for training a detector."""
    clean = [data / "captions_train.json", data / "captions_val.json"]
    wild = [output / "captions_wild.json", output / "captions_wild_val.json"]
    write_json(output / "captions_one.json", one_caption_each(read_json(clean[0])))
    for source, target in zip(clean, wild, strict=True):
        write_json(target, one_caption_each(read_json(source), SWAPPED))
    return {CLEAN: clean, WILD: wild}


def estimate(data: Path, captions: list[Path], classes: list[str], pseudo_boxes: Path | None) -> Weights:
    register_caption_dataset("corpus", data / "train", captions[0], classes)
    queries = [Query(photo.path, photo.captions) for photo in read_collection(data / "val", captions[1]).photos]
    filters, soft = {}, {}
    for descriptor, settings in DESCRIPTORS.items():
        corpus = Corpus.read(load_config("default", [*settings, "DATASETS.TRAIN", ("corpus",)]))
        regions = given_regions(data / "instances_train.json", data / "train", corpus.photos)
        priors = {title: corpus.fit(Method(name), regions) for title, name in METHODS.items()}
        if pseudo_boxes:
            pseudo = given_regions(pseudo_boxes, data / "train", corpus.photos)
            priors[PSEUDO] = corpus.fit(Method(METHODS[REGIONS]), pseudo)
        photos, default = priors[SINGLE].evidence(queries), priors[SINGLE].estimator
        for title, prior in priors.items():
            filters[descriptor, title] = [prior.estimator.weights(photos, Rule("filter", n)) for n in NEIGHBOURS]
        filters[descriptor, BY_TEXT] = [above_mean(default.counts(photos, n)) for n in NEIGHBOURS]
        soft[descriptor, "yes"] = default.weights(photos)
        soft[descriptor, "no"] = default.weights(photos._replace(captioned=~photos.captioned))
    visibility = Visibility.measure(corpus.evidence.levels, regions)
    return Weights(visibility, default.weights(photos, Rule("mentioned")), filters, soft)


def above_mean(counts: np.ndarray) -> np.ndarray:
    """The threshold of the paper's text: the mean count of the classes that the neighbours mention."""
    return (counts * (counts > 0).sum(1, keepdims=True) >= counts.sum(1, keepdims=True)) * (counts > 0) * 1.0


def table(title: str, head: Row, rows: Iterable[Row]) -> str:
    cells = ([f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows)
    lines = (f"| {' | '.join(row)} |" for row in [list(map(str, head)), ["---"] * len(head), *cells])
    return "\n".join([f"### {title}", "", *lines])


def visibility_table(classes: list[str], weights: dict[str, Weights]) -> str:
    """Three classes a line, after one for all of them."""
    totals = [Visibility(*(np.append(part.sum(), part) for part in own.visibility)) for own in weights.values()]
    rows = list(zip(["**all**", *classes], totals[0].instances, *(own.rates() for own in totals), strict=True))
    rows += [("",) * len(rows[0])] * (-len(rows) % 3)
    lines = [[cell for row in rows[start : start + 3] for cell in row] for start in range(0, len(rows), 3)]
    title = "Table 1: boxes and p(visible given mentioned), on the training photos"
    return table(title, ["Class", "Boxes", "Clean", "Wild"] * 3, lines)


def default_table(validation: Validation, weights: dict[str, Weights]) -> str:
    def rows() -> Iterator[Row]:
        for title, detector in validation.detectors.items():
            plain, ceiling = detector.ap50(), detector.ap50(validation.truth)
            for setting, own in weights.items():
                for (descriptor, read), soft in own.soft.items():
                    gain, (low, high) = detector.ap50(soft) - plain, detector.gain_interval(soft)
                    share = f"{gain / (ceiling - plain):.0%}" if ceiling > plain else "-"
                    change = f"{gain:+.1f} ({low:+.1f} to {high:+.1f})"
                    yield title, setting, descriptor, read, plain + gain, change, share

    head = ["Detector", "Captions", "Descriptor", "Test captions", "AP50", "Gain (95%)", "Of the ceiling's gain"]
    return table("Soft rescoring, with paired bootstrap intervals", head, rows())


def paper_tables(validation: Validation, weights: Weights) -> Iterator[str]:
    detectors = validation.detectors
    scores = {
        (title, *key): list(map(detector.ap50, filters))
        for title, detector in detectors.items()
        for key, filters in weights.filters.items()
    }

    def by_neighbours(title: str, *methods: str) -> str:
        rows = [(*key, *values) for key, values in scores.items() if key[2] in methods]
        return table(title, ["Detector", "Descriptor", "Method", *(f"N = {n}" for n in NEIGHBOURS)], rows)

    def given(own: np.ndarray | None) -> list[float]:
        return [detector.ap50(own) for detector in detectors.values()]

    def best(*methods: str) -> list[float]:
        return [max(max(scores[title, d, m]) for d in DESCRIPTORS for m in methods) for title in detectors]

    yield by_neighbours("Table 2: the hard filter, without test captions", SINGLE, TWO, CLASSES, BY_TEXT)
    yield by_neighbours("Table 3: the third view", CLASSES, REGIONS, PSEUDO)
    rows = [
        ("All classes", *given(None)),
        ("Mentioned classes", *given(weights.mentioned)),
        (SINGLE, *best(SINGLE)),
        (TWO, *best(TWO)),
        ("3-view CCA", *best(CLASSES, REGIONS)),
        ("True classes (the ceiling)", *given(validation.truth)),
    ]
    yield table("Table 4: each method at its best N and descriptor", ["Classes kept", *detectors], rows)


def reproduce(data: Path, run: Path | None, output: Path) -> str:
    captions = write_captions(data, output)
    validation = validate(data, run, output)
    # The run's pseudo boxes come from clean captions, so the wild setting must not see them.
    pseudo_boxes = {CLEAN: RunFolder(run).pseudo_boxes_file} if run else {}
    weights = {name: estimate(data, own, validation.classes, pseudo_boxes.get(name)) for name, own in captions.items()}
    parts = [NOTE, "## The default prior", default_table(validation, weights)]
    parts += ["## The corpus", visibility_table(validation.classes, weights)]
    for setting, own in weights.items():
        parts += [f"## {setting}", *paper_tables(validation, own)]
    return "\n\n".join(parts) + "\n"


def cost(photo: Path, rows: int = 100_000) -> str:
    """Fits on random rows as wide as the default encoder's and the text features, with sparse random mentions.

    Applying starts from the photo's file and caption, with its features in the store, and ends with 100 new scores.
    """

    def seconds(work: Callable[[], Any]) -> float:
        work()
        return float(np.median(timeit.repeat(work, timer=time.process_time, repeat=9, number=1)))

    cfg, rng = load_config(), np.random.default_rng(0)
    encoder, classes = build_encoder(cfg), class_synonyms(MetadataCatalog.get("coco_2017_val").thing_classes)
    encoding = seconds(lambda: encoder(encoder_input(encoder, photo)[0][None]))
    features, words = (rng.standard_normal((rows, width), np.float32) for width in (encoder.widths[0], DIMENSIONS))
    levels = MENTIONED * (rng.random((rows, len(classes)), np.float32) < 0.02).astype(np.uint8)
    photos = Evidence(features, np.arange(rows), levels, np.ones(rows, bool))
    lines: list[Row] = []
    for title, views in {SINGLE: [], "3-view CCA": [words, levels.astype(np.float32)]}.items():
        start = time.process_time()
        prior = Prior(classes, cfg, Estimator.fit(photos, views))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        lines.append((f"Fit, {title}", f"{time.process_time() - start:.0f} s", f"process peak of {peak / 1e9:.2f} GB"))

    def apply_to(count: int) -> None:
        captions = (f"A {one} lies next to a small {other}." for one, other in rng.choice(list(classes), (count, 2)))
        for weights in prior.weights([Query(photo, [caption]) for caption in captions]):
            apply_weights(rng.random(100), np.resize(weights, 100))

    lines.append(("Encode a photo", f"{1000 * encoding:.0f} ms", ""))
    for title, count in {"alone": 1, "among 200": 200}.items():
        own = seconds(partial(apply_to, count)) / count
        lines.append((f"Apply to a photo, {title}", f"{1000 * own:.1f} ms", f"{own / encoding:.1%} of encoding"))
    return table(f"Cost on {rows:,} synthetic rows", ["Step", "CPU time", ""], lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--data", type=Path, metavar="DIR", help="train/, val/, their COCO files and classes.txt")
    task.add_argument("--cost", type=Path, metavar="PHOTO", help="measure memory and time against encoding this photo")
    parser.add_argument("--run", type=Path, help="our detector, trained on the same clean captions")
    parser.add_argument("--output", type=Path, default=Path("prior-tables"), metavar="DIR", help="for tables.md")
    parser.add_argument("--captions-only", action="store_true", help="only write the simulated captions, to train on")
    args = parser.parse_args()
    with faults_explained():
        if args.cost:
            print(cost(args.cost), end="")
            return
        if args.captions_only:
            write_captions(args.data, args.output)
            say(f"Wrote captions_one.json, captions_wild.json and captions_wild_val.json to {args.output}.")
            return
        if not args.run:
            say("Without --run, the tables hold only the peers.")
        tables = reproduce(args.data, args.run, args.output)
        write_text(args.output / "tables.md", tables)
        print(tables, end="")


if __name__ == "__main__":
    main()
