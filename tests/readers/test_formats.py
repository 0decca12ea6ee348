"""Every format gives the same records from the same content."""

import csv
import gzip
import io
import json
import tarfile

import pyarrow
import pyarrow.parquet
import pytest

from capdet_d2.errors import CapdetError
from capdet_d2.readers import ReadOptions, UnreadablePhoto, load_photo, read_collection
from capdet_d2.storage.files import file_digest

CAPTIONS = {
    "007.JPG": ("NA", "1984"),
    "café au lait.png": ('A "tall" cup, hot; sweet', "crème brûlée"),
    "a/1.jpg": ("A dog runs",),
    "b/1.jpg": ("=1+1 <b>cats</b>",),
}
SIZES = {name: (40 + number, 30) for number, name in enumerate(CAPTIONS)}
PAIRS = [(name, caption) for name, captions in CAPTIONS.items() for caption in captions]


@pytest.fixture
def photos(images, add_photo):
    for name, size in SIZES.items():
        add_photo(name, size)
    return images


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def write_shard(path, members, kind=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w", format=kind) as shard:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            shard.addfile(member, io.BytesIO(data))


def coco():
    names = list(CAPTIONS)
    return {
        "images": [{"id": 10 + n, "file_name": name, "width": 1, "height": 1} for n, name in enumerate(names)],
        "annotations": [{"image_id": str(10 + names.index(name)), "caption": text} for name, text in PAIRS],
    }


def karpathy():
    images = []
    for name, captions in CAPTIONS.items():
        folder, _, base = name.rpartition("/")
        sentences = [{"raw": text, "tokens": text.split()} for text in captions]
        images.append({"filepath": folder, "filename": base, "imgid": 1, "sentids": [1], "sentences": sentences})
    return {"images": images, "dataset": "mine"}


JSON_LINES = "\n".join(json.dumps({"file_name": name, "text": texts}) for name, texts in CAPTIONS.items())
FILES = {
    "coco.json": json.dumps(coco()),
    "karpathy.json": json.dumps(karpathy()),
    "map.json": json.dumps(CAPTIONS),
    "records.json": json.dumps([{"image": name, "caption": text} for name, text in PAIRS], indent=1),
    "pandas.json": json.dumps({"file": dict(enumerate(CAPTIONS)), "text": dict(enumerate(CAPTIONS.values()))}),
    "metadata.jsonl": JSON_LINES,
    "metadata.csv": as_csv([("file_name", "text"), *PAIRS]),
    "table.tsv": as_csv([("Description", "Image Path"), *(pair[::-1] for pair in PAIRS)], "\t"),
    "bare.csv": as_csv(PAIRS),
    "wide.csv": as_csv([("photo", "caption 1", "caption 2"), *((name, *texts) for name, texts in CAPTIONS.items())]),
    "lists.csv": as_csv([("photo", "raw"), *((name, list(texts)) for name, texts in CAPTIONS.items())]),
    "Flickr8k.token.txt": "".join(f"{name}#{n}\t{text}\n" for n, (name, text) in enumerate(PAIRS)),
    "spaced.txt": "".join(f"{name} {text}\n" for name, text in PAIRS),
    "results.csv": "image_name| comment_number| comment\n" + "".join(f"{name}| 0| {text}\n" for name, text in PAIRS),
}


def assert_complete(collection):
    found = [(photo.file_name, (photo.width, photo.height), photo.captions) for photo in collection.photos]
    assert found == [(name, SIZES[name], CAPTIONS[name]) for name in sorted(CAPTIONS)]
    assert [load_photo(photo.path).size for photo in collection.photos] == [size for _, size, _ in found]
    assert collection.skipped == []
    assert not any(photo.tagged for photo in collection.photos)


@pytest.mark.parametrize("name", FILES)
def test_file_is_read_when_named_or_found(photos, name):
    path = write(photos / name, FILES[name])
    assert_complete(read_collection(photos, path))
    assert_complete(read_collection(photos))


def test_coco_ids_are_kept(photos):
    collection = read_collection(photos, write(photos / "c.json", FILES["coco.json"]))
    assert [photo.image_id for photo in collection.photos] == [10, 12, 13, 11]


def test_parquet(photos):
    table = pyarrow.table({"path": list(CAPTIONS), "TEXT": list(CAPTIONS.values())})
    pyarrow.parquet.write_table(table, photos / "table.parquet")
    assert_complete(read_collection(photos, photos / "table.parquet"))


def test_parquet_that_holds_the_photos(photos, tmp_path):
    (tmp_path / "hub").mkdir()
    cells = [{"bytes": (photos / name).read_bytes(), "path": name} for name in CAPTIONS]
    table = pyarrow.table({"image": cells, "caption": list(CAPTIONS.values())})
    pyarrow.parquet.write_table(table, tmp_path / "hub/train.parquet")
    assert_complete(read_collection(tmp_path / "hub"))


def test_text_files_beside_photos(photos):
    for name, captions in CAPTIONS.items():
        (photos / name).with_suffix(".txt").write_text("\r\n".join(captions), encoding="utf-16")
    assert_complete(read_collection(photos))


def test_each_split_has_its_own_metadata(images, add_photo):
    every = ReadOptions(split="all")
    for split in ("test", "train"):
        add_photo(f"{split}/1.jpg")
        write(images / split / "metadata.jsonl", json.dumps({"file_name": "1.jpg", "text": split}))
    found = [(photo.file_name, photo.captions) for photo in read_collection(images, None, every).photos]
    assert found == [("test/1.jpg", ("test",)), ("train/1.jpg", ("train",))]


@pytest.fixture
def shards(photos, tmp_path):
    (tmp_path / "shards").mkdir()
    members = {}
    for name, captions in CAPTIONS.items():
        stem = name.rpartition(".")[0]
        members |= {name: (photos / name).read_bytes(), f"{stem}.txt": "\n".join(captions).encode()}
        members[f"{stem}.json"] = b'{"status": "success"}'
    write_shard(tmp_path / "shards/00000.tar", members)
    write(tmp_path / "shards/00000_stats.json", "{}")
    return tmp_path / "shards"


def test_a_plain_shard_is_read_where_it_lies(shards, tmp_path):
    assert_complete(read_collection(shards))
    assert_complete(read_collection(shards / "00000.tar"))
    assert [path.suffix for path in (tmp_path / "cache").rglob("*") if path.is_file()] == [".json"]


@pytest.mark.parametrize("name", ["0.tar.gz", "misnamed.tar"])
def test_a_compressed_shard_is_unpacked_once_and_a_damaged_cache_is_remade(shards, name, monkeypatch):
    plain = shards / "00000.tar"
    (shards / name).write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    first = read_collection(shards)
    assert_complete(first)
    first.photos[0].path.write_bytes(b"damaged")
    assert_complete(read_collection(shards))
    monkeypatch.delattr(tarfile, "open")
    assert_complete(read_collection(shards / name))


@pytest.mark.parametrize("kind", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_photos_with_long_names_are_read_in_place(photos, tmp_path, kind):
    data, stem = (photos / "007.JPG").read_bytes(), "folder/" * 20 + "café" * 30
    write_shard(tmp_path / "0.tar", {"first.txt": b"x", f"{stem}.jpg": data, f"{stem}.txt": b"a dog"}, kind)
    (photo,) = read_collection(tmp_path / "0.tar").photos
    assert file_digest(photo.path) == file_digest(photos / "007.JPG")


@pytest.mark.parametrize("padding", [0, 1, 5000])
def test_a_shard_written_anew_never_gives_another_photo(photos, tmp_path, padding):
    data = (photos / "007.JPG").read_bytes()
    write_shard(tmp_path / "0.tar", {"a.txt": b"a dog", "a.jpg": data})
    (photo,) = read_collection(tmp_path / "0.tar").photos
    write_shard(tmp_path / "0.tar", {"b.txt": b"x" * padding, "b.jpg": data})
    with pytest.raises(UnreadablePhoto, match="not found"):
        load_photo(photo.path)


def test_shard_cut_short_keeps_its_start(shards):
    path = shards / "00000.tar"
    with tarfile.open(path) as shard:
        cut = shard.getmember("a/1.jpg").offset_data + 10
    path.write_bytes(path.read_bytes()[:cut])
    collection = read_collection(shards)
    assert len(collection.photos) == 2
    assert "cut short: 00000.tar" in collection.summary()


def test_names_in_shards_stay_inside_them_and_apart(shards, photos, tmp_path):
    data = (photos / "007.JPG").read_bytes()
    write_shard(shards / "1.tar", {"../up.jpg": data, "../up.txt": b"up", "007.JPG": data, "007.txt": b"other"})
    found = {photo.file_name: photo for photo in read_collection(shards).photos}
    assert found["up.jpg"].path.resolve().is_relative_to(shards / "1.tar")
    assert not list(tmp_path.rglob("up.*"))
    assert (found["00000.tar/007.JPG"].captions, found["1.tar/007.JPG"].captions) == (("NA", "1984"), ("other",))


def test_several_sources_are_not_guessed_between(photos):
    for name in ("coco.json", "bare.csv"):
        write(photos / name, FILES[name])
    with pytest.raises(CapdetError, match=r"bare\.csv.*coco\.json.*--captions"):
        read_collection(photos)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"images": [', "not valid JSON at line 1"),
        ("a.jsonl", '{"file": "007.JPG"}\n{"file": 1,}', "line 2"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '{"images": [], "annotations": [{"bbox": []}]}', "not the one with boxes"),
        ("a.json", "[1]", "record 1"),
        ("a.csv", "\n", "is empty"),
        ("a.csv", "file,caption\n", "no rows"),
        ("a.csv", "file,caption\nother.jpg,a dog", "photo not found: other.jpg"),
        (
            "a.csv",
            "file,english,french\n007.JPG,a dog,un chien",
            "--caption-column.\n  english: a dog\n  french: un chien",
        ),
        ("a.csv", "before,after,caption\na/1.jpg,b/1.jpg,a dog", "--image-column.\n  before: a/1.jpg\n  after: b/1"),
        ("a.csv", "file,caption,width\n007.JPG,a dog, brown,40", "line 2.*quotation marks"),
        ("a.csv", "file,caption\n007.JPG," + "dog " * 6000, "longer than 20,000"),
        ("a.csv", "file,caption\n007.JPG," + "dog " * 60000, "longer than 20,000"),
        ("a.csv", "file,caption,author\n007.JPG,,Me", "missing or empty"),
        ("a.csv", "file,width\n007.JPG,40", "missing or empty"),
        ("a.csv", "file,caption,label\n007.JPG,a dog, brown,dog", "line 2.*quotation marks"),
        ("a.parquet", "text", "as Parquet"),
        ("a.xlsx", "text", "as CSV"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_name_their_cause(photos, name, text, message):
    with pytest.raises(CapdetError, match=message):
        read_collection(photos, write(photos.parent / name, text))


def test_flags_name_columns(photos):
    path = write(photos / "a.csv", "before,after,english,french\na/1.jpg,b/1.jpg,a dog,un chien")
    (photo,) = read_collection(photos, path, ReadOptions(image_column="After", caption_column="french")).photos
    assert (photo.file_name, photo.captions) == ("b/1.jpg", ("un chien",))
