"""Use captions to weed out any detector's false detections, without retraining it."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from capdet_d2.commands.inputs import add_input_arguments, read_inputs, read_options
from capdet_d2.commands.settings import add_config_arguments, caption_config
from capdet_d2.errors import CapdetError
from capdet_d2.priors.settings import DEFAULT_METHOD, DEFAULT_RULE, METHODS, RULES, TEXT_FEATURES, Method, Rule

if TYPE_CHECKING:
    from capdet_d2.readers import Photo
    from capdet_d2.storage.ownership import Manifest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(title="steps", metavar="STEP", required=True)

    fit = steps.add_parser("fit", help=fit_prior.__doc__, description=fit_prior.__doc__)
    fit.set_defaults(step=fit_prior)
    add_input_arguments(fit)
    fit.add_argument("--classes", type=Path, required=True, metavar="FILE", help="one name a line")
    fit.add_argument("--output", type=Path, required=True, metavar="PRIOR", help="file for the prior")
    fit.add_argument("--method", choices=METHODS, default=DEFAULT_METHOD.name, help="default: %(default)s")
    fit.add_argument("--text", choices=TEXT_FEATURES, default=DEFAULT_METHOD.text, help="CCA's view of the captions")
    fit.add_argument("--boxes", type=Path, metavar="COCO_YOLO_OR_VOC", help="real boxes, for statistics and for cca3")
    add_config_arguments(fit)

    apply = steps.add_parser("apply", help=apply_prior.__doc__, description=apply_prior.__doc__)
    apply.set_defaults(step=apply_prior)
    apply.add_argument("prior", type=Path, metavar="PRIOR", help="the --output of fit")
    add_input_arguments(apply)
    apply.add_argument("--predictions", type=Path, required=True, metavar="FILE", help="ours, or COCO results")
    apply.add_argument("--instances", type=Path, metavar="COCO_JSON", help="lists the ids that COCO results use")
    apply.add_argument("--output", type=Path, required=True, metavar="FILE", help="file for the new predictions")
    apply.add_argument("--no-captions", action="store_true", help="ignore captions that are found in --images")
    apply.add_argument("--rule", choices=RULES, default=DEFAULT_RULE.name, help="default: %(default)s")
    apply.add_argument(
        "--neighbours", type=int, default=DEFAULT_RULE.neighbours, metavar="N", help="default: %(default)s"
    )
    apply.add_argument(
        "--strength", type=float, default=DEFAULT_RULE.strength, help="of soft rescoring (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> None:
    for name, value in vars(args).items():
        if name != "output" and isinstance(value, Path) and value.resolve() == args.output.resolve():
            raise CapdetError(f"--output would replace {value}, which is an input. Give another name.")
    args.step(args)


def fit_prior(args: argparse.Namespace) -> None:
    """Learn from captioned photos which classes a photo is likely to hold."""
    from capdet_d2.priors.corpus import Corpus
    from capdet_d2.priors.regions import given_regions
    from capdet_d2.priors.statistics import describe
    from capdet_d2.storage.files import atomic_path

    manifest = _checked_output(args)
    corpus = Corpus.read(caption_config(args))
    regions = given_regions(args.boxes, args.images, corpus.photos) if args.boxes else None
    prior = corpus.fit(Method(args.method, args.text), regions)
    with atomic_path(args.output, manifest) as partial:
        prior.save(partial)
    print(describe(prior, regions))
    print(f"Next: capdet prior apply {shlex.quote(str(args.output))} --images DIR --predictions FILE --output FILE")


def apply_prior(args: argparse.Namespace) -> None:
    """Rescore or filter a file of detections."""
    from capdet_d2.messages import counted
    from capdet_d2.priors.predictions import Predictions
    from capdet_d2.priors.prior import Prior
    from capdet_d2.storage.files import write_json

    manifest = _checked_output(args)
    rule = Rule(args.rule, args.neighbours, args.strength)
    prior, predictions = Prior.load(args.prior), Predictions.read(args.predictions, args.instances)
    entries = predictions.rescored(prior, args.images, _captioned_photos(args), rule)
    write_json(args.output, entries, manifest)
    removed = len(predictions.entries) - len(entries)
    print(f"Wrote {counted(len(entries), 'detection')} to {args.output}. The rule '{rule.name}' removed {removed:,}.")


def _checked_output(args: argparse.Namespace) -> "Manifest":
    from capdet_d2.outputs.places import manifest_for_file

    manifest = manifest_for_file(args.output)
    manifest.check([args.output])
    return manifest


def _captioned_photos(args: argparse.Namespace) -> "list[Photo]":
    from capdet_d2.progress import say
    from capdet_d2.readers import ReadOptions

    is_asked_for = args.captions or read_options(args) != ReadOptions()
    if args.no_captions:
        if is_asked_for:
            raise CapdetError("--no-captions cannot go with flags that name captions or tags.")
        return []
    try:
        collection = read_inputs(args)
    except CapdetError as error:
        if is_asked_for:
            raise
        say(f"Going by similar photos' captions alone. {str(error).splitlines()[0]}")
        return []
    # Folders such as day1 and day2 would pass for tags, and so speak against every class.
    if collection.photos[0].tagged and not is_asked_for:
        say(f"Going by similar photos' captions alone. To use {collection.source}, add --tags or --tags-from.")
        return []
    say(f"Using the photos' own captions, from {collection.source}.")
    return collection.photos
