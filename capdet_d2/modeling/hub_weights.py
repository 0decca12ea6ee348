"""timm's ResNets for Detectron2's ResNet backbones: `MODEL.WEIGHTS: hub://timm/resnet50.a1_in1k`.

Importing this registers the prefix with Detectron2's path manager, so its own checkpointer reads it too.
"""

import io
import re
from typing import Any

import torch
from detectron2.modeling.backbone.resnet import BasicBlock, BottleneckBlock
from detectron2.utils.file_io import PathHandler, PathManager
from torch import nn

from capdet_d2.encoders.hub import HubModel
from capdet_d2.encoders.timm_models import load_timm
from capdet_d2.errors import CapdetError
from capdet_d2.storage.files import atomic_path, cache_dir, digest

PREFIX = "hub://"
TRAINED_ON = "timm_pixels"  # The checkpoint's key for the mean and deviation of the pixels, in RGB.
_NAME = re.compile(r"(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)\.(\w+)")
# Other variants have the same weights' names, and pool or activate in ways that Detectron2's blocks do not.
_PLAIN = re.compile(r"(wide_)?resne(t\d+(_2)?|xt\d+_\d+x\d+d)")


class _HubHandler(PathHandler):
    def _get_supported_prefixes(self) -> list[str]:
        return [PREFIX]

    def _get_local_path(self, path: str, force: bool = False, **options: Any) -> str:
        source = HubModel.find(path.removeprefix(PREFIX))
        converted = cache_dir() / "hub-weights" / f"{digest(source)}.pth"
        if force or not converted.exists():
            torch.save(_convert(source), content := io.BytesIO())  # Into a file, it hides that the disk is full.
            with atomic_path(converted) as partial:
                partial.write_bytes(content.getbuffer())
        return str(converted)


def _convert(source: HubModel) -> dict[str, Any]:
    from transformers import AutoConfig

    config = source.load(AutoConfig.from_pretrained)
    if not _PLAIN.fullmatch(getattr(config, "architecture", "")):
        raise CapdetError(f"{source.name} is not a plain timm ResNet or ResNeXt, such as timm/resnet50.a1_in1k.")
    weights = {}
    for name, value in load_timm(source, config).state_dict().items():
        if (match := _NAME.fullmatch(name)) and not name.endswith("num_batches_tracked"):
            layer, block, kind, number, field = match.groups()
            place = f"res{int(layer) + 1}.{block}" if layer else "stem"
            part = "shortcut" if kind == "downsample." else f"conv{number}"
            is_norm = kind == "bn" or (part, number) == ("shortcut", "1")
            weights[f"{place}.{part}{'.norm' * is_norm}.{field}"] = value
    pixels = 255 * torch.tensor([config.pretrained_cfg["mean"], config.pretrained_cfg["std"]])
    # The heuristics match by suffix, so res5 is found in a backbone, under an FPN, or in a C4 head.
    return {"model": weights, "matching_heuristics": True, TRAINED_ON: pixels}


def check_fit(model: nn.Module, checkpoint: dict[str, Any]) -> None:
    """Detectron2 would load these weights into a model that computes something else, with a warning at most."""
    weights, pixels = checkpoint["model"], checkpoint[TRAINED_ON]
    blocks = {name: block for name, block in model.named_modules() if isinstance(block, BasicBlock | BottleneckBlock)}
    own = {
        ".".join([*name.split(".")[-2:], key]): value.shape
        for name, block in blocks.items()
        for key, value in block.state_dict().items()
        if not key.endswith("num_batches_tracked")
    }
    stages = {name.partition(".")[0] for name in own}
    if not own or own != {name: value.shape for name, value in weights.items() if name.partition(".")[0] in stages}:
        raise CapdetError("MODEL.WEIGHTS is another ResNet than the model's. Make MODEL.RESNETS' depth and widths fit.")
    if any(isinstance(block, BottleneckBlock) and block.conv1.stride != (1, 1) for block in blocks.values()):
        raise CapdetError("timm's weights need MODEL.RESNETS.STRIDE_IN_1X1 False.")
    used = torch.stack([model.get_buffer(name).flatten().cpu() for name in ("pixel_mean", "pixel_std")])
    if getattr(model, "input_format", None) not in (None, "RGB") or not torch.allclose(used, pixels, atol=0.5):
        mean, std = pixels.double().round(decimals=3).tolist()
        raise CapdetError(f"timm's weights need INPUT.FORMAT RGB, MODEL.PIXEL_MEAN {mean} and MODEL.PIXEL_STD {std}.")


PathManager.register_handler(_HubHandler())
