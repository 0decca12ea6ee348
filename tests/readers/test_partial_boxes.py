from detectron2.data import DatasetCatalog, MetadataCatalog

from capdet_d2.data.datasets import register_box_dataset
from capdet_d2.storage.corrections import Correction, NamedBox, editing_corrections


def test_corrections_keep_their_partial_knowledge(images, add_photo, tmp_path):
    add_photo("a.jpg")
    add_photo("b.jpg")
    with editing_corrections(tmp_path / "corrections.json") as corrections:
        corrections["1"] = Correction("a.jpg", 40, 30, [NamedBox("cat", (1, 2, 3, 4))], [NamedBox("dog", (5, 6, 7, 8))])
        corrections["2"] = Correction("b.jpg", 40, 30, complete=True)
    register_box_dataset("partial", images, tmp_path / "corrections.json")
    partial, empty = DatasetCatalog.get("partial")
    names = MetadataCatalog.get("partial").thing_classes
    told = [[(names[box["category_id"]], box["bbox"]) for box in partial[key]] for key in ("annotations", "rejected")]
    assert told == [[("cat", [1, 2, 3, 4])], [("dog", [5, 6, 7, 8])]]
    assert (partial["complete"], empty.get("complete", True), empty["annotations"]) == (False, True, [])
