"""Writes a trained detector's run folder."""

from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from capdet_d2.config_files import dump_config
from capdet_d2.engine.box_record import write_box_record
from capdet_d2.pipeline.lessons import Prepared
from capdet_d2.storage.files import write_json, write_text
from capdet_d2.storage.records import read_stored, write_record
from capdet_d2.storage.run_folder import RunFolder, RunInfo

_READ_IN_TRAINING = ("BOXES.PROPOSAL_FILE", "BOXES.SEGMENTER.NAME", "TRIPLET.WORD_VECTORS")


def write_results(run: RunFolder, cfg: CfgNode, model: nn.Module, prepared: Prepared, info: RunInfo) -> None:
    if comm.is_main_process():
        write_record(run.maps_file, read_stored(Path(cfg.CAPDET.MAPS.WEIGHTS)))
        write_record(run.model_file, model.state_dict())
        write_box_record(run.pseudo_boxes_file, prepared)
        cfg, paths = _without_paths(cfg)
        write_text(run.config_file, dump_config(cfg))
        if paths:
            write_json(run.paths_file, paths)
        info = replace(
            info,
            finished=True,
            photos=len(prepared.dicts),
            held_out=int(prepared.held_out.sum()),
            skipped=[[item.file_name, item.reason] for item in prepared.photos.skipped],
            seconds={name: round(seconds, 2) for name, seconds in prepared.timings.items()},
        )
        run.write_info(info)
    comm.synchronize()


def _without_paths(cfg: CfgNode) -> tuple[CfgNode, dict[str, str]]:
    """A shared model needs its config, which should not tell where its owner keeps files.

    The encoder's folder, if it is one, has to stay. Of the files that only training reads, the names do, and their
    paths are returned by setting.
    """
    cfg = cfg.clone()
    cfg.OUTPUT_DIR = cfg.MODEL.WEIGHTS = cfg.CAPDET.MAPS.WEIGHTS = ""
    cfg.CAPDET.DATASETS = []
    paths = {}
    for key in _READ_IN_TRAINING:
        if (path := Path(attrgetter(key)(cfg.CAPDET))).is_absolute():
            paths[f"CAPDET.{key}"] = str(path)
            cfg.merge_from_list([f"CAPDET.{key}", repr(path.name)])
    return cfg, paths
