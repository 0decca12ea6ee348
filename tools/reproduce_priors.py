"""Tables 1-4 of Kilickaya et al. for three detectors, on clean and on simulated wild captions, as Markdown.

    tools/reproduce_priors.py --data DATA/coco --run RUN --output DIR
    tools/reproduce_priors.py --data DATA/coco --captions-only --output DIR
    tools/reproduce_priors.py --cost PHOTO

The peers' detections and the features are cached, so a stopped run goes on where it was.
"""

import argparse
from pathlib import Path

from capdet_d2.cli import faults_explained
from capdet_d2.progress import say
from capdet_d2.storage.files import write_text

from harness.datasets import Dataset
from priors.cost import cost
from priors.tables import reproduce, write_captions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--data", type=Path, metavar="DIR", help="train/, val/, their COCO files and classes.txt")
    task.add_argument("--cost", type=Path, metavar="PHOTO", help="measure memory and time against encoding this photo")
    parser.add_argument("--run", type=Path, help="our detector, trained on the same clean captions")
    parser.add_argument("--output", type=Path, default=Path("prior-tables"), metavar="DIR", help="for tables.md")
    parser.add_argument("--captions-only", action="store_true", help="only write the simulated captions, to train on")
    args = parser.parse_args()
    with faults_explained():
        if args.cost:
            print(cost(args.cost), end="")
            return
        if args.captions_only:
            write_captions(Dataset(args.data), args.output)
            say(f"Wrote captions_one.json, captions_wild.json and captions_wild_val.json to {args.output}.")
            return
        if not args.run:
            say("Without --run, the tables hold only the peers.")
        tables = reproduce(Dataset.at(args.data), args.run, args.output)
        write_text(args.output / "tables.md", tables)
        print(tables, end="")


if __name__ == "__main__":
    main()
