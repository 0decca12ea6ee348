"""Checkpoints that are whole or absent, and that run no code when loaded."""

import pickle
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.layers import FrozenBatchNorm2d
from torch import nn

from capdet_d2.errors import CapdetError
from capdet_d2.modeling import hub_weights
from capdet_d2.storage.files import write_text, written_in_place
from capdet_d2.storage.records import read_stored


class SafeCheckpointer(DetectionCheckpointer):
    """A checkpoint is trusted only once `last_checkpoint` names it, and that file is replaced in one step."""

    def save(self, name: str, **kwargs: Any) -> None:
        if not self.save_dir or not self.save_to_disk:
            return
        try:
            with written_in_place(Path(self.save_dir) / f"{name}.pth"):
                super().save(name, **kwargs)
        except RuntimeError as error:  # How torch.save reports a full disk.
            raise CapdetError(f"Cannot write a checkpoint in {self.save_dir}. Is the disk full?") from error

    def has_checkpoint(self) -> bool:
        """Users delete checkpoints to save room, and leave `last_checkpoint`."""
        return super().has_checkpoint() and self.path_manager.isfile(self.get_checkpoint_file())

    def resume_or_load(self, path: str, *, resume: bool = True) -> dict[str, Any]:
        is_new = not (resume and self.has_checkpoint())
        rest = super().resume_or_load(path, resume=resume)
        if is_new:
            _check_frozen_layers(self.model)
        return rest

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


def _check_frozen_layers(model: nn.Module) -> None:
    """Frozen batch norm that got no weights normalises nothing, and the layers frozen with it stay random."""
    frozen = [layer for layer in model.modules() if isinstance(layer, FrozenBatchNorm2d)]
    if frozen and not any(layer.running_mean.any() or layer.bias.any() for layer in frozen):
        raise CapdetError(
            "The model has frozen batch norm, and MODEL.WEIGHTS gives it no weights. Name pretrained ones, such as "
            "hub://timm/resnet50.a1_in1k, or train from scratch with MODEL.RESNETS.NORM GN MODEL.BACKBONE.FREEZE_AT 0."
        )
