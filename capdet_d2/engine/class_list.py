"""The classes that a training used, as a file that the user can edit and pass as --classes."""

import re
from collections.abc import Mapping, Sequence

from capdet_d2.progress import say
from capdet_d2.storage.files import write_text
from capdet_d2.storage.run_folder import RunFolder


def write_class_list(run: RunFolder, classes: Mapping[str, Sequence[str]]) -> None:
    """A list that the user wrote or edited stays where it is, because the next command may name it."""
    path, manifest = run.classes_file, run.manifest()
    if path.exists() and not manifest.is_intact(path):
        say(f"{path} is yours, so it stays as it is. {run.info_file.name} will list this training's classes.")
    else:
        write_text(path, "".join(f"{_line(*entry)}\n" for entry in classes.items()), manifest)


def _line(name: str, synonyms: Sequence[str]) -> str:
    name = " ".join(re.sub(r"[:,;]|^[#\[{\s]+", " ", name).split())
    words = [" ".join(re.sub("[,;]", " ", word).split()) for word in synonyms]
    # A number before a colon would be taken for a numbered list.
    return f"{name}: {', '.join(words)}" if words and not name.isdecimal() else name
