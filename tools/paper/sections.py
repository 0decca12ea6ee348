"""One function for each part of the report. Each yields Markdown paragraphs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import mean
from typing import Any

from capdet_d2.maps import MapModel, TripletMaps
from capdet_d2.storage.records import read_stored
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.text import frequency_floor, tokenize

from harness.box_metrics import voc07_ap50
from harness.layout import plot, table
from harness.scoring import evaluate_run
from paper import vocabulary
from paper.box_quality import TOP_K, Curve, box_quality
from paper.experiment import CRITERIA, EQUATION_9, WIDE_MARGIN, Experiment

MEASURES = {"ap": "mAP", "precision": "precision", "recall": "recall"}
FUTURE_BOXES: dict[str, list[Any]] = {
    "one resolution, EdgeBoxes on the photo": [],
    "maps at 0.7, 1 and 1.4 times the resolution": ["CAPDET.MAPS.SCALES", [0.7, 1.0, 1.4]],
    "EdgeBoxes on the maps": ["CAPDET.BOXES.MAP_EDGE_WEIGHT", 1.0],
    "EdgeBoxes on the photo and the maps, fused": ["CAPDET.BOXES.MAP_EDGE_WEIGHT", 0.5],
}
JOINT = ["CAPDET.TRIPLET.JOINT_WEIGHT", 1.0]


def box_figures(experiment: Experiment) -> Iterator[str]:
    panels = []
    for dataset, figure in (("coco", 6), ("voc", 10)):
        run = experiment.run(dataset)
        curves = box_quality(experiment, dataset, run, CRITERIA)
        yield f"## Fig. {figure}: pseudo boxes on {dataset.upper()}"
        yield _curve_table(curves)
        panels.append(
            {
                f"{dataset.upper()}: {title}": {name: [at[key] for at in curve] for name, curve in curves.items()}
                for key, title in MEASURES.items()
            }
        )
    yield plot(experiment.output / "paper-boxes.png", TOP_K, "boxes", panels)


def words(experiment: Experiment) -> Iterator[str]:
    model = MapModel.from_record(read_stored(experiment.run("coco").maps_file))
    assert isinstance(model, TripletMaps)
    photos = experiment.training_photos("coco")
    mentions = Counter(token for photo in photos for caption in photo.captions for token in tokenize(caption))
    floor = frequency_floor(len(photos))
    curves = vocabulary.recall_curves(model, mentions, floor)
    yield "## Fig. 7: recall of COCO's classes"
    yield table(["ranking", *(f"top {k}" for k in vocabulary.TOP_K)], [[name, *row] for name, row in curves.items()])
    yield plot(experiment.output / "paper-words.png", vocabulary.TOP_K, "words", [{"recall": curves}])
    yield "## Table 3: words beyond COCO's classes"
    header = ["word", "mentions", "score", "nearest class", "cosine"]
    yield table(header, vocabulary.novel_words(model, mentions, floor), decimals=2)


def coco_detector(experiment: Experiment) -> Iterator[str]:
    run = experiment.run("coco")
    coco = evaluate_run(run, experiment.datasets["coco"].truth())[0].scores
    columns = {"ap": "AP", "ap50": "AP50", "ar1": "AR@1", "ar10": "AR@10", "ar100": "AR@100"}
    yield "## Table 1: detection on COCO"
    yield table(list(columns.values()), [[getattr(coco, key) for key in columns]])
    yield table(["best classes", "AP50"], Counter(coco.ap50_by_class).most_common(10))
    truth = experiment.datasets["voc"].truth()
    evaluation, found = evaluate_run(run, truth)
    yield "## Table 4: the COCO detector on VOC"
    yield _class_table({"11-point AP": voc07_ap50(truth.instances, found), "AP50": evaluation.scores.ap50_by_class})


def voc_detectors(experiment: Experiment) -> Iterator[str]:
    # The paper trains no detector on EdgeBoxes' own order.
    runs = {name: experiment.run("voc", name, changes) for name, changes in CRITERIA.items() if name != "EdgeBoxes"}
    yield "## Table 2: 11-point AP on VOC, by criterion"
    yield _class_table({name: _voc07(experiment, run) for name, run in runs.items()})


def future_work(experiment: Experiment) -> Iterator[str]:
    run = experiment.run("voc")
    yield "## Future work, on VOC"
    criteria = {name: CRITERIA[name] for name in (EQUATION_9, WIDE_MARGIN)}
    curves = {name: box_quality(experiment, "voc", run, criteria, changes) for name, changes in FUTURE_BOXES.items()}
    for criterion in criteria:
        yield f"Ranked by {criterion}:"
        yield _curve_table({name: own[criterion] for name, own in curves.items()})
    runs = {"maps, then detector": run, "map loss trained jointly": experiment.run("voc", "joint", JOINT)}
    yield table(["training", "mAP"], [[name, mean(_voc07(experiment, own).values())] for name, own in runs.items()])


def _curve_table(curves: Mapping[str, Curve]) -> str:
    rows = [
        [name, *(" / ".join(f"{at[key]:.1f}" for key in MEASURES) for at in curve)] for name, curve in curves.items()
    ]
    return table([" / ".join(MEASURES.values()), *(f"top {k}" for k in TOP_K)], rows)


def _voc07(experiment: Experiment, run: RunFolder) -> dict[str, float]:
    truth = experiment.datasets["voc"].truth()
    return voc07_ap50(truth.instances, evaluate_run(run, truth)[1])


def _class_table(columns: Mapping[str, Mapping[str, float]]) -> str:
    rows = [[name, *(column[name] for column in columns.values())] for name in next(iter(columns.values()))]
    return table(["class", *columns], [*rows, ["**mean**", *(mean(column.values()) for column in columns.values())]])


SECTIONS = {
    "boxes": box_figures,
    "words": words,
    "coco-detector": coco_detector,
    "voc-detectors": voc_detectors,
    "future-work": future_work,
}
