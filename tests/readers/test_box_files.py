import json

import numpy as np
import pytest
from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.readers import load_photo, read_boxes


def write_coco(path, bbox=(4, 6, 20, 12), size=(40, 30), category=90):
    images = [{"id": 5, "file_name": "a.jpg", "width": size[0], "height": size[1]}, {"id": 6, "file_name": "b.jpg"}]
    annotations = [{"image_id": 5, "category_id": category, "bbox": bbox, "iscrowd": 1}]
    categories = [{"id": 7, "name": "no"}, {"id": 90, "name": "dog"}]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def test_coco_keeps_ids_and_counts_missing_photos(images, add_photo, tmp_path):
    add_photo("a.jpg")
    collection = read_boxes(write_coco(tmp_path / "set/boxes.json", size=(1, 1)), images)
    (boxed,) = collection.photos
    assert collection.categories == {7: "no", 90: "dog"}
    assert [(box.category_id, box.xyxy, box.crowd) for box in boxed.boxes] == [(90, (4, 6, 24, 18), True)]
    assert (boxed.photo.image_id, [item.file_name for item in collection.skipped]) == (5, ["b.jpg"])


def test_photos_beside_the_file_are_found(images, add_photo, tmp_path):
    add_photo("a.jpg")
    beside = add_photo("../set/images/b.jpg").resolve()
    collection = read_boxes(write_coco(tmp_path / "set/boxes.json"), images)
    assert [boxed.photo.path for boxed in collection.photos] == [images / "a.jpg", beside]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_stored_pixels_are_turned(images, tmp_path, orientation):
    image, exif = Image.new("L", (40, 30)), Image.Exif()
    image.paste(255, (4, 6, 24, 18))
    exif[274] = orientation
    image.save(images / "a.jpg", exif=exif, quality=95)
    (boxed,) = read_boxes(write_coco(tmp_path / "set/boxes.json"), images).photos
    ys, xs = np.nonzero(np.asarray(load_photo(boxed.photo.path))[..., 0] > 128)
    assert boxed.boxes[0].xyxy == (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"bbox": [1, 2]}, "four numbers"), ({"category": 1}, "category_id 1"), ({"size": (80, 60)}, "another size")],
)
def test_coco_faults(images, add_photo, tmp_path, change, message):
    add_photo("a.jpg")
    with pytest.raises(CapdetError, match=message):
        read_boxes(write_coco(tmp_path / "set/boxes.json", **change), images)


@pytest.mark.parametrize("line", ["1 0.35 0.4 0.5 0.4", "1\t0,35 0,4 0,5 0,4 0,9\r\n\r\n", "1 .1 .2 .6 .2 .6 .6"])
@pytest.mark.parametrize(("file", "names"), [("data.yaml", "names: [no, dog]"), ("classes.txt", "no\ndog\n")])
def test_yolo(images, add_photo, tmp_path, line, file, names):
    add_photo("a.jpg")
    add_photo("../set/images/train/empty.jpg")
    (tmp_path / "set/labels/train").mkdir(parents=True)
    (tmp_path / "set/labels/train/a.txt").write_text(line)
    (tmp_path / "set" / file).write_text(names)
    collection = read_boxes(tmp_path / "set", images)
    first, second = collection.photos
    assert collection.categories == {0: "no", 1: "dog"}
    assert (first.boxes[0].category_id, first.boxes[0].xyxy) == (1, pytest.approx((4, 6, 24, 18)))
    assert (second.photo.file_name, second.boxes) == ("images/train/empty.jpg", [])


@pytest.mark.parametrize(("line", "message"), [("0 14 12 20 12", "fractions"), ("2 .5 .5 .1 .1", "class 2")])
def test_yolo_faults(images, add_photo, line, message):
    add_photo("a.jpg").with_suffix(".txt").write_text(line)
    (images / "data.yaml").write_text("names:\n  0: cat\n")
    with pytest.raises(CapdetError, match=f"line 1.*{message}"):
        read_boxes(images / "data.yaml", images)


@pytest.mark.parametrize(("name", "is_found"), [("images/0a1b2c3d-day_a.jpg", True), ("20240131-a.jpg", False)])
def test_a_copy_s_name_finds_the_original_but_a_date_is_no_prefix(images, add_photo, tmp_path, name, is_found):
    original = add_photo("day/a.webp")
    add_photo("b.jpg")
    path = write_coco(tmp_path / "set/boxes.json")
    path.write_text(path.read_text().replace("a.jpg", name))
    assert (original in [entry.photo.path for entry in read_boxes(path, images).photos]) == is_found


def test_an_archive_is_refused_by_name(images, tmp_path):
    with pytest.raises(CapdetError, match="Unpack it"):
        read_boxes(tmp_path / "task.zip", images)
