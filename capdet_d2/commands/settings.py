"""The flags that choose a config, shared by the commands that load the encoder."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from capdet_d2.commands.inputs import read_options

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file", default="default", metavar="YAML", help="a file, or default, fast, large or paper"
    )
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="settings to change, such as SEED 1")


def caption_config(args: argparse.Namespace, boxes: Path | None = None) -> "CfgNode":
    """The chosen config, which trains on the photos and captions that the flags name, and on any `boxes`."""
    from capdet_d2.config_files import load_config
    from capdet_d2.engine.whole_run import add_inputs

    cfg = load_config(args.config_file, args.opts)
    add_inputs(cfg, args.images, args.captions, args.classes, boxes, read_options(args))
    return cfg
