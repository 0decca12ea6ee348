"""Where the cache is, and writes that leave either the whole file or none."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import platformdirs

from capdet_d2.errors import CapdetError
from capdet_d2.storage.ownership import DRAFT, Manifest
from capdet_d2.storage.ownership import file_digest as file_digest
from capdet_d2.storage.photo_files import file_holding

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_dir() -> Path:
    """The folder for everything that can be recomputed."""
    return Path(os.environ.get("CAPDET_CACHE") or platformdirs.user_cache_dir("capdet")).expanduser()


def digest(*values: object) -> str:
    """A short name for values whose `repr` is complete and the same in every process."""
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:32]


@contextmanager
def unchanged(path: Path, content: str) -> Iterator[None]:
    """For reading a file whose results are kept under its digest `content`, which was taken earlier."""
    file = file_holding(path)
    before = file.stat().st_ctime_ns if file.exists() else None
    yield
    if file_digest(path) != content or file.stat().st_ctime_ns != before:
        raise CapdetError(f"{path} was changed while capdet was using it. Run the same command again.")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Names `path` in the error of a full disk, which the system leaves without a name."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and (not error.filename or DRAFT in str(error.filename)):
            error.filename = str(path)
        raise


@contextmanager
def atomic_path(path: Path, manifest: Manifest | None = None) -> Iterator[Path]:
    """Yield a temporary name beside `path`, and move it there if the block succeeds.

    With a `manifest`, and always in a run folder, the file is recorded and replaces nothing of the user's.
    """
    partial = path.with_name(f"{DRAFT}{uuid.uuid4().hex}{path.suffix}")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if manifest := manifest or Manifest.of_run_holding(path):
                manifest.put(partial, path)
            else:
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def written_in_place(path: Path) -> Iterator[None]:
    """Around Detectron2's own writing of `path`. In a run folder, it gets the same care as `atomic_path` gives."""
    manifest = Manifest.of_run_holding(path)
    with writing_to(path), manifest.writing(path) if manifest else nullcontext():
        yield


def write_text(path: Path, text: str, manifest: Manifest | None = None) -> None:
    with atomic_path(path, manifest) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object, manifest: Manifest | None = None) -> None:
    write_text(path, json.dumps(value) + "\n", manifest)
