"""Pairs class names that two lists spell differently."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches

from .lexicon import look_up, share_a_sense
from .linking import Linker
from .strength import IMPLIED
from .tokens import joined, normalise, spell, tokenize


def match_names(names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Pairs each name with its own known one, closest spellings first. A kind ("puppy") is no match for "dog"."""
    known = [name for name in dict.fromkeys(known) if name.strip()]
    linker = Linker(dict.fromkeys(known, ()))

    names = [name for name in dict.fromkeys(names) if name.strip()]
    back_linker, literal = Linker(dict.fromkeys(names, ())), set(map(normalise, known))
    linked_back: dict[str, list[int]] = {name: [] for name in names}
    for index, other in enumerate(known):
        for back in back_linker.link(_phrase(other)):
            linked_back[names[back]].append(index)

    def synonyms(name: str) -> list[int]:
        linked = sorted({*linker.link(_phrase(name)), *linked_back[name]})
        return [index for index in linked if _are_synonyms(name, known[index])]

    passes: list[Callable[[str], Sequence[int]]] = [
        lambda name: [index for index, other in enumerate(known) if other == name],
        lambda name: linker.book.find_tag(name) if normalise(name) in literal else (),
        linker.book.find_tag,
        synonyms,
    ]
    pairs: dict[str, str] = {}
    for candidates in passes:
        for name in names:
            if name not in pairs and (free := [known[i] for i in candidates(name) if known[i] not in pairs.values()]):
                pairs[name] = free[0]
    return {name: pairs[name] for name in names if name in pairs}


def nearest_names(name: str, known: Sequence[str], count: int = 5) -> list[str]:
    """Up to `count` known names for a "did you mean": those linked by meaning, then the closest spellings."""
    by_spelling = {normalise(other): other for other in known if other.strip()}
    others = list(by_spelling.values())
    links = Linker(dict.fromkeys(others, ())).link(_phrase(name))
    linked = [others[index] for index in sorted(links, key=lambda index: (-links[index], index))]
    alike = [by_spelling[other] for other in get_close_matches(normalise(name), by_spelling, max(count, 1), cutoff=0)]
    return list(dict.fromkeys(linked + alike))[:count]


def _phrase(name: str) -> str:
    return spell(tokenize(name))


def _are_synonyms(first: str, second: str) -> bool:
    """Whether each implies the other, or one does and the lexicon or the spelling ties them."""
    strengths = [Linker({a: ()}).link(_phrase(b)).get(0, 0) for a, b in ((first, second), (second, first))]
    one, other = sorted((look_up(_phrase(name)).base for name in (first, second)), key=len)
    is_tied = share_a_sense(one, other) or joined(other).startswith(joined(one))
    return min(strengths) >= IMPLIED or (max(strengths) >= IMPLIED and is_tied)
