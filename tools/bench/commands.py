"""Times each command and the Python API, on a small and a large input."""

from pathlib import Path
from statistics import median
from typing import Any

from capdet_d2 import Detector
from capdet_d2.storage.files import write_json
from capdet_d2.storage.run_folder import RunFolder

from bench.timing import capdet, python, seconds_of
from harness.datasets import Dataset, Truth

SMALL = 40
API_PHOTOS = 150
STARTS = 5


def prediction(run: RunFolder, val: Truth, work: Path, owl_seconds: float) -> dict[str, Any]:
    """The command's rate counts its whole process: start-up, decoding and pictures."""
    detector = Detector.load(run.path)
    is_batched = detector.model.device.type != "cpu"
    paths = val.paths if is_batched else val.paths[:API_PHOTOS]
    detector.predict(paths if is_batched else paths[0])  # A GPU chooses its kernels anew for each shape.
    one = seconds_of(lambda: detector.predict(paths[-1]))
    api = seconds_of(lambda: detector.predict(paths)) / len(paths)
    folder = capdet("predict", run.path, val.images, "--output", work / "large")
    # In turns, because the machine's speed drifts by more than their difference.
    starts = [
        (
            capdet("predict", run.path, paths[0], "--output", work / f"one-{number}").seconds,
            python("-c", "import torch, detectron2.modeling").seconds,
        )
        for number in range(STARTS)
    ]
    single, imports = map(median, zip(*starts, strict=True))
    return {
        "owl_vit_seconds_a_photo": owl_seconds,
        "api": {"one_photo_seconds": one, "seconds_a_photo": api, "times_owl_vit": owl_seconds / api},
        "command": folder._asdict() | {"times_owl_vit": owl_seconds * len(val.paths) / folder.seconds},
        "one_photo_command": {"seconds": single, "seconds_beyond_imports": single - imports},
    }


def others(run: RunFolder, dataset: Dataset, work: Path, cache: Path, settings: list[str]) -> dict[str, Any]:
    """Seconds, with the photos' features in the cache. The small input is the first photos of the large one."""
    photos = dataset.photos()[:SMALL]
    write_json(work / "few.json", [{"file_name": photo.file_name, "captions": photo.captions} for photo in photos])
    few_run, classes = RunFolder(work / "few"), ["--classes", dataset.classes_file]
    figures: dict[str, Any] = {"help": capdet("--help").seconds}
    for size, captions, own in (("small", work / "few.json", few_run), ("large", dataset.captions_file(), run)):
        inputs = ["--images", dataset.images(), "--captions", captions]
        prior = work / f"{size}.prior"
        found = work / ("one-0" if size == "small" else "large") / "predictions.json"
        commands: dict[str, list[Any]] = {
            "check": ["check", *inputs],
            "train": ["train", *inputs, *classes, "--output", own.path, *settings],
            "vocabulary": ["vocabulary", *inputs, *settings],
            "report": ["report", own.path],
            **{
                f"export {kind}": ["export", own.path, "--format", kind, "--output", work / f"{size}-{kind}{suffix}"]
                for kind, suffix in (("coco", ""), ("yolo", ""), ("onnx", ".onnx"))
            },
            "prior fit": ["prior", "fit", *inputs, *classes, "--output", prior, *settings],
            "prior apply": [
                *("prior", "apply", prior, "--images", dataset.images("val")),
                *("--predictions", found, "--output", work / f"{size}-rescored.json"),
            ],
        }
        figures[size] = {name: capdet(*command, cache=cache).seconds for name, command in commands.items()}
    return figures
