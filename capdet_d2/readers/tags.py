"""Tags: from the names of folders, and from the lists that people type."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from capdet_d2.messages import examples
from capdet_d2.readers.folders import folder_of
from capdet_d2.readers.layout import find_places
from capdet_d2.readers.names import PhotoIndex, title_key
from capdet_d2.readers.records import AmbiguousInput, Entry, Reading, ReadOptions

_NONE = re.compile(r"no|none|nothing|empty|blank|backgrounds?|negatives?|no(findings?|objects?|animals?|defects?)")
_UNKNOWN = re.compile(r"unknown|un(labell?ed|sorted|tagged|classified|categori[sz]ed)|todo|na|nan|null")
_SEPARATORS = r"[,;|\n]"


def read_folder_tags(index: PhotoIndex, options: ReadOptions, known: Collection[str]) -> Reading:
    """Each class folder on the way to a photo is a tag. `known` has the `title_key` of the user's classes."""
    places = find_places(index.file_names)
    doubtful = {name for place in places.values() for name in place.doubtful}
    if doubtful and not known and not options.tags_from:
        raise AmbiguousInput(
            f"In {index.root}, the folder {examples(sorted(doubtful))} stands beside folders of classes, but may hold "
            "unlabelled photos. List the classes with --classes, or take it as one with --tags-from folders."
        )
    tags = {name: places[folder_of(name)].classes for name in index.file_names}
    # A folder that holds every photo tells none apart.
    no_tags = set.intersection(*map(set, set(tags.values()))) if tags else set()
    no_tags |= {name for name in doubtful if known and title_key(name) not in known}
    entries = [Entry(name, tuple(tag for tag in own if tag not in no_tags)) for name, own in tags.items()]
    return Reading("folder names", entries, tagged=True, literal=True)


def means_none(tag: str, known: Collection[str]) -> bool:
    return bool(_NONE.fullmatch(key := title_key(tag))) and key not in known


def means_unknown(tag: str, known: Collection[str]) -> bool:
    return bool(_UNKNOWN.fullmatch(key := title_key(tag)) or tag in ("?", "-", "-1")) and key not in known


def tag_splitter(texts: Iterable[str], options: ReadOptions, known: Collection[str]) -> Callable[[str], list[str]]:
    """A function that takes one of these lists of tags apart."""
    if options.tag_separator:
        pattern = r"\s" if options.tag_separator == "space" else re.escape(options.tag_separator)
    else:
        pattern = r"\s" if _are_between_spaces(set(texts), known) else _SEPARATORS
    return lambda text: [tag.strip() for tag in re.split(pattern, text) if tag.strip()]


def _are_between_spaces(texts: set[str], known: Collection[str]) -> bool:
    """Whether "barn pond" is two tags. The classes can tell; without them, words that combine freely are a warning."""
    spaced = sorted(text for text in texts if " " in text)
    if any(re.search(_SEPARATORS, text) for text in texts) or any(title_key(text) in known for text in spaced):
        return False
    if any(sum(title_key(word) in known for word in text.split()) > 1 for text in spaced):
        return True
    uses = Counter(word for text in texts for word in set(text.split()))
    combined = [text for text in spaced if all(uses[word] > 1 for word in text.split())]
    if len(combined) > 1 and len(combined) * 3 > len(spaced) * 2 and len({len(text.split()) for text in texts}) > 1:
        raise AmbiguousInput(
            f"Tags such as '{examples(combined[:1])}' may be several, with spaces between them. "
            "If so, give --tag-separator space. If each is one tag, give --tag-separator ','."
        )
    return False
