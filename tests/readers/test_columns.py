"""A column is chosen only when it alone is plausible."""

import random

import pytest

from capdet_d2.errors import CapdetError

BIRDS = {"a.jpg": ["owl"], "b.jpg": ["jay"], "c.jpg": ["tit"]}
DISTRACTIONS = {
    "stage": ["train", "training", "train"],
    "camera_id": ["1", "2", "0"],
    "project": ["Wood watch"] * 3,
    "notes": ["", "wet lens", ""],
    "taken": ["2024-05-01 10:00", "2024-05-01T11:00:00Z", "02.05.2024"],
    "link": [f"https://example.org/{number}" for number in range(3)],
    "width": ["40", "640", "1024"],
    "checked": ["yes", "no", "yes"],
    "author": ["Ann", "Bo", "Ann"],
    "description": ["", "", ""],
    "category": ["bird"] * 3,
    "": ["0", "1", "2"],
}


@pytest.fixture
def table(lay_out, read):
    lay_out("a.jpg b.jpg c.jpg")

    def read_columns(columns, **options):
        columns = {"file": BIRDS, **columns}
        rows = [columns, *zip(*columns.values(), strict=True)]
        lay_out("", {"t.csv": "\n".join(map("\t".join, rows))})
        return read("t.csv", **options)

    return read_columns


@pytest.mark.parametrize("title", ["label", "Vogel", "caption", "Species"])
def test_the_labels_are_found_among_any_distractions(table, title):
    for seed in range(60):
        rng = random.Random(seed)
        columns = [(title, ["owl", "jay", "tit"]), *rng.sample(sorted(DISTRACTIONS.items()), rng.randint(1, 6))]
        rng.shuffle(columns)
        assert table(dict(columns)) == BIRDS, columns


@pytest.mark.parametrize(
    ("title", "other", "cells"),
    [
        ("Vogel", "ringed", ["yes", "no", "no"]),
        ("Vogel", "chicks", ["2", "0", "3"]),
        ("Vogel", "place", ["wood", "lake", "wood"]),
        ("Vogel", "comment", ["sharp", "dark", "far"]),
        ("Vogel", "caption", ["", "nice one", ""]),
        ("Vogel", "label", ["4", "0", "2"]),
        ("label", "description", ["at dusk", "in flight", "on a twig"]),
    ],
)
def test_rivals_are_listed_with_samples_and_the_flag_picks_one(table, title, other, cells):
    columns = {title: ["owl", "jay", "tit"], other: cells}
    with pytest.raises(
        CapdetError, match=f"--caption-column.*\n  {title}: owl, jay, tit\n  {other}: {max(cells[:2], key=bool)}"
    ):
        table(columns)
    assert table(columns, caption_column=title) == BIRDS


@pytest.mark.parametrize("title", ["label", "Vogel"])
def test_one_value_throughout_is_no_label(table, title):
    with pytest.raises(CapdetError, match="same for every photo"):
        table({title: ["owl"] * 3})


def test_a_column_for_each_tag_may_hold_counts_and_have_any_name(table):
    columns = {"text": ["1", "0", "0"], "label": ["0", "1", "0"], "cap": ["12", "3", "0"], "seen": ["1"] * 3}
    columns |= {"lid": ["no", "yes", "no"]}
    assert table(columns) == {"a.jpg": ["text", "cap"], "b.jpg": ["label", "cap", "lid"], "c.jpg": []}


@pytest.mark.parametrize("names", ["owl,jay", "owl..jay"])
def test_tag_columns_can_be_named(table, names):
    columns = {"place": ["wood", "lake", "wood"], "owl": ["1", "0", "0"], "jay": ["1", "1", "0"]}
    assert table(columns, caption_column=names) == {"a.jpg": ["owl", "jay"], "b.jpg": ["jay"], "c.jpg": []}


def test_an_odd_cell_among_yes_and_no_is_named(table):
    with pytest.raises(CapdetError, match="'owl' holds 'maybe'"):
        table({"owl": ["1", "0", "maybe"]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",shot,text\n1,2,an owl\n2,3,a jay", {"2.jpg": ["an owl"], "3.jpg": ["a jay"]}),
        ("id,image_id,text\n1,2,an owl\n2,3,a jay", {"2.jpg": ["an owl"], "3.jpg": ["a jay"]}),
        ("id,label\n2,1\n3,2", {"2.jpg": ["1"], "3.jpg": ["2"]}),
        ("id,shot,text\n1,2,an owl\n2,3,a jay", "--image-column.\n  id: 1, 2\n  shot: 2, 3"),
        ("index,text\n1,an owl\n2,a jay", "no column names a photo"),
        ("id,file,text\n1,x.jpg,an owl\n2,y.jpg,a jay", "photo not found: x.jpg"),
    ],
)
def test_row_numbers_are_not_taken_for_photos(lay_out, read, text, expected):
    lay_out("1.jpg 2.jpg 3.jpg", {"t.csv": text})
    if isinstance(expected, dict):
        assert read("t.csv") == expected
    else:
        with pytest.raises(CapdetError, match=expected):
            read("t.csv")


def test_an_ambiguous_table_is_not_passed_over_for_another(lay_out, read):
    lay_out("a.jpg b.jpg", {"a.csv": "file,x,y\na.jpg,owl,wood\nb.jpg,jay,lake", "b.csv": "file,z\na.jpg,p\nb.jpg,q"})
    with pytest.raises(CapdetError, match=r"a\.csv: several columns"):
        read()


def test_spaces_separate_tags_when_the_classes_or_a_flag_say_so(table):
    columns = {"tags": ["owl", "owl jay", "jay owl tit"]}
    apart = {"a.jpg": ["owl"], "b.jpg": ["owl", "jay"], "c.jpg": ["jay", "owl", "tit"]}
    assert table(columns, classes=["Owl", "jay"]) == table(columns, tag_separator="space") == apart
    assert table(columns, classes=["owl", "jay", "owl jay"])["b.jpg"] == ["owl jay"]
    assert table({"tags": ["barn owl", "owl", "blue jay"]})["a.jpg"] == ["barn owl"]
    with pytest.raises(CapdetError, match="--tag-separator space"):
        table({"tags": ["owl tit", "owl jay", "jay owl tit"]})
