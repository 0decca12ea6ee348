"""Train a detector on photos and their captions."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from capdet_d2.commands.inputs import add_input_arguments
from capdet_d2.commands.settings import add_config_arguments, caption_config

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--classes", type=Path, metavar="FILE", help="one name a line (default: from the captions)")
    parser.add_argument("--boxes", type=Path, metavar="COCO_YOLO_OR_VOC", help="real boxes for some photos")
    parser.add_argument("--output", type=Path, required=True, metavar="RUN", help="folder for the detector")
    parser.add_argument("--overwrite", action="store_true", help="replace the run that --output holds")
    parser.add_argument("--processes", type=int, default=1, metavar="N", help="GPUs or CPU processes to share the work")
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from capdet_d2.engine.launch import launch

    cfg = caption_config(args, args.boxes)
    cfg.OUTPUT_DIR = str(args.output)
    launch(train_and_summarise, (cfg, args.overwrite), device=cfg.MODEL.DEVICE, processes=max(args.processes, 1))


def train_and_summarise(cfg: "CfgNode", overwrite: bool = False, resume: bool = False) -> None:
    """What each process of a training does."""
    from detectron2.utils import comm

    from capdet_d2.cli import faults_explained
    from capdet_d2.engine.whole_run import train_and_report

    with faults_explained():
        folder = train_and_report(cfg, overwrite=overwrite, resume=resume)
        if comm.is_main_process():
            print(f"Next: capdet predict {shlex.quote(str(folder.path))} PHOTOS --output predictions")
