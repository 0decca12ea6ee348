import argparse
import json

import pytest

from capdet_d2.commands import check
from capdet_d2.errors import CapdetError
from capdet_d2.readers import ClassName, read_classes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_classes(tmp_path, encoding):
    text = '# mine\r\nhot  dog \r\n\r\n"café: bistro, diner",,\r\nHot Dog: frank\r\n007\r\n'
    (tmp_path / "classes.txt").write_bytes(text.encode(encoding))
    expected = [ClassName("hot dog", ("frank",)), ClassName("café", ("bistro", "diner")), ClassName("007", ())]
    assert read_classes(tmp_path / "classes.txt") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n", "no class"), ("cat, dog", "one class a line"), ("\n".join(map(str, range(10_001))), "limit of 10,000")],
    ids=["empty", "one line", "too many"],
)
def test_class_faults(tmp_path, text, message):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(CapdetError, match=message):
        read_classes(tmp_path / "classes.txt")


@pytest.fixture
def run_check(images, add_photo, capsys):
    add_photo("a.jpg")
    add_photo("lonely.jpg")
    (images / "broken.jpg").write_text("no photo")
    (images / "captions.csv").write_text("file,caption\na.jpg,Two dogs\nbroken.jpg,A cat\ngone.jpg,A cat\n")

    def run(*flags):
        parser = argparse.ArgumentParser()
        check.add_arguments(parser)
        check.run(parser.parse_args(["--images", str(images), *flags]))
        return capsys.readouterr().out

    return run


def test_json_has_only_usable_photos(run_check):
    assert json.loads(run_check("--json")) == {
        "file_name": "a.jpg",
        "width": 40,
        "height": 30,
        "captions": ["Two dogs"],
    }


def test_report_tells_what_is_used_skipped_and_lacking(run_check, tmp_path):
    (tmp_path / "classes.txt").write_text("dog\ncat\n")
    report = run_check("--classes", str(tmp_path / "classes.txt"))
    for part in ["1 photo with 1 caption", "not found: gone.jpg", "no caption: lonely.jpg", "not a photo: broken.jpg"]:
        assert part in report
    assert "1  dog" in report
    assert "Never mentioned: cat" in report


def test_boxes_are_listed_with_or_without_captions(run_check, images, lay_out):
    lay_out("", {"../set/lonely.txt": "0 .5 .5 .5 .2", "../set/classes.txt": "owl"})
    flags = "--boxes", str(images.parent / "set")
    captioned, boxed = map(json.loads, run_check("--json", *flags).splitlines())
    assert "boxes" not in captioned
    assert (boxed["captions"], boxed["boxes"]) == ([], [{"label": "owl", "bbox": [10, 12, 20, 6]}])
    (images / "captions.csv").unlink()
    assert run_check(*flags) == "Using 1 real box on 1 photo.\n\nBoxes of each class:\n        1  owl\n"
