"""The choices for fitting and applying a prior. Nothing here imports torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from capdet_d2.errors import CapdetError

METHODS = ("neighbours", "cca2", "cca3-classes", "cca3-regions")
TEXT_FEATURES = ("fisher", "sentence")
RULES = ("soft", "filter", "mentioned")


@dataclass(frozen=True)
class Method:
    """The space in which a photo's neighbours are found."""

    name: str = "neighbours"
    text: str = "fisher"  # CCA's view of the captions.

    def __post_init__(self) -> None:
        _check_choice("method", self.name, METHODS)
        _check_choice("kind of text features", self.text, TEXT_FEATURES)

    @property
    def needs_boxes(self) -> bool:
        return self.name.startswith("cca3")


@dataclass(frozen=True)
class Rule:
    """What happens to detections: `soft` lowers doubtful ones, and the paper's two rules remove them."""

    name: str = "soft"
    neighbours: int = 100
    strength: float = 0.2  # The soft rule multiplies a detection's odds by this power of its class's presence.

    def __post_init__(self) -> None:
        _check_choice("rule", self.name, RULES)
        if self.neighbours < 1:
            raise CapdetError(f"The number of neighbours must be at least 1, not {self.neighbours}.")
        if not 0 <= self.strength < math.inf:
            raise CapdetError(f"The strength must be 0 or more, not {self.strength}.")


def _check_choice(what: str, name: str, choices: Sequence[str]) -> None:
    if name not in choices:
        raise CapdetError(f"{name!r} is not a {what}. Choose one of: {', '.join(choices)}.")


DEFAULT_METHOD, DEFAULT_RULE = Method(), Rule()
