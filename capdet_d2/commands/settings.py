"""The flags that choose a config, shared by the commands that load the encoder."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

from capdet_d2.commands.inputs import read_options

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file", default="default", metavar="YAML", help="a file, or default, fast, large or paper"
    )
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="settings to change, such as SEED 1")


def caption_config(args: argparse.Namespace) -> "CfgNode":
    """The chosen config, which trains on the photos and captions that the flags name."""
    from capdet_d2.config_files import load_config

    cfg = load_config(args.config_file, args.opts)
    paths = {name: str(path.absolute()) for name in ("images", "captions", "classes") if (path := getattr(args, name))}
    options = {name: value for name, value in asdict(read_options(args)).items() if value}
    cfg.CAPDET.DATASETS = [*cfg.CAPDET.DATASETS, {"name": "captioned", **paths, **options}]
    cfg.DATASETS.TRAIN = ("captioned",)
    return cfg
