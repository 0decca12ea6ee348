"""Users' photos, captions, tags, class lists and boxes. Nothing here imports torch."""

from capdet_d2.readers.classes import ClassName, read_classes
from capdet_d2.readers.collection import read_collection
from capdet_d2.readers.folders import find_photos
from capdet_d2.readers.photos import UnreadablePhoto, load_photo, photo_size
from capdet_d2.readers.records import Collection, Photo, ReadOptions, Skipped
from capdet_d2.readers.text_files import read_json, read_text

__all__ = [
    "ClassName",
    "Collection",
    "Photo",
    "ReadOptions",
    "Skipped",
    "UnreadablePhoto",
    "find_photos",
    "load_photo",
    "photo_size",
    "read_classes",
    "read_collection",
    "read_json",
    "read_text",
]
