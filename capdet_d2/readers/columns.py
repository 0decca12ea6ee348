"""Choosing a table's columns. One is chosen only when it alone is plausible; otherwise the user is asked."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NoReturn

from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.readers.cells import Table, count_in, is_filled, name_in, texts_of
from capdet_d2.readers.folders import is_photo_name
from capdet_d2.readers.names import PhotoIndex, title_key, without_caption_number
from capdet_d2.readers.records import AmbiguousInput, ReadOptions
from capdet_d2.readers.splits import split_named

_IMAGE = re.compile(r"(image|img|photo|picture|file)s?(file)?(name|path|id|url|src)?|(rel(ative)?)?path")
_CAPTION = re.compile(r"(image|photo)?captions?(text)?")
_PROSE = re.compile(r"texts?|txt|(image|photo)?descriptions?|sentences?|(image)?alt(text)?|prompt|raw")
_TAG = re.compile(r"(tag|keyword|label|class|category|species|animal|breed|object|choice)(e?s|names?)?|categories")
_ROW_NUMBER = re.compile(r"|index|idx|unnamed|row|rownumber|n|nr|no")
_REMARK = re.compile(r"comments?|notes?|remarks?")
_BOOKKEEPING = re.compile(
    r"id|uuid|(original|image)?(width|height)|size|[xy](min|max)|year|month|day|fold|price|site|location|presen(t|ce)|rating|score|count"
    r"|total|confidence|status|errormessage|exif|source|licen[cs]e|copyright|author|photographer|annotator|reviewer"
    r"|(is)?(reviewed|verified|checked|approved|published|done)|filepath|folder|directory|dir|subfolder|split|subset"
    r"|(is|for)(train|training|val|valid|validation|test)(image)?"
)
_NUMBERED_THING = re.compile(r"(?i:[ _-](ids?|number|no|index))$|[a-z](Id|ID)$|^(img|sent|coco|image)ids?$")
# Numbers, dates, addresses and digests.
_NO_WORDS = re.compile(r"[\W\d_]*|\d{4}-\d\d-\d\dT[\d:.+-]+Z?|\w+://\S+|[0-9a-f-]{32,}")
_SAMPLE_ROWS = 400
_MOST_TAG_WORDS = 3
_MOST_OBJECTS = 100


def titled_image(title: str) -> bool:
    return bool(_IMAGE.fullmatch(title_key(title)))


def titled_text(title: str) -> bool:
    return any(pattern.fullmatch(_unnumbered(title)) for pattern in (_CAPTION, _PROSE, _TAG))


@dataclass(frozen=True)
class TextColumns:
    """Either columns of text, or a column for each tag with yes, no or a count in its cells."""

    table: Table
    columns: list[int]
    tagged: bool
    literal: bool = False  # Each text is one tag, even if it holds a comma.
    one_per_tag: bool = False

    def texts(self, row: Sequence[Any]) -> tuple[str, ...]:
        if self.one_per_tag:
            return tuple(self.table.columns[column] for column in self.columns if count_in(row[column]))
        return tuple(text for column in self.columns for text in texts_of(row[column]))


class _Candidate:
    """A column, or numbered ones such as caption_1 and caption_2, and what its title and cells suggest."""

    def __init__(self, table: Table, columns: list[int]) -> None:
        self.table, self.columns = table, columns
        self.title = table.columns[columns[0]]
        self.key = _unnumbered(self.title)
        self.cells = [row[column] for column in columns for row in table.rows if row[column] not in (None, "", [])]
        self.sample = [text for cell in _spread(self.cells) for text in texts_of(cell)]
        self.is_class_column = self.title in table.class_columns
        self.titled_tags = self.is_class_column or bool(_TAG.fullmatch(self.key))
        self.is_titled = self.titled_tags or titled_text(self.title)

    @cached_property
    def is_constant(self) -> bool:
        rows = self.table.rows
        return len(rows) > 1 and all(row[column] == rows[0][column] for column in self.columns for row in rows)

    @cached_property
    def holds_counts(self) -> bool:
        """Yes and no, or how many a photo shows. A few other cells are faults, which reading the rows reports."""
        counts = [count for count in map(count_in, self.sample) if count is not None]
        is_numbering = len(counts) >= 5 and all(first < second for first, second in pairwise(counts))
        is_plain = not self.is_class_column and not any(isinstance(cell, list) for cell in self.cells[:1])
        return (
            is_plain
            and len(counts) * 2 > sum(map(is_filled, self.sample))
            and min(counts) < _MOST_OBJECTS
            and not is_numbering
        )

    @cached_property
    def holds_words(self) -> bool:
        words = [text for text in self.sample if not _NO_WORDS.fullmatch(text) and not _is_file_name(text)]
        is_split = all(map(split_named, self.sample))
        return self.is_class_column or (len(words) * 2 > len(self.sample) and not is_split and not self.holds_counts)

    @property
    def holds_sentences(self) -> bool:
        pieces = [piece for text in self.sample for piece in re.split("[,;|]", text)]
        return sum(len(piece.split()) for piece in pieces) > _MOST_TAG_WORDS * len(pieces)

    @property
    def is_bookkeeping(self) -> bool:
        return bool(_BOOKKEEPING.fullmatch(self.key) or _NUMBERED_THING.search(self.title.strip()))

    def as_text(self) -> TextColumns:
        return TextColumns(self.table, self.columns, self.titled_tags, literal=self.is_class_column)


def choose_text(table: Table, columns: Iterable[int], options: ReadOptions) -> TextColumns:
    """The captions or tags, among `columns`."""
    if options.caption_column:
        return _named_text(table, options.caption_column)
    single = [_Candidate(table, [column]) for column in columns]
    tag_columns = _tag_columns(single)
    numbered = defaultdict(list)
    for own in single:
        if own.columns[0] not in tag_columns and (own.is_titled or (own.holds_words and not own.is_bookkeeping)):
            numbered[own.key if own.is_titled else own.columns[0]].append(own)
    candidates = [_merged(group) for group in numbered.values()]
    # One value throughout is no label, though a few photos may well share their caption.
    candidates = [own for own in candidates if not own.is_constant or (own.is_titled and not own.titled_tags)]
    candidates = [own for own in candidates if own.sample or _CAPTION.fullmatch(own.key)]
    if options.tags and (tag_columns or not all(own.holds_sentences for own in candidates)):
        candidates = [own for own in candidates if not own.holds_sentences]
    plausible = _most_plausible(candidates, len(table.rows) if tag_columns else 0, options)

    if len(plausible) == 1 and plausible[0].sample and (not tag_columns or _is_evident(plausible[0])):
        return plausible[0].as_text()
    if tag_columns and not plausible:
        return TextColumns(table, tag_columns, tagged=True, literal=True, one_per_tag=True)
    if not any(own.sample for own in plausible):
        cause = "the captions are missing or empty, or the same for every photo"
        _refuse(table, cause, "--caption-column", range(len(table.columns)), CapdetError)
    shown = sorted([own.columns[0] for own in plausible] + tag_columns)
    several = ", or several that are each a tag as NAME,NAME or FIRST..LAST" if tag_columns else ""
    _refuse(table, "several columns could hold the captions or tags", f"--caption-column{several}", shown)


def _merged(group: list[_Candidate]) -> _Candidate:
    if len(group) == 1:
        return group[0]
    return _Candidate(group[0].table, [own.columns[0] for own in group if own.sample] or group[0].columns)


def _tag_columns(single: list[_Candidate]) -> list[int]:
    """Those that each stand for one tag. Among them, "text" or "label" is the name of a class like any other."""
    counts = [own for own in single if own.holds_counts and not own.is_constant and not own.is_bookkeeping]
    counts = [own for own in counts if not _ROW_NUMBER.fullmatch(own.key) and not re.match(r"column \d", own.title)]
    untitled = sum(not own.is_titled for own in counts)
    # Beside a single yes/no column, "label" is more likely the number of a class.
    return [own.columns[0] for own in counts if untitled >= own.is_titled + own.titled_tags]


def _is_evident(candidate: _Candidate, fullest: int = 0) -> bool:
    """Whether both the title and the cells say that this is the text."""
    is_full = len(candidate.cells) * 2 >= fullest
    return candidate.is_titled and candidate.holds_words and not candidate.is_constant and is_full


def _most_plausible(candidates: list[_Candidate], tag_rows: int, options: ReadOptions) -> list[_Candidate]:
    filled = [min(len(own.cells), len(own.table.rows)) for own in candidates if not own.is_constant]
    fullest = max([tag_rows, *filled])
    if evident := [own for own in candidates if _is_evident(own, fullest)]:
        asked_for = [own for own in evident if (own.titled_tags if options.tags else _CAPTION.fullmatch(own.key))]
        return asked_for or evident
    return [own for own in candidates if not _REMARK.fullmatch(own.key) or len(own.cells) * 2 >= fullest]


def _named_text(table: Table, names: str) -> TextColumns:
    if title_key(names) in map(title_key, table.columns):
        columns = [_named(table, names, "--caption-column")]
    else:
        ranges = [[_named(table, end, "--caption-column") for end in part.split("..")] for part in names.split(",")]
        columns = [column for ends in ranges for column in range(min(ends), max(ends) + 1)]
    single = [_Candidate(table, [column]) for column in columns]
    if any(own.holds_counts and not own.is_titled for own in single) and not any(own.holds_words for own in single):
        return TextColumns(table, columns, tagged=True, literal=True, one_per_tag=True)
    return TextColumns(table, columns, all(own.titled_tags for own in single), single[0].is_class_column)


def choose_image(table: Table, index: PhotoIndex, options: ReadOptions) -> int:
    """The column that names the photos."""
    if options.image_column:
        return _named(table, options.image_column, "--image-column")
    sample, titles = _spread(table.rows), table.columns
    names = [[name_in(row[column]) for row in sample] for column in range(len(titles))]
    found = [{name for name in own if name in index} for own in names]
    ranks = {}
    for column, title in enumerate(titles):
        # Numbers fit numbered photos by chance, so whole names and usual titles come first.
        are_numbers = all(map(_is_plain_number, found[column]))
        if not (are_numbers and (_ROW_NUMBER.fullmatch(_unnumbered(title)) or titled_text(title))):
            is_whole = any("." in name for name in found[column])
            has_files = any(_is_file_name(name) and "://" not in name for name in names[column])
            ranks[column] = is_whole, not are_numbers, has_files or bool(found[column]), titled_image(title)
    best = [column for column, rank in ranks.items() if rank == max(ranks.values()) and any(rank)]
    if not best:
        _refuse(table, f"no column names a photo in {index.root}", "--image-column", range(len(titles)), CapdetError)
    most = max(len(found[column]) for column in best)
    # Names with an extension that are not found speak against numbers that are.
    best = [column for column in best if len(found[column]) * 2 > most or _is_file_name(names[column][0])] or best
    matches = [index.match(names[column])[0] for column in best]
    if len({tuple(map(own.get, names[column])) for column, own in zip(best, matches, strict=True)}) > 1:
        _refuse(table, "several columns could name the photos", "--image-column", best)
    return best[0]


def _named(table: Table, name: str, flag: str) -> int:
    if name in table.columns:
        return table.columns.index(name)
    keys = [title_key(column) for column in table.columns]
    if title_key(name) not in keys:
        _refuse(table, f"there is no column '{name}'", flag, range(len(keys)), CapdetError)
    return keys.index(title_key(name))


def _refuse(
    table: Table, cause: str, flag: str, columns: Sequence[int], error: type[CapdetError] = AmbiguousInput
) -> NoReturn:
    lines = [f"{table.path}: {cause}. Name one with {flag}."]
    for column in columns[:40]:
        cells = (str(row[column])[:40] for row in _spread(table.rows) if row[column] not in (None, ""))
        lines.append(f"  {examples([table.columns[column]])}: {examples(dict.fromkeys(cells)) or '(empty)'}")
    raise error("\n".join(lines))


def _spread(items: Sequence[Any]) -> Sequence[Any]:
    return items[:: max(1, len(items) // _SAMPLE_ROWS)]


def _unnumbered(title: str) -> str:
    return title_key(title).rstrip("0123456789")


def _is_file_name(text: str) -> bool:
    return is_photo_name(without_caption_number(text))


def _is_plain_number(name: str) -> bool:
    """A padded number, such as 00017, was made to name a file."""
    return name.isdecimal() and (len(name) == 1 or name[0] != "0")
