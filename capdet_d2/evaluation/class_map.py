"""Pairs a detector's class names with those of a dataset."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.readers import read_text
from capdet_d2.readers.names import fold
from capdet_d2.readers.text_files import lines_of, parse_json
from capdet_d2.text import match_names, nearest_names


def read_class_map(path: Path, encoding: str | None = None) -> list[tuple[str, str]]:
    """Pairs from lines of `name: other name`, from a table of two columns, or from a JSON object."""
    text = read_text(path, encoding)
    if text.lstrip().startswith("{"):
        return [(name, str(other)) for name, other in parse_json(text, path).items()]
    pairs = []
    for line in lines_of(text):
        if not line.startswith("#"):
            names = [name.strip(' "') for name in re.split(r"[:,;=\t]", line)]
            if len(names) != 2 or not all(names):
                raise CapdetError(f"{path}: cannot read '{examples([line])}'. Write a pair a line, as 'ours: theirs'.")
            pairs.append((names[0], names[1]))
    return pairs


def pair_classes(
    ours: Mapping[str, Sequence[str]], theirs: Sequence[str], stated: Sequence[tuple[str, str]] = ()
) -> dict[str, str]:
    """Our name -> theirs. `stated` pairs come first, in either order; then like names; then our names' synonyms."""
    own, other = ({fold(name): name for name in names} for names in (ours, theirs))
    pairs = {}
    for first, second in stated:
        if fold(first) in own and fold(second) in other:
            pairs[own[fold(first)]] = other[fold(second)]
        elif fold(second) in own and fold(first) in other:
            pairs[own[fold(second)]] = other[fold(first)]
        else:
            unknown, side, known = (second, "dataset", theirs) if fold(first) in own else (first, "detector", [*ours])
            raise CapdetError(
                f"The class map names '{examples([unknown])}', which is no class of the {side}. "
                f"The nearest: {examples(nearest_names(unknown, known), 5)}."
            )

    def free() -> list[str]:
        return [name for name in theirs if name not in pairs.values()]

    pairs |= match_names([name for name in ours if name not in pairs], free())
    synonyms = {word: name for name, words in ours.items() if name not in pairs for word in words}
    for word, match in match_names(list(synonyms), free()).items():
        pairs.setdefault(synonyms[word], match)
    return {name: pairs[name] for name in ours if name in pairs}
