"""A class list from the captions' own terms."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

import numpy as np

from .boxable import is_ambiguous
from .lexicon import Entry, is_person, look_up
from .terms import Term
from .wordnet import lineage, synset

_PERSON = "person"


def frequency_floor(photo_count: int) -> int:
    """The fewest photos that a term needs. It grows more slowly than the count, to the paper's 200 at 80,000."""
    return max(2, round(200 * (photo_count / 80_000) ** 0.75))


def choose_classes(
    terms: Sequence[Term], importance: Mapping[str, float], limit: int, min_photos: int, unseen: Container[str] = ()
) -> dict[str, tuple[str, ...]]:
    """Every tag, then up to `limit` boxable classes by falling `importance` (by the terms' names), as name -> synonyms.

    Near-duplicates become one class, which is as important as its best term and needs `min_photos` in all.
    A class is left out if all its frequent terms are among the `unseen`, which the photos do not bear out.
    """
    by_photos = sorted(terms, key=lambda term: -len(term.photos))
    tags = [[term] for term in by_photos if term.is_tag]
    boxable = [term for term in by_photos if term.boxable and not term.is_tag]
    people = [term for term in boxable if _is_person(term)]
    groups = [people] if people else []
    others = [term for term in boxable if len(term.photos) >= _floor(term, min_photos) and not _is_person(term)]
    if people:
        others = [term for term in others if not _is_body_part(term) or len(term.photos) > len(people[0].photos)]
    phrases = Counter(term.name.rpartition(" ")[2] for term in others if " " in term.name)
    for term in others:
        home = next((group for group in groups if group is not people and _duplicates(term, group[0], phrases)), None)
        if home is None:
            groups.append([term])
        else:
            home.append(term)
    groups = [group for group in groups if len(np.unique(np.concatenate([t.photos for t in group]))) >= min_photos]
    groups = [group for group in groups if not _is_unseen(group, min_photos, unseen)]
    groups.sort(key=lambda group: -max(importance.get(term.name, -np.inf) for term in group))
    classes: dict[str, tuple[str, ...]] = {}
    for group in tags + groups[:limit]:
        name = _PERSON if group is people and len(group) > 1 and not group[0].is_foreign else group[0].name
        forms = (form for term in group for form in (term.name, *term.forms))
        classes[name] = tuple(form for form in dict.fromkeys([*classes.get(name, ()), *forms]) if form != name)
    return classes


def _floor(term: Term, min_photos: int) -> int:
    """A word of many meanings must recur more. The floor of a tiny collection stays, or nothing might pass it."""
    is_doubtful = min_photos > 2 and not term.is_foreign and is_ambiguous(look_up(term.name))
    return 3 * min_photos if is_doubtful else min_photos


def _is_unseen(group: list[Term], min_photos: int, unseen: Container[str]) -> bool:
    frequent = [term for term in group if len(term.photos) >= min_photos]
    return bool(frequent) and all(term.name in unseen for term in frequent)


def _entry(term: Term) -> Entry:
    return look_up(term.english if term.is_foreign else term.name)


def _is_body_part(term: Term) -> bool:
    """Where the captions are about people, "hand" and "face" only tell what they do."""
    return any(synset(thing).topic == "noun.body" for thing in _entry(term).things[:1])


def _is_person(term: Term) -> bool:
    """Words for people tell age, sex or role, and captions swap them freely."""
    return any(map(is_person, _entry(term).things[:1]))


def _duplicates(rarer: Term, commoner: Term, phrases: Counter[str]) -> bool:
    """Whether two terms are used for the same things. `phrases` counts the terms that end in each head noun."""
    if rarer.is_foreign or commoner.is_foreign:
        # A translation may be broader than its word, so the photos must agree too.
        return bool(rarer.english) and rarer.english == commoner.english and _mostly_with(rarer, commoner)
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
    return is_kind and _mostly_with(rarer, commoner)


def _mostly_with(rarer: Term, commoner: Term) -> bool:
    return 2 * int(np.isin(rarer.photos, commoner.photos).sum()) >= len(rarer.photos)
