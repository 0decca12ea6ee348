"""Choosing the reader for a captions file, or finding the captions in the images folder."""

from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.readers.delimited import read_delimited
from capdet_d2.readers.json_captions import read_json_captions
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import ReadOptions, Source
from capdet_d2.readers.text_files import read_text


def read_source(captions: Path | None, files: list[str], index: PhotoIndex, options: ReadOptions) -> Source:
    if captions is None:
        raise CapdetError("Give --captions.")
    text = read_text(captions, options.encoding)
    reader = read_json_captions if captions.suffix.lower() in (".json", ".jsonl") else read_delimited
    return reader(captions, text, index, options)
