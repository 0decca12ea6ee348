"""How far a collection's captions can be trusted, class by class (Kilickaya et al., Table 1)."""

from typing import NamedTuple

import numpy as np

from capdet_d2.priors.calibration import MENTIONED, UNMENTIONED
from capdet_d2.priors.prior import Prior
from capdet_d2.priors.regions import Regions, class_view


class Visibility(NamedTuple):
    """[classes] each, over the photos with boxes."""

    instances: np.ndarray
    mentioned: np.ndarray  # Photos that mention the class.
    confirmed: np.ndarray  # Those of them that have a box of it.

    @classmethod
    def measure(cls, levels: np.ndarray, regions: dict[int, Regions]) -> "Visibility":
        classes, is_mentioned = levels.shape[1], levels[list(regions)] == MENTIONED
        instances = np.bincount(np.concatenate([own.classes for own in regions.values()]), minlength=classes)
        return cls(instances, is_mentioned.sum(0), (is_mentioned & (class_view(regions, classes) > 0)).sum(0))

    def rates(self) -> list[str]:
        """p(visible | mentioned)."""
        return [
            f"{hit / total:.2f}" if total else "-" for hit, total in zip(self.confirmed, self.mentioned, strict=True)
        ]


def describe(prior: Prior, regions: dict[int, Regions] | None = None) -> str:
    """A table of the prior's estimates, and of what any boxes show."""
    levels, calibration = prior.estimator.neighbours.levels, prior.estimator.calibration

    def estimates(level: int) -> list[str]:
        pairs = zip(calibration.visibility(level), prior.estimator.is_known, strict=True)
        return [f"{rate:.2f}" if known else "-" for rate, known in pairs]

    columns = {
        "mentions": (levels == MENTIONED).sum(0).tolist(),
        "visible if mentioned": estimates(MENTIONED),
        "if not": estimates(UNMENTIONED),
    }
    if regions:
        measured = Visibility.measure(levels, regions)
        columns |= {"boxes": measured.instances.tolist(), "boxed if mentioned": measured.rates()}
    width = max(map(len, ["class", *prior.classes]))
    lines = ["  ".join(["class".ljust(width), *columns])]
    for row, name in enumerate(prior.classes):
        lines.append("  ".join([name.ljust(width), *(f"{own[row]:>{len(head)}}" for head, own in columns.items())]))
    return "\n".join(lines)
