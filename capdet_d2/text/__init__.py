"""From captions to mentions and candidate classes, with general dictionaries and a few rules of grammar."""

from .choice import choose_classes, frequency_floor
from .evidence import weigh_terms
from .label_lists import as_tags
from .mentions import Mentions, find_mentions
from .names import match_names, nearest_names
from .strength import DENIED, HINTED, IMPLIED, NAMED, UNMENTIONED
from .terms import Term, count_terms
from .tokens import tokenize
from .translation import translate, with_english

__all__ = [
    "DENIED",
    "HINTED",
    "IMPLIED",
    "NAMED",
    "UNMENTIONED",
    "Mentions",
    "Term",
    "as_tags",
    "choose_classes",
    "count_terms",
    "find_mentions",
    "frequency_floor",
    "match_names",
    "nearest_names",
    "tokenize",
    "translate",
    "weigh_terms",
    "with_english",
]
