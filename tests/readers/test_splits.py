"""Declared splits are honoured, however they are declared."""

import json

import pytest

from capdet_d2.errors import CapdetError
from capdet_d2.readers import read_boxes, read_collection

FLAT, NESTED = "a.jpg b.jpg c.jpg", "train/a.jpg valid/b.jpg test/c.jpg"
ROWS = [("a", "train", "owl"), ("b", "val", "jay"), ("c", "test", "tit")]
FOLDERS = {"train": "train", "val": "valid", "test": "test"}
RECORDS = [{"filename": f"{name}.jpg", "split": split, "sentences": [{"raw": text}]} for name, split, text in ROWS]
BY_KEY = {split: [{"file": name, "text": text}] for name, split, text in ROWS}


@pytest.mark.parametrize(
    ("photos", "files"),
    [
        (FLAT, {"t.csv": "file,Usage,Vogel\n" + "\n".join(map(",".join, ROWS))}),
        (FLAT, {"t.json": json.dumps({"images": RECORDS})}),
        (FLAT, {"t.json": json.dumps(BY_KEY)}),
        (FLAT, {f"labels_{split}.csv": f"file,label\n{name},{text}" for name, split, text in ROWS}),
        (NESTED, {f"{FOLDERS[split]}/labels.csv": f"file,label\n{name}.jpg,{text}" for name, split, text in ROWS}),
        (NESTED, {f"{FOLDERS[split]}/{name}.txt": text for name, split, text in ROWS}),
        ("train/owl/a.jpg dev/jay/b.jpg Test/tit/c.jpg", {}),
    ],
)
def test_training_reads_the_train_split(lay_out, read, images, photos, files):
    lay_out(photos, files)
    for split, texts in [(None, "owl"), ("train,val", "jay owl"), ("test", "tit"), ("all", "jay owl tit")]:
        assert sorted(text for own in read(split=split).values() for text in own) == texts.split()
    assert "using train (1 photo) and leaving out val (1 photo), test (1 photo)" in read_collection(images).summary()


def test_a_yes_no_column_of_splits(lay_out, read):
    lay_out(FLAT, {"t.csv": "file,Vogel,is_valid\na.jpg,owl,False\nb.jpg,jay,True"})
    assert (read(), read(split="val")) == ({"a.jpg": ["owl"]}, {"b.jpg": ["jay"]})


def test_splits_that_reuse_names_stay_apart(lay_out, read):
    tables = {"train.csv": "file,label\n1.jpg,owl\n2.jpg,tit", "test.csv": "file,label\n1.jpg,jay"}
    lay_out("train/1.jpg train/2.jpg test/1.jpg", tables | {"sample_submission.csv": "file,label\n1.jpg,owl"})
    assert read(split="all") == {"train/1.jpg": ["owl"], "train/2.jpg": ["tit"], "test/1.jpg": ["jay"]}
    assert read("test.csv") == {"test/1.jpg": ["jay"]}


def test_a_column_outranks_the_folder_and_a_missing_split_is_refused(lay_out, read):
    lay_out("train/a.jpg val/b.jpg", {"t.csv": "file,split,text\na.jpg,train,an owl\nb.jpg,restval,a jay"})
    assert len(read()) == 2
    with pytest.raises(CapdetError, match="declare: train"):
        read(split="test")


BOX = "0 .5 .5 .2 .2"
XML = (
    "<annotation><object><name>owl</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    "</object></annotation>"
)


@pytest.mark.parametrize(
    ("photos", "files"),
    [
        (
            "images/one/a.jpg images/two/b.jpg images/three/c.jpg",
            {"data.yaml": "names: [owl]\ntrain: /home/me/set/images/one\nval: [./images/two/]\ntest: ../images/three"}
            | {f"labels/{name}.txt": BOX for name in ("one/a", "two/b", "three/c")},
        ),
        (
            "obj/a.jpg obj/b.jpg obj/c.jpg",
            {"obj.names": "owl", "train.txt": "data/obj/a.jpg", "valid.txt": "obj\\b.jpg", "test.txt": "obj/c.jpg"}
            | {f"obj/{name}.txt": BOX for name in "abc"},
        ),
        (NESTED, {"classes.txt": "owl"} | {name.replace("jpg", "txt"): BOX for name in NESTED.split()}),
        (
            "JPEGImages/a.jpg JPEGImages/b.jpg JPEGImages/c.jpg",
            {f"Annotations/{name}.xml": XML for name in "abc"}
            | {f"ImageSets/Main/{key}.txt": text for key, text in [("trainval", "a\nb"), ("val", "b"), ("test", "c")]},
        ),
    ],
)
def test_boxes_are_read_for_their_purpose(lay_out, images, photos, files):
    lay_out(photos, files)

    def stems(**choice):
        return "".join(sorted(entry.photo.path.stem for entry in read_boxes(images, images, **choice).photos))

    assert (stems(purpose="training"), stems(purpose="evaluation"), stems()) == ("a", "b", "abc")
    assert stems(purpose="evaluation", split="test") == "c"


def test_one_splits_folder_as_the_images_chooses_that_split(lay_out, images):
    splits = ("train", "valid", "test")
    labels = {f"{split}/labels/1.txt": f"{number} .5 .5 .2 .2" for number, split in enumerate(splits)}
    lay_out(" ".join(f"{split}/images/1.jpg" for split in splits), labels | {"data.yaml": "names: [owl, jay, tit]"})
    (entry,) = read_boxes(images / "data.yaml", images / "test/images", purpose="evaluation").photos
    assert (entry.photo.path, [box.category_id for box in entry.boxes]) == (images / "test/images/1.jpg", [2])
