"""Users' photos, captions, tags, class lists and boxes. Nothing here imports torch."""

from capdet_d2.messages import Skipped
from capdet_d2.readers.box_records import BoxedCollection, BoxedPhoto, LabelledBox
from capdet_d2.readers.boxes import read_boxes
from capdet_d2.readers.classes import ClassName, read_classes
from capdet_d2.readers.collection import read_collection
from capdet_d2.readers.folders import find_photos
from capdet_d2.readers.photos import UnreadablePhoto, load_photo, photo_size
from capdet_d2.readers.records import Collection, NoCaptions, Photo, ReadOptions
from capdet_d2.readers.text_files import read_json, read_text

__all__ = [
    "BoxedCollection",
    "BoxedPhoto",
    "ClassName",
    "Collection",
    "LabelledBox",
    "NoCaptions",
    "Photo",
    "ReadOptions",
    "Skipped",
    "UnreadablePhoto",
    "find_photos",
    "load_photo",
    "photo_size",
    "read_boxes",
    "read_classes",
    "read_collection",
    "read_json",
    "read_text",
]
