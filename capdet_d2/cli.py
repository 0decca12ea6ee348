"""The `capdet` command."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from capdet_d2 import NO_DETECTRON2, __version__, has_detectron2
from capdet_d2.errors import CapdetError

COMMANDS = (
    *("check", "train", "review", "update", "predict", "evaluate"),
    *("report", "export", "vocabulary", "demo", "prior"),
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("capdet", description="Train an object detector from photos and their captions.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"capdet_d2.commands.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


@contextmanager
def faults_explained() -> Iterator[None]:
    """Ends the process with one message for whatever the user can put right."""
    try:
        yield
    except CapdetError as error:
        sys.exit(f"capdet: {error}")
    except KeyboardInterrupt:
        print("\ncapdet: stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
    except ModuleNotFoundError as error:
        if has_detectron2():
            raise
        sys.exit(f"capdet: {error}.\n{NO_DETECTRON2}")
    except RuntimeError as error:
        if "gloo" not in str(error) and "NCCL" not in str(error):
            raise
        sys.exit(f"capdet: lost touch with another process. The same commands resume the run.\n{error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"capdet: {place}{error.strerror or error}. Once that is put right, run the same command again.")


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    with faults_explained():
        args.command(args)


if __name__ == "__main__":
    main()
