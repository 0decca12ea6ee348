"""Tables 1-4, and the default prior's gain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capdet_d2 import register_caption_dataset
from capdet_d2.config_files import load_config
from capdet_d2.priors.corpus import Corpus
from capdet_d2.priors.prior import Query
from capdet_d2.priors.regions import given_regions
from capdet_d2.priors.settings import Method, Rule
from capdet_d2.priors.statistics import Visibility
from capdet_d2.readers import read_collection, read_json
from capdet_d2.storage.files import write_json
from capdet_d2.storage.run_folder import RunFolder

from harness.captions import one_caption_each
from harness.datasets import Dataset
from harness.layout import table
from harness.peers import Detr, OwlVit
from harness.scoring import evaluate_run, peer_results
from priors.resampling import Matching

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


def validate(dataset: Dataset, run: Path | None, output: Path) -> Validation:
    """Also writes each detector's COCO results to `output`."""
    val = dataset.truth()
    found = {"Ours": evaluate_run(RunFolder(run), val)[1]} if run else {}
    found |= {peer.title: peer_results(peer(), val) for peer in (OwlVit, Detr)}
    classes, detectors = [name for name in dataset.class_names if name != LEFT_OUT], {}
    image_ids, class_ids = [image["id"] for image in val.instances["images"]], [val.class_ids[name] for name in classes]
    for title, results in found.items():
        write_json(output / f"detections_{title.lower()}.json", results)
        detectors[title] = Matching(val.instances, results, image_ids, class_ids)
    boxed = {(box["image_id"], box["category_id"]) for box in val.instances["annotations"]}
    truth = [[(image_id, class_id) in boxed for class_id in class_ids] for image_id in image_ids]
    return Validation(classes, detectors, np.array(truth, float))


def write_captions(dataset: Dataset, output: Path) -> dict[str, list[Path]]:
    """The training and validation captions of each setting. captions_one.json is only for training a detector."""
    clean = [dataset.captions_file(), dataset.captions_file("val")]
    wild = [output / "captions_wild.json", output / "captions_wild_val.json"]
    write_json(output / "captions_one.json", one_caption_each(read_json(clean[0])))
    for source, target in zip(clean, wild, strict=True):
        write_json(target, one_caption_each(read_json(source), SWAPPED))
    return {CLEAN: clean, WILD: wild}


def estimate(dataset: Dataset, captions: list[Path], classes: list[str], pseudo_boxes: Path | None) -> Weights:
    register_caption_dataset("corpus", dataset.images(), captions[0], classes)
    val = read_collection(dataset.images("val"), captions[1])
    queries = [Query(photo.path, photo.captions) for photo in val.photos]
    filters, soft = {}, {}
    for descriptor, settings in DESCRIPTORS.items():
        corpus = Corpus.read(load_config("default", [*settings, "DATASETS.TRAIN", ("corpus",)]))
        regions = given_regions(dataset.boxes_file(), dataset.images(), corpus.photos)
        priors = {title: corpus.fit(Method(name), regions) for title, name in METHODS.items()}
        if pseudo_boxes:
            pseudo = given_regions(pseudo_boxes, dataset.images(), corpus.photos)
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


def titled(title: str, head: Row, rows: Iterable[Row]) -> str:
    return f"### {title}\n\n{table(head, rows)}"


def visibility_table(classes: list[str], weights: dict[str, Weights]) -> str:
    """Three classes a line, after one for all of them."""
    totals = [Visibility(*(np.append(part.sum(), part) for part in own.visibility)) for own in weights.values()]
    rows = list(zip(["**all**", *classes], totals[0].instances, *(own.rates() for own in totals), strict=True))
    rows += [("",) * len(rows[0])] * (-len(rows) % 3)
    lines = [[cell for row in rows[start : start + 3] for cell in row] for start in range(0, len(rows), 3)]
    title = "Table 1: boxes and p(visible given mentioned), on the training photos"
    return titled(title, ["Class", "Boxes", "Clean", "Wild"] * 3, lines)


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
    return titled("Soft rescoring, with paired bootstrap intervals", head, rows())


def paper_tables(validation: Validation, weights: Weights) -> Iterator[str]:
    detectors = validation.detectors
    scores = {
        (title, *key): list(map(detector.ap50, filters))
        for title, detector in detectors.items()
        for key, filters in weights.filters.items()
    }

    def by_neighbours(title: str, *methods: str) -> str:
        rows = [(*key, *values) for key, values in scores.items() if key[2] in methods]
        return titled(title, ["Detector", "Descriptor", "Method", *(f"N = {n}" for n in NEIGHBOURS)], rows)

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
    yield titled("Table 4: each method at its best N and descriptor", ["Classes kept", *detectors], rows)


def reproduce(dataset: Dataset, run: Path | None, output: Path) -> str:
    captions = write_captions(dataset, output)
    validation = validate(dataset, run, output)
    # The run's pseudo boxes come from clean captions, so the wild setting must not see them.
    pseudo_boxes = {CLEAN: RunFolder(run).pseudo_boxes_file} if run else {}
    weights = {
        name: estimate(dataset, own, validation.classes, pseudo_boxes.get(name)) for name, own in captions.items()
    }
    parts = [NOTE, "## The default prior", default_table(validation, weights)]
    parts += ["## The corpus", visibility_table(validation.classes, weights)]
    for setting, own in weights.items():
        parts += [f"## {setting}", *paper_tables(validation, own)]
    return "\n\n".join(parts) + "\n"
