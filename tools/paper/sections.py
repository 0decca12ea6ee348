"""One function for each part of the report. Each yields Markdown paragraphs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import mean
from typing import Any

from capdet_d2.maps import MapModel, TripletMaps
from capdet_d2.storage.records import read_stored
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.text import frequency_floor, tokenize
from paper import vocabulary
from paper.box_quality import TOP_K, Curve, box_quality
from paper.detection import detection_scores
from paper.experiment import CRITERIA, EQUATION_9, WIDE_MARGIN, Experiment
from paper.layout import plot, table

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
        run = experiment.run(dataset, EQUATION_9)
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
    model = MapModel.from_record(read_stored(experiment.run("coco", EQUATION_9).maps_file))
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


def detectors(experiment: Experiment) -> Iterator[str]:
    coco_run = experiment.run("coco", EQUATION_9)
    scores = detection_scores(experiment, "coco", coco_run)
    columns = {"ap": "AP", "ap50": "AP50", "ar1": "AR@1", "ar10": "AR@10", "ar100": "AR@100"}
    yield "## Table 1: detection on COCO"
    yield table(list(columns.values()), [[scores[key] for key in columns]])
    # The paper trains no detector on EdgeBoxes' own order.
    runs = {name: experiment.run("voc", name, changes) for name, changes in CRITERIA.items() if name != "EdgeBoxes"}
    yield "## Tables 2 and 4: detection on VOC, by criterion and by training set"
    yield _voc_table(experiment, runs | {f"{EQUATION_9}, trained on COCO": coco_run})


def future_work(experiment: Experiment) -> Iterator[str]:
    run = experiment.run("voc", EQUATION_9)
    yield "## Future work, on VOC"
    criteria = {name: CRITERIA[name] for name in (EQUATION_9, WIDE_MARGIN)}
    curves = {name: box_quality(experiment, "voc", run, criteria, changes) for name, changes in FUTURE_BOXES.items()}
    for criterion in criteria:
        yield f"Ranked by {criterion}:"
        yield _curve_table({name: own[criterion] for name, own in curves.items()})
    runs = {"maps, then detector": run, "map loss trained jointly": experiment.run("voc", "joint", JOINT)}
    scores = {name: detection_scores(experiment, "voc", own)["voc07"] for name, own in runs.items()}
    yield table(["training", "mAP"], [[name, mean(by_class.values())] for name, by_class in scores.items()])


def _curve_table(curves: Mapping[str, Curve]) -> str:
    rows = [
        [name, *(" / ".join(f"{at[key]:.1f}" for key in MEASURES) for at in curve)] for name, curve in curves.items()
    ]
    return table([" / ".join(MEASURES.values()), *(f"top {k}" for k in TOP_K)], rows)


def _voc_table(experiment: Experiment, runs: Mapping[str, RunFolder]) -> str:
    columns = [detection_scores(experiment, "voc", run)["voc07"] for run in runs.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return table(["11-point AP", *runs], [*rows, ["**mAP**", *(mean(column.values()) for column in columns)]])
