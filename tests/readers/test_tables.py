"""Tables as spreadsheets and people save them, and the names in them."""

import csv
import io
import random
import unicodedata
from pathlib import Path

import pytest

from capdet_d2.readers import ReadOptions, read_collection
from capdet_d2.readers.names import AMBIGUOUS, NOT_FOUND, PhotoIndex

NAMES = ["007.JPG", "my trip/café.jpg", "a/1.jpg", "b/1.jpg", "x, y.png"]
WORDS = ["dog", "NA", "1984", '"hi"', "a,b", "c;d", "e|f", "g\th", "two\nlines", "café", "it’s", '12"', "#1", "text"]


def captions_in(images, text, saved_as="utf-8", **options):
    path = images.parent / "captions.csv"
    path.write_bytes(text.encode(saved_as))
    return {photo.file_name: photo.captions for photo in read_collection(images, path, ReadOptions(**options)).photos}


def test_any_saved_table_reads_back(images, add_photo):
    for name in NAMES:
        add_photo(name)
    spellings = [str, str.upper, "./{}".format, "/home/me/pics/{}".format, " {} ".format]
    spellings += [lambda name: unicodedata.normalize("NFD", name), lambda name: "C:\\old\\" + name.replace("/", "\\")]
    for seed in range(400):
        rng = random.Random(seed)
        expected = {name: (" ".join(rng.choices(WORDS, k=rng.randint(1, 4))),) for name in NAMES}
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
        spell = rng.choice(spellings[:5] if encoding == "cp1252" else spellings)
        header = rng.choice([["n", "file_name", "caption"], ["", "File Name", " CAPTION "], ["nr", "Bild", "Inhalt"]])
        order = rng.sample(range(3), 3)
        rows = [header, *([n, spell(name), texts[0]] for n, (name, texts) in enumerate(expected.items()))]
        rows = [[row[column] for column in order] for row in rows]
        rows.insert(rng.randint(0, len(rows)), rng.choice([[], ["", "", ""]]))
        rows[:0] = rng.choice([[], [["My photos, 2024"]], [["Captions", "", ""], []], [["Exported", "today"]]])
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(text, delimiter=rng.choice(",;\t|"), quoting=quoting).writerows(rows)
        named = "cp1252" if spell is str.upper else None  # One capital accent is too little to go by.
        assert captions_in(images, text.getvalue(), encoding, encoding=named) == expected, (seed, text.getvalue())


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ('a.jpg\t"Stop\nb.jpg\tis 12"\n', '"Stop', 'is 12"'),
        ('a.jpg#0\t" Stop " sign\nb.jpg#0\tcat\n', '" Stop " sign', "cat"),
        ("file,caption\na.jpg,a dog, a cat\nb.jpg,cat,,\n", "a dog, a cat", "cat"),
        ("a.jpg,a dog, a cat\nb.jpg,red, green\n", "a dog, a cat", "red, green"),
        ('sep=;\nfile; caption\na.jpg; "x; y"\nfile; caption\nb.jpg; z', "x; y", "z"),
        ("file,caption\na.jpg,hot\xa0dog\nb.jpg,cat\0", "hot dog", "cat"),
        ("id,caption\ra,dog\rb,cat\r", "dog", "cat"),
        ("caption,file\nlike b.jpg,a.jpg\ncat,b.jpg", "like b.jpg", "cat"),
        ("a.jpg|0|a dog\nb.jpg|1|a cat", "a dog", "a cat"),
        ("file,a,b\na.jpg,1,0\nb.jpg,0,1", "a", "b"),
        ("file,caption\na.jpg,1\nb.jpg,0", "1", "0"),
    ],
)
def test_typed_tables(images, add_photo, text, first, second):
    add_photo("a.jpg")
    add_photo("b.jpg")
    assert captions_in(images, text) == {"a.jpg": (first,), "b.jpg": (second,)}


def test_an_encoding_can_be_named(images, add_photo):
    add_photo("a.jpg")
    assert captions_in(images, "a.jpg,żółw", "cp1250", encoding="cp1250") == {"a.jpg": ("żółw",)}


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("only.jpg", "cats/only.jpg"),
        ("https://example.org/x/top%20one.jpg?w=3", "top one.jpg"),
        ("139", "000139.jpg"),
        ("Twin.jpg", "Twin.jpg"),
        ("1.jpg", AMBIGUOUS),
        ("TWIN.jpg", AMBIGUOUS),
        ("dogs/only.jpg", NOT_FOUND),
        ("birds/only.jpg", NOT_FOUND),
        ("dogs/top one.jpg", NOT_FOUND),
        ("../top one.jpg", NOT_FOUND),
        ("top one.png", NOT_FOUND),
    ],
)
def test_names_find_their_own_photo_only(name, meant):
    files = ["cats/1.jpg", "dogs/1.jpg", "cats/only.jpg", "top one.jpg", "000139.jpg", "Twin.jpg", "twin.jpg"]
    found, skipped = PhotoIndex(Path("pics"), files).match([name])
    assert (found.get(name) or skipped[0].reason) == meant


def test_names_in_different_folders_never_share_a_photo():
    index = PhotoIndex(Path("pics"), ["1.jpg"])
    assert index.match(["a/1.jpg", "b/1.jpg"])[0] == {}
    assert index.match(["a/1.jpg", "pics/1.jpg"])[0] == {"pics/1.jpg": "1.jpg"}
