"""Replaces a run's model with another whole one, and keeps the one before. Call these with the run's lock held.

The new run lies whole in a folder of its own before anything moves. If a swap is cut short, the next one finishes it.
"""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.outputs.places import discard
from capdet_d2.storage.files import atomic_path, file_digest
from capdet_d2.storage.run_folder import EARLIER, NEXT, RunFolder


def next_run(run: RunFolder) -> RunFolder:
    """An empty folder for the run that will replace `run`."""
    install_next(run)
    folder = RunFolder(run.path / NEXT)
    folder.path.mkdir()
    return folder


def install_next(run: RunFolder) -> None:
    """Puts a finished next run in place, and drops an unfinished one."""
    new, earlier = RunFolder(run.path / NEXT), RunFolder(run.path / EARLIER)
    if _is_finished(new) and not (_is_finished(run) and file_digest(new.model_file) == file_digest(run.model_file)):
        if _is_finished(run):
            _copy(run, earlier)
        _copy(new, run)
    if new.path.exists():
        shutil.rmtree(new.path)


def bring_back_earlier(run: RunFolder) -> None:
    """The two models change places."""
    install_next(run)
    if not _is_finished(earlier := RunFolder(run.path / EARLIER)):
        raise CapdetError(f"{run.path} has not been updated, so there is no earlier model to bring back.")
    _copy(earlier, next_run(run))
    install_next(run)


def check_room(run: RunFolder) -> None:
    """Refuses, before long work, where a swap would meet a file of the user's."""
    for folder in (run, RunFolder(run.path / EARLIER)):
        folder.manifest().check([*folder.in_the_way(), folder.changes_file], allow_edited=True)


def _is_finished(run: RunFolder) -> bool:
    with suppress(CapdetError):
        return run.info().finished
    return False


def _copy(source: RunFolder, target: RunFolder) -> None:
    """While it lasts, the target is marked as unfinished, so that nothing reads half of each."""
    manifest, info = target.manifest(), source.info()
    discard(manifest, manifest.edited([target.info_file]))
    target.write_info(replace(info, finished=False))
    manifest = target.manifest()
    discard(manifest, [path for path in target.results() if path != target.info_file])
    checkpoints = source.checkpoints()
    files = [path for path in source.results() if path not in checkpoints and path != source.info_file]
    for path in [*files, source.info_file]:
        _copy_file(path, target.path / path.relative_to(source.path), target)


def _copy_file(path: Path, to: Path, target: RunFolder) -> None:
    with atomic_path(to, target.manifest()) as draft:
        shutil.copyfile(path, draft)
