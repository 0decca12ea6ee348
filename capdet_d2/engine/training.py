"""A whole training, from captions to a finished run folder."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from capdet_d2.config import with_capdet_settings
from capdet_d2.engine.checkpoints import SafeCheckpointer
from capdet_d2.engine.class_list import write_class_list
from capdet_d2.engine.keys import settings_digest
from capdet_d2.engine.measuring import calibrate, describe_classes
from capdet_d2.engine.results import write_results
from capdet_d2.engine.rounds import with_own_boxes
from capdet_d2.engine.trainer import Trainer
from capdet_d2.errors import CapdetError
from capdet_d2.outputs.places import discard
from capdet_d2.pipeline.lessons import Prepared
from capdet_d2.pipeline.photos import gather_photos
from capdet_d2.progress import say
from capdet_d2.storage.corrections import read_corrections
from capdet_d2.storage.files import writing_to, written_in_place
from capdet_d2.storage.records import read_stored
from capdet_d2.storage.run_folder import RunFolder, RunInfo


def train(cfg: CfgNode, *, overwrite: bool = False, resume: bool = False) -> RunFolder:
    """Train into `cfg.OUTPUT_DIR`. The same photos and settings go on where they stopped, or find the run finished.

    A folder that holds another run is refused, unless `overwrite` replaces it or `resume` goes on from its checkpoint.
    """
    cfg = with_capdet_settings(cfg)
    run, photos = RunFolder(cfg.OUTPUT_DIR), gather_photos(cfg)
    key = settings_digest(cfg, photos.key)
    with writing_to(run.path), ExitStack() as held:
        earlier, is_done = None, False
        if comm.is_main_process():
            held.enter_context(run.lock())
            earlier = None if overwrite else _earlier(run, key, resume)
            is_done = earlier is not None and earlier.finished and earlier.key == key and _is_whole(run)
        earlier, is_done = comm.all_gather((earlier, is_done))[0]
        if is_done:
            say(f"{run.path} already holds this training, so nothing was computed.")
            return run
        if comm.is_main_process():
            _check_folder(run, cfg, is_resumed=earlier is not None)
            held.enter_context(logged(run))
        corrections = comm.all_gather(read_corrections(run.corrections_file) if comm.is_main_process() else {})[0]
        prepared = Trainer.prepare(cfg, photos, corrections=corrections)
        if earlier and earlier.classes and [entry.name for entry in earlier.classes] != list(prepared.classes):
            raise CapdetError(f"{run.path} was trained on other classes, so it cannot be resumed. Give another output.")
        if comm.is_main_process():
            _make_room(run, prepared.cfg, is_resumed=earlier is not None)
        trainer = train_last_round(run, key, prepared)
        model = trainer.checkpointer.model
        classes = calibrate(trainer.cfg, model, prepared)
        trainer.iter = trainer.max_iter - 1  # Detectron2 leaves it one further, and a resumed run would skip a step.
        trainer.checkpointer.save("model_final", iteration=trainer.iter)  # With what calibration added.
        prepared = with_own_boxes(prepared, trainer.cfg, model)
        counted = zip(classes, describe_classes(prepared), strict=True)
        classes = [replace(entry, pseudo_boxes=own.pseudo_boxes) for entry, own in counted]
        write_results(run, trainer.cfg, model, prepared, RunInfo(key, classes=classes))
    return run


def train_last_round(run: RunFolder, key: str, prepared: Prepared) -> Trainer:
    cfg = prepared.cfg
    with ExitStack() as held:
        if comm.is_main_process():
            run.write_info(RunInfo(key))
            write_class_list(run, prepared.classes)
            held.enter_context(written_in_place(run.metrics_file))
        comm.synchronize()
        seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + comm.get_rank())
        with prepared.timings.measure("detector"), _recorded_trainer(run, cfg, prepared) as trainer:
            trainer.resume_or_load(resume=True)
            trainer.train()
    return trainer


def _earlier(run: RunFolder, key: str, resume: bool) -> RunInfo | None:
    """What the folder holds to go on from."""
    advice = "Give another output folder, or replace it with --overwrite."
    if not run.info_file.exists() or run.info_file not in run.manifest():
        if results := run.results():
            raise CapdetError(f"{run.path} already holds {results[0].name}, which training would replace. {advice}")
        return None
    info = run.info()
    if info.key != key and not resume:
        raise CapdetError(f"{run.path} holds a run on other photos, captions or settings. {advice}")
    return info


def _is_whole(run: RunFolder) -> bool:
    """Whether no result is missing. Damaged weights are refused."""
    if not all(path.exists() for path in (run.config_file, run.model_file, run.maps_file, run.pseudo_boxes_file)):
        return False
    return bool(read_stored(run.model_file) and read_stored(run.maps_file))


def _check_folder(run: RunFolder, cfg: CfgNode, is_resumed: bool) -> None:
    run.manifest().check(run.in_the_way(), allow_edited=True)
    if is_resumed:
        run.manifest().check(run.checkpoints())
    elif Path(cfg.MODEL.WEIGHTS).resolve() in [path.resolve() for path in run.results()]:
        raise CapdetError(f"MODEL.WEIGHTS is part of the run in {run.path}. Give another output folder.")


def _make_room(run: RunFolder, cfg: CfgNode, is_resumed: bool) -> None:
    """An earlier run is replaced only once the new one's inputs, model and weights have proved usable."""
    manifest, results = run.manifest(), run.results()
    if results and not is_resumed:
        SafeCheckpointer(Trainer.build_model(cfg)).resume_or_load(cfg.MODEL.WEIGHTS, resume=False)
    discard(manifest, manifest.edited(results) if is_resumed else results)


@contextmanager
def _recorded_trainer(run: RunFolder, cfg: CfgNode, prepared: Prepared) -> Iterator[Trainer]:
    """Records the file that TensorBoard names after the process. Detectron2 opens it at once or later, by version."""
    pattern = f"events.out.tfevents.*.{os.getpid()}.*"
    before = set(run.path.glob(pattern))

    def record(is_growing: bool) -> None:
        if comm.is_main_process():
            for path in set(run.path.glob(pattern)) - before:
                run.manifest().adopt(path, is_growing=is_growing)

    try:
        trainer = Trainer(cfg, prepared)
        record(is_growing=True)
        yield trainer
    finally:
        record(is_growing=False)


@contextmanager
def logged(run: RunFolder) -> Iterator[None]:
    manifest = run.manifest()
    discard(manifest, manifest.edited([run.log_file]))
    with manifest.writing(run.log_file):
        handler = logging.FileHandler(run.log_file, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
        loggers = [logging.getLogger(name) for name in ("capdet_d2", "detectron2", "fvcore")]
        for logger in loggers:
            logger.addHandler(handler)
            logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeHandler(handler)
            handler.close()
