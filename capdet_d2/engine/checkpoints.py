"""Checkpoints that are whole or absent, and that run no code when loaded."""

import pickle
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer

from capdet_d2.errors import CapdetError
from capdet_d2.modeling import hub_weights
from capdet_d2.storage.files import write_text
from capdet_d2.storage.records import read_stored


class SafeCheckpointer(DetectionCheckpointer):
    """A checkpoint is trusted only once `last_checkpoint` names it, and that file is replaced in one step."""

    def save(self, name: str, **kwargs: Any) -> None:
        try:
            super().save(name, **kwargs)
        except RuntimeError as error:  # How torch.save reports a full disk.
            raise CapdetError(f"Cannot write a checkpoint in {self.save_dir}. Is the disk full?") from error

    def tag_last_checkpoint(self, last_filename_basename: str) -> None:
        write_text(Path(self.save_dir) / "last_checkpoint", last_filename_basename)

    def _load_file(self, filename: str) -> dict[str, Any]:
        if filename.endswith(".safetensors"):
            return {"model": read_stored(Path(filename))}
        if not filename.endswith(".pth"):
            return super()._load_file(filename)
        try:
            loaded = torch.load(filename, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
            raise CapdetError(
                f"The checkpoint {filename} is damaged, or holds more than weights. Start again with --overwrite."
            ) from error
        if hub_weights.TRAINED_ON in loaded:
            hub_weights.check_fit(self.model, loaded)
        return loaded if "model" in loaded else {"model": loaded}
