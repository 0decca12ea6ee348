"""Writes boxes as CVAT and Label Studio export them. `photos` maps each copy's path to (name, xywh) pairs."""

import hashlib
import json
import re
import shutil

import yaml
from PIL import Image


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def uploaded(path):
    return (
        hashlib.sha256(path.name.encode()).hexdigest()[:8] + "-" + re.sub(r"[^-\w.]", "", path.name.replace(" ", "_"))
    )


def labels_of(photos):
    return sorted({name for boxes in photos.values() for name, _ in boxes}, reverse=True)


def coco(photos, file_name, digits, first_id, info):
    names, images, annotations = labels_of(photos), [], []
    for key, (path, boxes) in enumerate(reversed(photos.items()), first_id):
        width, height = Image.open(path).size
        images.append({"id": key, "width": width, "height": height, "file_name": file_name(path)})
        for name, bbox in boxes:
            own = {"id": len(annotations) + first_id, "image_id": key, "category_id": names.index(name) + first_id}
            annotations.append(own | {"segmentation": [], "bbox": [round(v, digits) for v in bbox], "iscrowd": 0})
    categories = [{"id": key, "name": name} for key, name in enumerate(names, first_id)]
    return {"info": info, "categories": categories, "images": images, "annotations": annotations}


def yolo(path, boxes, names, form):
    width, height = Image.open(path).size
    rows = [(name, (x + w / 2) / width, (y + h / 2) / height, w / width, h / height) for name, (x, y, w, h) in boxes]
    return "".join(f"{names.index(name)} {' '.join(format(v, form) for v in values)}\n" for name, *values in rows)


def voc(path, file_name, boxes, number):
    width, height = Image.open(path).size
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        "</bndbox></object>"
        for name, bbox in boxes
        for x, y, w, h in [map(number, bbox)]
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation><filename>{file_name}</filename>{size}{objects}</annotation>"


def cvat_coco(photos, folder):
    put(folder / "annotations/instances_default.json", coco(photos, lambda path: path.name, 2, 1, {"contributor": ""}))
    return folder


def cvat_coco_with_images(photos, folder):
    (folder / "images/default").mkdir(parents=True)
    for path in photos:
        shutil.copy(path, folder / "images/default")
    return cvat_coco(photos, folder) / "annotations/instances_default.json"


def cvat_project(photos, folder):
    items = list(photos.items())
    for subset, own in (("Train", items[1::2]), ("Validation", items[::2])):
        put(folder / f"annotations/instances_{subset}.json", coco(dict(own), lambda path: path.name, 2, 1, {}))
    return folder


def cvat_darknet(photos, folder):
    put(folder / "obj.names", "\n".join(labels_of(photos)))
    put(folder / "train.txt", "".join(f"data/obj_train_data/{path.name}\n" for path in photos))
    for path, boxes in photos.items():
        put(folder / f"obj_train_data/{path.stem}.txt", yolo(path, boxes, labels_of(photos), ".6f"))
    return folder


def cvat_ultralytics(photos, folder):
    settings = {"path": ".", "train": "train.txt", "names": dict(enumerate(labels_of(photos)))}
    put(folder / "data.yaml", yaml.safe_dump(settings))
    put(folder / "train.txt", "".join(f"data/images/train/{path.name}\n" for path in photos))
    for path, boxes in photos.items():
        if boxes:
            put(folder / f"labels/train/{path.stem}.txt", yolo(path, boxes, labels_of(photos), ".6f"))
    return folder


def cvat_voc(photos, folder):
    put(folder / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\n")
    put(folder / "ImageSets/Main/default.txt", "\n".join(path.stem for path in photos))
    for path, boxes in photos.items():
        put(folder / f"Annotations/{path.stem}.xml", voc(path, path.name, boxes, float))
    return folder


def studio_coco(photos, folder):
    content = coco(
        photos, lambda path: f"../../media/upload/3/{uploaded(path)}", 12, 0, {"contributor": "Label Studio"}
    )
    put(folder / "result.json", content)
    return folder


def studio_yolo(photos, folder):
    put(folder / "classes.txt", "\n".join(labels_of(photos)))
    put(folder / "notes.json", {"info": {"contributor": "Label Studio"}})
    (folder / "images").mkdir()
    for path, boxes in photos.items():
        name = uploaded(path).replace("-", "__", 1)
        shutil.copy(path, folder / "images" / name)
        put((folder / "labels" / name).with_suffix(".txt"), yolo(path, boxes, labels_of(photos), ""))
    return folder


def studio_voc(photos, folder):
    for path, boxes in photos.items():
        if boxes:
            put((folder / "Annotations" / uploaded(path)).with_suffix(".xml"), voc(path, uploaded(path), boxes, int))
    return folder


def studio_task(path, boxes, **annotation):
    width, height = Image.open(path).size
    regions = [
        {"x": 100 * x / width, "y": 100 * y / height, "width": 100 * w / width, "height": 100 * h / height}
        | {"rotation": 0, "rectanglelabels": [name]}
        for name, (x, y, w, h) in boxes
    ]
    result = [{"original_width": width, "original_height": height, "value": value} for value in regions]
    own = {"result": result, "was_cancelled": False, "lead_time": None} | annotation
    return {"data": {"image": f"/data/upload/3/{uploaded(path)}"}, "annotations": [own]}


def studio_json(photos, folder):
    """The boxes were imported as annotations, so every task has one."""
    put(folder / "project-3.json", [studio_task(path, boxes) for path, boxes in photos.items()])
    return folder / "project-3.json"


CVAT = [cvat_coco, cvat_coco_with_images, cvat_project, cvat_darknet, cvat_ultralytics, cvat_voc]
LABEL_STUDIO = [studio_coco, studio_yolo, studio_voc, studio_json]
