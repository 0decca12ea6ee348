"""From captions to mentions and candidate classes, with a general lexicon and no neural model."""

from .choice import choose_classes, frequency_floor
from .mentions import Mentions, find_mentions
from .names import match_names, nearest_names
from .strength import DENIED, HINTED, IMPLIED, NAMED, UNMENTIONED
from .terms import Term, count_terms
from .tokens import tokenize

__all__ = [
    "DENIED",
    "HINTED",
    "IMPLIED",
    "NAMED",
    "UNMENTIONED",
    "Mentions",
    "Term",
    "choose_classes",
    "count_terms",
    "find_mentions",
    "frequency_floor",
    "match_names",
    "nearest_names",
    "tokenize",
]
