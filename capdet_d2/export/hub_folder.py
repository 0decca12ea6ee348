"""A run packed for sharing: a Hugging Face model folder with a card, and without photos, captions or paths."""

import json
import shutil
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import jinja2
from detectron2.config import CfgNode

from capdet_d2 import __version__
from capdet_d2.config_files import dump_config
from capdet_d2.errors import CapdetError
from capdet_d2.evaluation.scoring import saved_evaluation
from capdet_d2.export.onnx_model import TRACEABLE, write_onnx
from capdet_d2.inference.detector import PACKED_ENCODER, Detector
from capdet_d2.inference.onnx_detector import ONNX_FILE
from capdet_d2.outputs.places import check_replaceable, discard
from capdet_d2.progress import say
from capdet_d2.storage.files import writing_to
from capdet_d2.storage.ownership import DRAFT, Manifest
from capdet_d2.storage.run_folder import FORMAT, RunFolder, RunInfo

CARD = "README.md"
_ENCODER_FILES = ("config.json", "preprocessor_config.json", "*.safetensors", "*.safetensors.index.json")


def export_hub_folder(run: RunFolder, output: Path, *, overwrite: bool = False) -> Path:
    """The folder is a run that `Detector.load` takes, and it also holds the ONNX file."""
    manifest, packed = Manifest(output), RunFolder(output)
    if packed.info_file.exists() and output / CARD not in manifest:
        raise CapdetError(f"{output} holds a run. Give another --output.")
    old = [output / CARD, output / ONNX_FILE, packed.config_file, packed.model_file, packed.maps_file, packed.info_file]
    old += sorted(output.glob(f"{PACKED_ENCODER}/*"))
    check_replaceable(manifest, old, overwrite)
    detector = Detector.load(run.path, TRACEABLE)
    output.mkdir(parents=True, exist_ok=True)
    with writing_to(output), tempfile.TemporaryDirectory(prefix=f"{DRAFT}export-", dir=output) as partial:
        draft = RunFolder(partial)
        _fill(draft, run, detector)
        new = sorted(
            (path for path in draft.path.rglob("*") if path.is_file()), key=lambda path: path == draft.info_file
        )
        discard(manifest, old)
        for path in new:
            manifest.put(path, output / path.relative_to(draft.path))
    return output


def _fill(draft: RunFolder, run: RunFolder, detector: Detector) -> None:
    cfg, encoder = _without_paths(run.config()), Path(detector.cfg.CAPDET.ENCODER.NAME)
    if encoder.is_dir():
        cfg.CAPDET.ENCODER.NAME, cfg.CAPDET.ENCODER.REVISION = PACKED_ENCODER, ""
        if not any(encoder.glob("*.safetensors")):
            raise CapdetError(f"The encoder in {encoder} has no .safetensors file, and no other kind is packed.")
        (draft.path / PACKED_ENCODER).mkdir()
        for path in (path for pattern in _ENCODER_FILES for path in encoder.glob(pattern)):
            shutil.copyfile(path, draft.path / PACKED_ENCODER / path.name)
    shutil.copyfile(run.model_file, draft.model_file)
    shutil.copyfile(run.maps_file, draft.maps_file)
    draft.config_file.write_text(dump_config(cfg), encoding="utf-8")
    info = _without_names(detector.info)
    draft.info_file.write_text(json.dumps({"format": info.format} | asdict(info)))
    try:
        write_onnx(detector, draft.path / ONNX_FILE, masks=None)
    except CapdetError as error:
        (draft.path / ONNX_FILE).unlink(missing_ok=True)
        say(f"The folder gets no {ONNX_FILE}. {error}")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.filters["text"] = _as_text
    card = templates.get_template("card.md").render(
        info=info,
        version=__version__,
        encoder=None if encoder.is_dir() else cfg.CAPDET.ENCODER.NAME,
        has_masks=cfg.MODEL.MASK_ON,
        has_onnx=(draft.path / ONNX_FILE).exists(),
        evaluation=saved_evaluation(run),
    )
    (draft.path / CARD).write_text(card + "\n", encoding="utf-8", errors="replace")


def _without_paths(cfg: CfgNode) -> CfgNode:
    cfg.OUTPUT_DIR = cfg.MODEL.WEIGHTS = cfg.CAPDET.MAPS.WEIGHTS = ""
    cfg.CAPDET.DATASETS, cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = [], (), ()
    cfg.DATASETS.PROPOSAL_FILES_TRAIN = cfg.DATASETS.PROPOSAL_FILES_TEST = ()
    boxes = cfg.CAPDET.BOXES
    boxes.PROPOSAL_FILE = boxes.EDGE_MODEL = ""
    boxes.SEGMENTER.NAME = boxes.SEGMENTER.REVISION = cfg.CAPDET.TRIPLET.WORD_VECTORS = ""  # Only training reads them.
    return cfg


def _without_names(info: RunInfo) -> RunInfo:
    """Without the skipped photos' names and the captions' own words for each class. Its config is now upgraded."""
    return replace(info, classes=[replace(entry, words={}) for entry in info.classes], skipped=[], format=FORMAT)


def _as_text(name: str) -> str:
    """With no character that Markdown or HTML would read."""
    return "".join(c if c.isalnum() or c == " " else f"&#{ord(c)};" for c in " ".join(name.split()))
