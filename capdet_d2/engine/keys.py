"""What tells one training from another."""

from detectron2.config import CfgNode

from capdet_d2.config_files import dump_config
from capdet_d2.storage.files import digest


def settings_digest(cfg: CfgNode, *others: object) -> str:
    """Leaves out where things lie, and whatever else does not change the model."""
    cfg = cfg.clone()
    cfg.OUTPUT_DIR, cfg.CAPDET.DATASETS, cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = "", [], (), ()
    cfg.CAPDET.ENCODER.STORE_GB = cfg.SOLVER.CHECKPOINT_PERIOD = cfg.DATALOADER.NUM_WORKERS = cfg.TEST.EVAL_PERIOD = 0
    return digest(dump_config(cfg), *others)
