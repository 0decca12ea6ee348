"""WebDataset shards: tar files with a photo, a .txt and perhaps a .json for each sample.

The photos of a plain .tar are read where they lie. A compressed shard allows no jumps, so it is unpacked.
"""

import hashlib
import io
import json
import tarfile
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, counted
from capdet_d2.readers.encodings import decode
from capdet_d2.readers.folders import is_hidden, is_photo_name
from capdet_d2.readers.limits import MAX_SHARD_MEMBER_BYTES, MAX_SIDECAR_BYTES
from capdet_d2.readers.records import Entry, Reading, ReadOptions
from capdet_d2.readers.sidecars import texts_in_record
from capdet_d2.readers.splits import split_of_file
from capdet_d2.readers.text_files import lines_of, parse_json
from capdet_d2.readers.unpacked import unpack_photo, unpacked_dir
from capdet_d2.storage import files
from capdet_d2.storage.photo_files import place_in_shard, safe_name

_VERSION = 3


class _Sample(NamedTuple):
    name: str
    place: str  # In the shard, or in the folder of unpacked photos.
    is_unpacked: bool
    size: int
    texts: list[str]


def is_shard_name(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def read_shards(root: Path, names: list[str], options: ReadOptions) -> Reading:
    """A photo is known by its name in the shard, after the shard's own name where two shards share it."""
    contents = {name: _read_once(root / name, options) for name in names}
    uses = Counter(sample.name for samples, _ in contents.values() for sample in samples)
    entries, skipped, unpacked = [], [], {}
    for shard, (samples, faults) in contents.items():
        skipped += faults
        split = split_of_file(shard)
        for sample in samples:
            name = sample.name if uses[sample.name] == 1 else f"{shard}/{sample.name}"
            entries.append(Entry(name, tuple(sample.texts), split=split))
            unpacked[name] = (unpacked_dir() if sample.is_unpacked else root / shard) / sample.place
    return Reading(counted(len(names), "WebDataset shard"), entries, skipped=skipped, unpacked=unpacked)


def _read_once(path: Path, options: ReadOptions) -> tuple[list[_Sample], list[Skipped]]:
    if not path.is_file():
        raise CapdetError(f"Cannot read {path}: no such file. Check the path.")
    choices = options.encoding, options.caption_column, options.tags
    key = repr((_VERSION, path.resolve(), path.stat().st_size, path.stat().st_mtime_ns, choices))
    listing = unpacked_dir() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError, TypeError):  # A missing or damaged entry is made again.
        stored_samples, faults = json.loads(listing.read_bytes())
        samples = [_Sample(*sample) for sample in stored_samples]
        if all((unpacked_dir() / own.place).stat().st_size == own.size for own in samples if own.is_unpacked):
            return samples, [Skipped(*fault) for fault in faults]
    samples, skipped = _stream(path, options)
    files.write_json(listing, [samples, [(item.file_name, item.reason) for item in skipped]])
    return samples, skipped


def _stream(path: Path, options: ReadOptions) -> tuple[list[_Sample], list[Skipped]]:
    photos: dict[str, _Sample] = {}
    texts: dict[str, bytes] = {}
    skipped = []
    try:
        with tarfile.open(path, "r:*") as shard:
            is_plain = path.suffix.lower() == ".tar" and isinstance(shard.fileobj, io.BufferedReader)
            for member in shard:
                name = safe_name(member.name)
                is_text = name.lower().endswith((".txt", ".json"))
                if not (is_text or is_photo_name(name)) or any(map(is_hidden, name.split("/"))):
                    continue
                if not member.isfile() or member.issparse():
                    skipped.append(Skipped(name, "shard member is not a plain file"))
                elif member.size > (MAX_SIDECAR_BYTES if is_text else MAX_SHARD_MEMBER_BYTES):
                    raise CapdetError(
                        f"{path}: {name!r} has {member.size:,} bytes, which is past the limit. Remove it."
                    )
                elif name in photos or name in texts:
                    skipped.append(Skipped(name, "name is repeated in its shard"))
                elif is_plain and not is_text:
                    photos[name] = _Sample(name, place_in_shard(member), False, member.size, [])
                elif content := shard.extractfile(member):
                    if is_text:
                        stem, _, suffix = name.rpartition(".")
                        texts[f"{stem}.{suffix.lower()}"] = content.read()
                    else:
                        place = unpack_photo(content.read(), name).relative_to(unpacked_dir()).as_posix()
                        photos[name] = _Sample(name, place, True, member.size, [])
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        skipped.append(Skipped(path.name, "rest of a shard that is damaged or cut short"))
    samples = [
        sample._replace(texts=_captions(path, name.rpartition(".")[0], texts, options))
        for name, sample in photos.items()
    ]
    return samples, skipped


def _captions(shard: Path, stem: str, texts: dict[str, bytes], options: ReadOptions) -> list[str]:
    text, record = f"{stem}.txt", f"{stem}.json"
    if text in texts and not (options.caption_column and record in texts):
        return list(lines_of(decode(texts[text], shard / text, options.encoding)))
    if record not in texts:
        return []
    where = shard / record
    return list(texts_in_record(where, parse_json(decode(texts[record], where, options.encoding), where), options))
