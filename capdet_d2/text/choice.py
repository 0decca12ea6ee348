"""A class list from the captions' own terms."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from .lexicon import is_person, look_up
from .terms import Term
from .wordnet import lineage, synset

_PERSON = "person"


def frequency_floor(photo_count: int) -> int:
    """The fewest photos that a term needs. It grows more slowly than the count, to the paper's 200 at 80,000."""
    return max(2, round(200 * (photo_count / 80_000) ** 0.75))


def choose_classes(
    terms: Sequence[Term], importance: Mapping[str, float], limit: int, min_photos: int
) -> dict[str, tuple[str, ...]]:
    """Up to `limit` boxable classes as name -> synonyms, by falling `importance` (Eq. 7, by the terms' names).

    Near-duplicates become one class, which is as important as its best term and needs `min_photos` in all.
    """
    boxable = sorted((term for term in terms if term.boxable), key=lambda term: -len(term.photos))
    people = [term for term in boxable if _is_person(term)]
    groups = [people] if people else []
    others = [term for term in boxable if len(term.photos) >= min_photos and not _is_person(term)]
    phrases = Counter(term.name.rpartition(" ")[2] for term in others if " " in term.name)
    for term in others:
        home = next((group for group in groups if group is not people and _duplicates(term, group[0], phrases)), None)
        if home is None:
            groups.append([term])
        else:
            home.append(term)
    groups = [group for group in groups if len(np.unique(np.concatenate([t.photos for t in group]))) >= min_photos]
    groups.sort(key=lambda group: -max(importance.get(term.name, -np.inf) for term in group))
    classes = {}
    for group in groups[:limit]:
        name = _PERSON if group is people and len(group) > 1 else group[0].name
        forms = (form for term in group for form in (term.name, *term.forms))
        classes[name] = tuple(form for form in dict.fromkeys(forms) if form != name)
    return classes


def _is_person(term: Term) -> bool:
    """Words for people tell age, sex or role, and captions swap them freely. Tags are the user's own distinctions."""
    return not term.is_tag and any(map(is_person, look_up(term.name).things[:1]))


def _duplicates(rarer: Term, commoner: Term, phrases: Counter[str]) -> bool:
    """Whether two terms are used for the same things. `phrases` counts the terms that end in each head noun."""
    if rarer.is_tag or commoner.is_tag:
        return False
    short, long = sorted((rarer.name, commoner.name), key=len)
    short_things, long_things = look_up(short).things, look_up(long).things
    if short_things and short_things[:1] == long_things[:1]:
        return True
    is_kind = any(a in lineage(b) or b in lineage(a) for a in short_things for b in long_things)
    if long.endswith(f" {short}"):
        # A head noun stands for its only phrase, unless that is another thing ("hot dog") or a small part of its uses.
        is_main_use = 3 * len(rarer.photos) >= len(commoner.photos) or short == rarer.name
        if phrases[short] == 1 and is_main_use and (is_kind or (not long_things and short == rarer.name)):
            return True
        heads = {meaning for meaning, _ in look_up(short).meanings}
        is_kind |= any(not heads.isdisjoint(synset(thing).parents) for thing in long_things)
        is_kind |= phrases[short] == 1 and not long_things
    return is_kind and 2 * int(np.isin(rarer.photos, commoner.photos).sum()) >= len(rarer.photos)
