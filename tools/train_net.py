#!/usr/bin/env python
"""Train or evaluate from a config, with Detectron2's standard flags. Missing stages are prepared first."""

import argparse
import tempfile
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from capdet_d2 import CapdetError, Trainer
from capdet_d2.cli import faults_explained
from capdet_d2.commands.train import train_and_summarise
from capdet_d2.config_files import load_config
from capdet_d2.data.datasets import dataset_dicts, register_config_datasets
from capdet_d2.engine.checkpoints import SafeCheckpointer
from capdet_d2.engine.launch import launch
from capdet_d2.storage.run_folder import RunFolder


def from_first_process(run: RunFolder, weights: Path, copy: RunFolder) -> tuple[RunFolder, Path]:
    """The run and its weights, which the other processes get as a `copy`, since machines may share no disk."""
    if comm.is_main_process():
        run.finished_info()
        if not weights.is_file():
            raise CapdetError(f"There are no weights at {weights}.")
    paths = [weights, run.info_file, run.config_file, run.maps_file] if comm.is_main_process() else []
    files = comm.all_gather({path.name: path.read_bytes() for path in paths})[0]
    if comm.is_main_process():
        return run, weights
    for name, content in files.items():
        (copy.path / name).write_bytes(content)
    return copy, copy.path / next(iter(files))


def evaluate(cfg: CfgNode, run: RunFolder, weights: Path) -> None:
    """The given settings, with what training decided taken from the run."""
    trained, cfg = run.config(), cfg.clone()
    cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.CAPDET.CLASSES = len(trained.CAPDET.CLASSES), trained.CAPDET.CLASSES
    cfg.CAPDET.ENCODER, cfg.CAPDET.MAPS = trained.CAPDET.ENCODER, trained.CAPDET.MAPS
    model = Trainer.build_model(cfg)
    SafeCheckpointer(model).load(str(weights))
    results = Trainer.test(cfg, model)
    if comm.is_main_process():
        verify_results(cfg, results)


def main(cfg: CfgNode, args: argparse.Namespace) -> None:
    with faults_explained():
        for name in ("detectron2", "fvcore"):
            setup_logger(name=name, distributed_rank=comm.get_rank())
        register_config_datasets(cfg, cfg.DATASETS.TEST)
        for name in cfg.DATASETS.TEST:
            dataset_dicts(name)  # A mistyped name should not surface only after training.
        run = RunFolder(cfg.OUTPUT_DIR)
        weights = run.model_file
        if not args.eval_only:
            train_and_summarise(cfg, args.overwrite, args.resume)
        elif not cfg.DATASETS.TEST:
            raise CapdetError("There is nothing to evaluate on. Name a dataset with boxes in DATASETS.TEST.")
        elif cfg.MODEL.WEIGHTS and RunFolder(Path(cfg.MODEL.WEIGHTS).parent).info_file.exists():
            weights = Path(cfg.MODEL.WEIGHTS)
            run = RunFolder(weights.parent)
        if cfg.DATASETS.TEST:
            with tempfile.TemporaryDirectory() as folder:
                evaluate(cfg, *from_first_process(run, weights, RunFolder(folder)))


if __name__ == "__main__":
    parser = default_argument_parser()
    parser.add_argument("--overwrite", action="store_true", help="replace the run that OUTPUT_DIR holds")
    arguments = parser.parse_args()
    with faults_explained():
        config = load_config(arguments.config_file or "default", arguments.opts)
        # A run's own config names no folder, because the run may have moved.
        config.OUTPUT_DIR = config.OUTPUT_DIR or str(Path(arguments.config_file).parent)
        launch(
            main,
            (config, arguments),
            device=config.MODEL.DEVICE,
            processes=max(arguments.num_gpus, 1),
            machines=arguments.num_machines,
            machine_rank=arguments.machine_rank,
            url=arguments.dist_url,
        )
