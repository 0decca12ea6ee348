"""Candidate base forms. The caller keeps those that the lexicon or the class list knows."""

from . import wordnet

_PLURAL_ENDINGS = (
    ("s", ""), ("ses", "s"), ("xes", "x"), ("zes", "z"), ("ches", "ch"), ("shes", "sh"), ("oes", "o"), ("ies", "y"),
    ("zzes", "z"), ("ves", "f"), ("ves", "fe"), ("men", "man"), ("people", "person"),
)  # fmt: skip


def singulars(phrase: str) -> list[str]:
    """What the phrase could be the plural of, likeliest first."""
    start, space, last = phrase.rpartition(" ")
    bases = wordnet.irregular_bases(last, "noun")
    if not last.endswith("ss"):
        bases += [last.removesuffix(plural) + ending for plural, ending in _PLURAL_ENDINGS if last.endswith(plural)]
    return [start + space + base for base in bases if len(base) > 1]


def stems(word: str, endings: tuple[str, ...]) -> list[str]:
    """What the word could be made from by one of the endings: "ride" for "riding", "sit" for "sitter"."""
    found = []
    for ending in endings:
        stem = word.removesuffix(ending)
        if stem != word and len(stem) > 1:
            found += [stem, stem + "e", *([stem[:-1]] if stem[-1] == stem[-2] else [])]
    return found
