"""What a kind of scene must provide."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from capdet_d2.scenes.sketch import Sketch


@dataclass(frozen=True)
class Thing:
    name: str
    colour: str
    sketch: Sketch


@dataclass(frozen=True)
class Theme:
    classes: tuple[str, ...]
    draw: Callable[[str, Random], Thing]
    caption: Callable[[list[Thing], str, Random], str]  # From the things and a phrase for the backdrop.
    empty_share: float


def listed(phrases: list[str]) -> str:
    """Phrases joined as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def with_article(phrase: str) -> str:
    return f"{'an' if phrase[0] in 'aeiou' else 'a'} {phrase}"


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]
