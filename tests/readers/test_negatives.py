"""No label means unknown, unless the files say "none". A folder's meaning comes from what stands beside it."""

import pytest

from capdet_d2.errors import CapdetError


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.jpg,owl\nb.jpg,None\nc.jpg,",
        "file,tags\na.jpg,owl;none\nb.jpg,empty\nc.jpg,N/A",
        "file,owl\na.jpg,1\nb.jpg,0\nc.jpg,",
        "file,owl,jay\na.jpg,2,NA\nb.jpg,0,0\nc.jpg,NA,NA",
        "file,label,confidence\na.jpg,owl,1\na.jpg,jay,0\nb.jpg,owl,0\nc.jpg,,",
        '[{"file": "a.jpg", "tags": ["owl"]}, {"file": "b.jpg", "tags": ["none"]}, {"file": "c.jpg", "tags": []}]',
    ],
)
def test_only_a_stated_absence_is_a_negative(lay_out, read, text):
    lay_out("a.jpg b.jpg c.jpg unlisted.jpg", {"t.txt": text})
    assert read("t.txt") == {"a.jpg": ["owl"], "b.jpg": []}
    assert read("t.txt", keep_untagged=True) == {"a.jpg": ["owl"], "b.jpg": [], "c.jpg": []}


def test_a_missing_text_file_is_no_negative(lay_out, read):
    lay_out("a.jpg b.jpg c.jpg", {"a.txt": "owl, jay", "b.txt": "none"})
    assert read(tags=True) == {"a.jpg": ["owl", "jay"], "b.jpg": []}


def test_a_listed_class_may_be_called_empty(lay_out, read):
    lay_out("empty/1.jpg full/2.jpg")
    assert read() == {"empty/1.jpg": [], "full/2.jpg": ["full"]}
    assert read(classes=["Empty", "full"])["empty/1.jpg"] == ["empty"]


@pytest.mark.parametrize(
    "tags",
    [
        {"ship/1.jpg": "ship", "train/2.jpg": "train", "3.jpg": None},
        {"train/ship/1.jpg": "ship", "train/train/2.jpg": "train", "test/3.jpg": None, "test/test/4.jpg": None},
        {"export/images/owl/1.jpg": "owl", "export/images/jay/2.jpg": "jay"},
        {"owl/images/1.jpg": "owl", "jay/images/2.jpg": "jay", "unsorted/3.jpg": None},
        {"owl/train/1.jpg": "owl", "owl/test/2.jpg": None, "jay/train/3.jpg": "jay"},
        {"seg_train/owl/1.jpg": "owl", "seg_train/jay/2.jpg": "jay", "seg_test/owl/3.jpg": None},
        {"owl/1.jpg": "owl", "jay/2.jpg": "jay", "test/owl/3.jpg": None},
        {"2023/05/owl/1.jpg": "owl", "2024/11/jay/2.jpg": "jay"},
        {"toy_train/1.jpg": "toy_train", "test_tube/2.jpg": "test_tube"},
        {"0/1.jpg": "0", "17/2.jpg": "17"},
    ],
)
def test_folders(lay_out, read, tags):
    lay_out(" ".join(tags))
    assert read() == {name: [tag] for name, tag in tags.items() if tag}


@pytest.mark.parametrize("photos", ["2023/1.jpg 2024/2.jpg", "train/1.jpg test/2.jpg", "owl/1.jpg 2.jpg"])
def test_folders_that_tell_nothing(lay_out, read, photos):
    lay_out(photos)
    with pytest.raises(CapdetError, match="no captions or tags"):
        read()


def test_a_test_folder_beside_classes_needs_a_word_from_the_user(lay_out, read):
    lay_out("mask/1.jpg swab/2.jpg test/3.jpg")
    with pytest.raises(CapdetError, match=r"folder test .* --classes"):
        read()
    assert "test/3.jpg" not in read(classes=["mask", "swab"])
    assert read(classes=["mask", "test"])["test/3.jpg"] == read(tags_from="folders")["test/3.jpg"] == ["test"]
