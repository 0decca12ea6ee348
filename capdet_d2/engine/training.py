"""A whole training, from captions to a finished run folder."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from capdet_d2.config import with_capdet_settings
from capdet_d2.config_files import dump_config
from capdet_d2.engine.results import write_results
from capdet_d2.engine.trainer import Trainer
from capdet_d2.errors import CapdetError
from capdet_d2.pipeline.photos import TrainingPhotos, gather_photos
from capdet_d2.pipeline.prepare import prepare
from capdet_d2.progress import say
from capdet_d2.storage.files import digest
from capdet_d2.storage.run_folder import RunFolder, RunInfo


def train(cfg: CfgNode, *, overwrite: bool = False, resume: bool = False) -> RunFolder:
    """Train into `cfg.OUTPUT_DIR`. The same photos and settings go on where they stopped, or find the run finished.

    A folder that holds another run is refused, unless `overwrite` replaces it or `resume` goes on from its checkpoint.
    """
    cfg = with_capdet_settings(cfg)
    run, photos = RunFolder(cfg.OUTPUT_DIR), gather_photos(cfg)
    key = _request_key(cfg, photos)
    with ExitStack() as held:
        if comm.is_main_process():
            held.enter_context(run.lock())
        earlier = comm.all_gather(None if overwrite or not comm.is_main_process() else _earlier(run, key, resume))[0]
        if earlier and earlier.finished and earlier.key == key:
            say(f"{run.path} already holds this training, so nothing was computed.")
            return run
        held.enter_context(_logged_to(run.path / "log.txt"))
        prepared = prepare(cfg, photos)
        if earlier and earlier.classes and [entry.name for entry in earlier.classes] != list(prepared.classes):
            raise CapdetError(f"{run.path} was trained on other classes, so it cannot be resumed. Give another output.")
        # An earlier run is replaced only now that the new one's inputs have proved usable.
        if comm.is_main_process():
            run.write_info(RunInfo(key))
            if earlier is None:
                run.clear()
        comm.synchronize()
        seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + comm.get_rank())
        with prepared.timings.measure("detector"):
            trainer = Trainer(cfg, prepared)
            trainer.resume_or_load(resume=True)
            trainer.train()
        write_results(run, key, trainer, prepared)
    return run


def _earlier(run: RunFolder, key: str, resume: bool) -> RunInfo | None:
    """What the folder holds to go on from."""
    results = run.results()
    if not run.info_file.exists() and not results:
        return None
    advice = "Give another output folder, or replace it with --overwrite."
    if not run.info_file.exists():
        raise CapdetError(f"{run.path} already holds {results[0].name}, which training would replace. {advice}")
    info = run.info()
    if info.key != key and not resume:
        raise CapdetError(f"{run.path} holds a run on other photos, captions or settings. {advice}")
    return info


def _request_key(cfg: CfgNode, photos: TrainingPhotos) -> str:
    """Leaves out where things lie, and whatever else does not change the model."""
    cfg = cfg.clone()
    cfg.OUTPUT_DIR, cfg.CAPDET.DATASETS, cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = "", [], (), ()
    cfg.CAPDET.ENCODER.STORE_GB = cfg.SOLVER.CHECKPOINT_PERIOD = cfg.DATALOADER.NUM_WORKERS = cfg.TEST.EVAL_PERIOD = 0
    return digest(dump_config(cfg), photos.key)


@contextmanager
def _logged_to(path: Path) -> Iterator[None]:
    if not comm.is_main_process():
        yield
        return
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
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
