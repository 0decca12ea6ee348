"""Teaches a finished run its corrections, new photos and new classes, starting from what it has learned."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import build_model

from capdet_d2.engine.class_list import write_class_list
from capdet_d2.engine.measuring import calibrate
from capdet_d2.engine.results import write_results
from capdet_d2.engine.rounds import after_early_rounds, has_rounds
from capdet_d2.engine.run_inputs import Additions as Additions
from capdet_d2.engine.run_inputs import RunInputs
from capdet_d2.engine.thresholds import checked_matches
from capdet_d2.engine.trainer import EarlyTrainer
from capdet_d2.engine.training import logged, train_last_round
from capdet_d2.inference.detector import Detector
from capdet_d2.outputs.changes import changes_between, describe_changes
from capdet_d2.outputs.training_boxes import told_digest
from capdet_d2.pipeline.earlier import Earlier
from capdet_d2.pipeline.knowledge import Knowledge
from capdet_d2.pipeline.lessons import Prepared
from capdet_d2.pipeline.prepare import prepare
from capdet_d2.progress import progress_as_json, say
from capdet_d2.report import REPORT, write_report
from capdet_d2.storage.corrections import editing_corrections, merge_corrections, read_corrections
from capdet_d2.storage.files import write_json, writing_to
from capdet_d2.storage.records import read_stored, write_record
from capdet_d2.storage.run_folder import ClassInfo, RunFolder, RunInfo
from capdet_d2.storage.swapping import bring_back_earlier, check_room, install_next, next_run

FEWEST_STEPS, STEPS_A_CORRECTION, STEPS_A_NEW_PHOTO, STEPS_A_NEW_CLASS = 40, 3, 1, 100
MOST_IN_A_PHOTO = 6  # Further corrections of one photo bring little that is new.
VIEWS_A_STEP, NEW_VIEWS_A_STEP = 3, 1


def update_and_report(path: Path, added: Additions, *, as_json: bool = False) -> None:
    run = RunFolder(path)
    with progress_as_json(as_json):
        if (changes := update(run, added)) is not None:
            write_report(run)
    if as_json:
        print(json.dumps({"changes": changes or []}))
    elif changes is not None:
        print(describe_changes(changes))
        print(f"The report is in {run.path / REPORT}. `capdet update --undo` brings back the earlier model.")


def undo_and_report(path: Path) -> None:
    run = RunFolder(path)
    run.info()
    with writing_to(run.path), run.lock():
        check_room(run)
        bring_back_earlier(run)
        write_class_list(run, {entry.name: entry.synonyms for entry in run.info().classes})
    print(f"{run.path} holds the earlier model again, and still has your corrections. Another --undo takes that back.")


def update(run: RunFolder, added: Additions) -> list[dict[str, Any]] | None:
    """What changed for each class, or None if there was nothing to learn."""
    run.info()
    with writing_to(run.path), run.lock():
        install_next(run)
        check_room(run)
        before, cfg, inputs = run.finished_info(), run.training_config(), RunInputs(run, added)
        if inputs.imported:
            with editing_corrections(run.corrections_file) as corrections:
                merge_corrections(corrections, inputs.imported)
        corrections, earlier = read_corrections(run.corrections_file), inputs.earlier
        with logged(run):
            photos = inputs.photos(cfg, corrections)
            prepared = prepare(cfg, photos, corrections=corrections, earlier=earlier, for_rounds=has_rounds(cfg))
            steps = _steps(prepared, earlier, len(inputs.fresh))
            if not steps and not inputs.recorded.has_moved and prepared.classes == inputs.classes:
                say(f"{run.path} already knows all of this, so nothing was computed.")
                return None
            new = next_run(run)
            after = _learn(new, prepared, before, max(steps, FEWEST_STEPS))
        write_json(new.changes_file, changes := changes_between(_measured_again(run, prepared), after))
        install_next(run)
        write_class_list(run, prepared.classes)
    return changes


def _steps(prepared: Prepared, earlier: Earlier, fresh: int) -> int:
    """They follow how much is new. 0 if nothing is."""
    corrections = 0
    for index, entry in enumerate(prepared.photos.entries):
        own = prepared.knowledge.get(index, Knowledge())
        real, rejected = ([(box["category_id"], box["bbox"]) for box in boxes] for boxes in (own.real, own.rejected))
        if told_digest(real, rejected, own.checked) != earlier.told.get(entry.digest, ""):
            corrections += min(max(len(real), len(rejected), 1) + bool(own.checked), MOST_IN_A_PHOTO)
    steps = STEPS_A_CORRECTION * corrections + STEPS_A_NEW_PHOTO * fresh
    steps += STEPS_A_NEW_CLASS * (len(prepared.classes) - earlier.classes)
    return steps and FEWEST_STEPS + steps


def _learn(new: RunFolder, prepared: Prepared, before: RunInfo, steps: int) -> list[ClassInfo]:
    """Trains into `new`, which keeps the settings of a whole training."""
    settings, cfg = prepared.cfg, prepared.cfg.clone()
    cfg.OUTPUT_DIR = str(new.path)
    whole_training = round(settings.SOLVER.MAX_ITER * max(len(prepared.dicts) / before.photos, 1))
    cfg.SOLVER.MAX_ITER = min(steps, whole_training)
    cfg.CAPDET.VIEWS.MOST = min(cfg.CAPDET.VIEWS.MOST, VIEWS_A_STEP * cfg.SOLVER.MAX_ITER)
    cfg.CAPDET.VIEWS.FEWEST = min(cfg.CAPDET.VIEWS.FEWEST, NEW_VIEWS_A_STEP * cfg.SOLVER.MAX_ITER)
    if len(prepared.classes) > len(before.classes):
        cfg.MODEL.WEIGHTS = str(_with_room_for_classes(cfg, new.path / "start.safetensors"))
    overruled, prepared = prepared.overruled, after_early_rounds(replace(prepared, cfg=cfg), EarlyTrainer.weights)
    model = train_last_round(new, before.key, prepared).checkpointer.model
    classes = calibrate(prepared.cfg, model, prepared, in_mirror=False)
    # The mirror needs boxes that no detector made, so the earlier signs stand unless corrections proved them wrong.
    for label, own in enumerate(before.classes):
        if label not in overruled:
            classes[label] = replace(classes[label], agreement=own.agreement, confidence=own.confidence)
    write_results(new, settings, model, prepared, RunInfo(before.key, classes=classes))
    return classes


def _measured_again(run: RunFolder, prepared: Prepared) -> list[ClassInfo]:
    """The earlier model's classes, on the photos that measure the new one."""
    classes = run.info().classes
    photos = [
        prepared.dicts[index] for index, own in prepared.knowledge.items() if own.checked and prepared.held_out[index]
    ]
    if not photos:
        return classes
    detector = Detector.load(run.path, ["MODEL.DEVICE", prepared.cfg.MODEL.DEVICE])
    found = detector.predict([photo["file_name"] for photo in photos], masks=False)
    shown = (matches.at(0) for matches in checked_matches(found, photos, len(prepared.classes)))
    return [
        replace(entry, checked_boxes=own.true, box_precision=own.precision, box_recall=own.recall)
        for entry, own in zip(classes, shown, strict=False)
    ]


def _with_room_for_classes(cfg: CfgNode, path: Path) -> Path:
    """Writes the earlier weights into a new model's, which has more rows for classes."""
    weights = build_model(cfg).state_dict()
    for name, earlier in read_stored(Path(cfg.MODEL.WEIGHTS)).items():
        weights[name][tuple(map(slice, earlier.shape))] = earlier
    write_record(path, weights)
    return path
