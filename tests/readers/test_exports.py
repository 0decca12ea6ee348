"""What other programs export."""

import json
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from capdet_d2.errors import CapdetError
from capdet_d2.readers import find_photos, read_boxes
from capdet_d2.storage.ownership import Manifest


def test_google_takeout(lay_out, read):
    long = "x" * 50
    sidecars = {
        "a.jpg.json": "An owl",
        "b.jpg.supplemental-metadata.json": "A jay",
        "b.jpg.supplemental-metadata(1).json": "A tit",
        "c.jpg.supplemental-me.json": "",
        f"{long[:46]}.json": "A crow",
        "metadata.json": "The album",
    }
    files = {f"Trip/{name}": json.dumps({"title": name, "description": text}) for name, text in sidecars.items()}
    lay_out(f"Trip/a.jpg Trip/a-edited.jpg Trip/b.jpg Trip/b(1).jpg Trip/c.jpg Trip/{long}.jpg", files)
    expected = {"a": "An owl", "a-edited": "An owl", "b": "A jay", "b(1)": "A tit", long: "A crow"}
    assert read() == {f"Trip/{stem}.jpg": [text] for stem, text in expected.items()}


@pytest.mark.parametrize("several", [False, True])
def test_class_label_numbers(images, add_photo, read, several):
    label = {"_type": "ClassLabel", "names": ["owl, barn", "jay"]}
    features = {"kind": {"_type": "List", "feature": label} if several else label}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for file, numbers in {"train-0": [0, 0], "train-1": [1, -1], "test-0": [1]}.items():
        data = [add_photo(f"../{file}.jpg", (40 + len(file) + n, 30 + numbers[0])).read_bytes() for n in (0, 1)]
        cells = [{"bytes": data[n], "path": f"{file}-{n}.jpg"} for n in range(len(numbers))]
        table = pyarrow.table(
            {"image": cells, "kind": [[n] for n in numbers] if several else numbers}, metadata=metadata
        )
        pyarrow.parquet.write_table(table, images / f"{file}.parquet")
    assert read() == {"train-0-0.jpg": ["owl, barn"], "train-0-1.jpg": ["owl, barn"], "train-1-0.jpg": ["jay"]}


def test_img2dataset_parquet(images, add_photo, read):
    columns = {
        "caption": ["An owl", "A jay"],
        "url": ["https://example.org/o.jpg", "https://example.org/j.jpg"],
        "key": ["000000001", "000000002"],
        "status": ["success", "failed_to_download"],
        "jpg": [add_photo("../x.jpg").read_bytes(), None],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), images / "00000.parquet")
    assert read() == {"000000001.jpg": ["An owl"]}


def test_coco_camera_traps(lay_out, read):
    data = {
        "images": [{"id": name, "file_name": f"{name}.jpg"} for name in "abc"],
        "categories": [{"id": 0, "name": "empty"}, {"id": 4, "name": "owl"}],
        "annotations": [{"image_id": "a", "category_id": 4, "count": 2}, {"image_id": "b", "category_id": 0}],
    }
    lay_out("a.jpg b.jpg c.jpg", {"traps.json": json.dumps(data)})
    assert read() == {"a.jpg": ["owl"], "b.jpg": []}


@pytest.mark.parametrize(
    "name",
    [
        "/data/upload/3/0fa81c2e-my_owl_1.jpg",
        "/data/local-files/?d=pics/wood/my%20owl%20%281%29.jpg",
        "my%20owl%20(1).jpg",
    ],
)
def test_label_studio(add_photo, lay_out, read, name):
    add_photo("wood/my owl (1).jpg")
    answer = {"choices": ["owl", "tree"]}
    short = {"id": 1, "image": name, "choice": answer, "lead_time": 1.5}
    full = {"id": 1, "data": {"image": name}, "annotations": [{"result": [{"from_name": "choice", "value": answer}]}]}
    for task in (short, full):
        lay_out("", {"export.json": json.dumps([task])})
        assert read() == {"wood/my owl (1).jpg": ["owl", "tree"]}


def write_workbook(path, sheets):
    def cell(value):
        return f"<c><v>{value}</v></c>" if isinstance(value, int) else f'<c t="str"><v>{value}</v></c>'

    with zipfile.ZipFile(path, "w") as book:
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="r"><sheets>{listed}</sheets></workbook>')
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        links = "".join(f'<Relationship Id="{n}" Type="{kind}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        main = f'<Relationship Id="book" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        for name, rows in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>")


def test_workbook(images, lay_out, read):
    lay_out("007.jpg 8.jpg 9.jpg", {"~$birds.xlsx": "Excel's lock"})
    header = ["Photo", "Description"]
    sheets = {
        "Notes": [["Ask Ann"]],
        "Train": [["My birds"], [], header, [7, "Сова"], [8, 1984]],
        "Test": [header, [9, "A"]],
    }
    write_workbook(images / "birds.xlsx", sheets)
    assert read() == read("birds.xlsx") == {"007.jpg": ["Сова"], "8.jpg": ["1984"]}


def voc(name, file_name="stale.jpg"):
    return (
        f'<?xml version="1.0" encoding="GBK"?><annotation><filename>{file_name}</filename><object><name>{name}</name>'
        "<difficult>1</difficult><bndbox><xmin>5</xmin><ymin>7.5</ymin><xmax>24</xmax><ymax>18</ymax></bndbox>"
        "</object></annotation>"
    )


def boxes_in(source, images):
    collection = read_boxes(source, images)
    return {e.photo.file_name: [collection.categories[box.category_id] for box in e.boxes] for e in collection.photos}


def test_voc_boxes(lay_out, images):
    files = {"../xml/a.xml": voc("猫"), "../xml/7.xml": voc("owl", "b.jpg"), "../xml/c.xml": "<annotation/>"}
    lay_out("a.jpg b.jpg c.jpg unseen.jpg", files | {"../xml/classes.txt": "owl"})
    assert boxes_in(images.parent / "xml", images) == {"a.jpg": ["猫"], "b.jpg": ["owl"], "c.jpg": []}
    (box,) = read_boxes(images.parent / "xml/a.xml", images).photos[0].boxes
    assert (box.xyxy, box.crowd) == ((4, 6.5, 24, 18), True)
    lay_out("", {"../xml/a.xml": voc("owl").replace("24", "")})
    with pytest.raises(CapdetError, match=r"a\.xml: each object needs"):
        read_boxes(images.parent / "xml", images)


def test_each_folder_may_have_its_own_yolo_classes(lay_out, images):
    line = "0 .5 .5 .2 .2"
    lay_out("x/1.jpg y/1.jpg", {"x/1.txt": line, "y/1.txt": line, "x/classes.txt": "owl", "y/classes.txt": "jay\nowl"})
    assert boxes_in(images, images) == {"x/1.jpg": ["owl"], "y/1.jpg": ["jay"]}


def test_yolo_files_beside_photos_do_not_hide_the_captions(lay_out, read):
    lay_out("1.jpg", {"1.txt": "0 .5 .5 .2 .2", "classes.txt": "owl", "t.csv": "file,caption\n1.jpg,An owl"})
    assert read() == {"1.jpg": ["An owl"]}


def test_unfinished_yolo_labelling_makes_no_negatives(lay_out, images):
    lay_out("1.jpg 2.jpg 3.jpg 4.jpg 5.jpg", {"1.txt": "0 .5 .5 .2 .2", "2.txt": "", "classes.txt": "owl"})
    assert boxes_in(images, images) == {"1.jpg": ["owl"], "2.jpg": []}


def test_a_root_category_is_no_class(lay_out, images):
    data = {
        "images": [{"id": 0, "file_name": "a.jpg"}],
        "categories": [
            {"id": n, "name": name, "supercategory": "birds"} for n, name in enumerate(["birds", "owl", "jay"])
        ],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5]}],
    }
    lay_out("a.jpg", {"boxes.json": json.dumps(data)})
    assert read_boxes(images, images).categories == {1: "owl", 2: "jay"}


@pytest.mark.parametrize("output", ["", "found/", "owl/found/"])
def test_our_own_outputs_are_not_input(lay_out, images, read, output):
    counts = "file_name,total,owl\nowl/1.jpg,1,1\njay/2.jpg,0,0"
    lay_out(f"owl/1.jpg jay/2.jpg {output}pictures/1.jpg", {f"{output}counts.csv": counts})
    for name in ("pictures/1.jpg", "counts.csv"):
        Manifest(images / output).adopt(images / output / name)
    assert read() == {"owl/1.jpg": ["owl"], "jay/2.jpg": ["jay"]}


def test_an_export_is_read_only_when_named(lay_out, images):
    files = {"set/labels/1.txt": "0 .5 .5 .2 .2", "set/data.yaml": "names: [owl]"}
    lay_out("1.jpg set/images/1.jpg", files)
    for name in (*files, "set/images/1.jpg"):
        Manifest(images / "set").adopt(images / name)
    assert find_photos(images) == [images / "1.jpg"]
    assert find_photos(images / "set") == find_photos(images / "set/images") == [images / "set/images/1.jpg"]
    assert boxes_in(images / "set", images) == {"1.jpg": ["owl"]}


def test_pictures_of_the_first_release_are_not_input(lay_out, images):
    lay_out("1.jpg found/pictures/1.jpg", {"found/pictures/.capdet-predict": ""})
    assert find_photos(images) == [images / "1.jpg"]
