"""Rank the captions' words by how many photos bear them out, to help choose classes."""

import argparse
import json
from pathlib import Path

from capdet_d2.commands.detection import positive
from capdet_d2.commands.inputs import add_input_arguments
from capdet_d2.commands.settings import add_config_arguments, caption_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--classes", type=Path, metavar="FILE", help="also list the words that are new beside these")
    parser.add_argument("--top", type=positive, default=100, metavar="N", help="how many words to print")
    parser.add_argument("--json", action="store_true", help="print only JSON, with all the ranked words")
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from dataclasses import asdict

    from capdet_d2.messages import counted, examples
    from capdet_d2.outputs.vocabulary import rank_vocabulary

    ranking = rank_vocabulary(caption_config(args))
    if args.json:
        print(json.dumps(asdict(ranking)))
        return
    print("rank  importance   photos  thing  word")
    things_first = sorted(ranking.words, key=lambda word: not word.boxable)
    for rank, word in enumerate(things_first[: args.top], 1):
        note = f"  (class: {examples(word.classes)})" if word.classes else ""
        thing = "yes" if word.boxable else "no"
        print(f"{rank:>4}  {word.importance:>10.3f}  {word.photos:>7,}  {thing:<5}  {examples([word.name])}{note}")
    print(f"\n{counted(len(ranking.words), 'word')} in {ranking.floor:,} photos or more.")
    print(f"Without --classes, training takes: {examples(ranking.chosen, len(ranking.chosen)) or 'none'}")
    if args.classes:
        print(f"Things that are new beside {args.classes}: {examples(ranking.new, args.top) or 'none'}")
