"""Changes to a DINOv2 encoder's last layers, trained with the detector."""

import copy
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from capdet_d2.encoders.dinov2 import is_plain_dinov2
from capdet_d2.encoders.hub import HubModel
from capdet_d2.encoders.vision import VisionEncoder, build_encoder
from capdet_d2.storage.records import Record, checksum, read_stored

PACE = 0.015  # The encoder learns at this share of the detector's rate.
DRIFT_WEIGHT, DRIFT_PICTURES = 1.0, 4


def trainable_weights(source: HubModel, layers: int) -> Record:
    """Those of the last `layers`, and of at most half of them, by their sorted names in the model's file."""
    settings, weights = source.settings(), source.weights() if layers else {}
    if not is_plain_dinov2(settings, weights):
        return {}
    first = max(settings["num_hidden_layers"] - layers, settings["num_hidden_layers"] // 2)
    found = {name: re.match(r"encoder\.layer\.(\d+)\.", name) for name in sorted(weights)}
    return {name: weights[name] for name, match in found.items() if match and int(match[1]) >= first}


class TrainedLayers(nn.Module):
    """One vector of `changes` to the last `layers` of the `frozen` encoder. Weight decay draws them back to it."""

    def __init__(self, frozen: VisionEncoder, layers: int) -> None:
        super().__init__()
        self.frozen, self.originals = frozen, trainable_weights(frozen.source, layers)
        self.changes = nn.Parameter(torch.zeros(sum(weight.numel() for weight in self.originals.values())))

    def encoder(self) -> VisionEncoder:
        """As the changes are now. Its features have keys of their own in the store."""
        if not self.changes.any():
            return self.frozen
        source, changed = self.frozen.source, self._named(self._start.cpu() + PACE * self.changes.detach().cpu())
        return _with_source(
            self.frozen, _ChangedModel(source.name, source.revision, checksum(changed), self.originals, changed)
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Grids with gradients, as the encoder gives them, and a loss for their drift.

        The maps, any word's among them, and the cuts between objects were made for the frozen features. They go on
        reading the trained ones, so that prediction needs one pass, and the loss keeps those readable.
        """
        changed = self._named(self._start.add(self.changes, alpha=PACE).to(self.frozen.dtype))
        weights = {f"model.{self._names[name]}": weight for name, weight in changed.items()}
        grids = torch.func.functional_call(_Grids(self.frozen), weights, (pixels,))
        before = _Grids(self.frozen)(pixels[:DRIFT_PICTURES])
        pairs = zip(self.frozen.split(grids[:DRIFT_PICTURES].float()), self.frozen.split(before.float()), strict=True)
        patches, _, *heads = ((new - old).square().sum() / old.square().sum().clamp(min=1e-6) for new, old in pairs)
        return grids, DRIFT_WEIGHT * (patches + sum(heads) / 2)

    @cached_property
    def _start(self) -> Tensor:
        return torch.cat([weight.flatten() for weight in self.originals.values()]).to(self.frozen.device)

    @cached_property
    def _names(self) -> dict[str, str]:
        return _names_in(self.frozen.model, self.originals)

    def _named(self, values: Tensor) -> Record:
        pieces = values.split([weight.numel() for weight in self.originals.values()])
        return {name: piece.view(old.shape) for (name, old), piece in zip(self.originals.items(), pieces, strict=True)}


def starting_encoder(cfg: CfgNode) -> VisionEncoder:
    """The config's encoder, with any changes that `MODEL.WEIGHTS` has. Without fresh views, they stay as they are."""
    layers, path = cfg.CAPDET.ENCODER.TRAINED_LAYERS, Path(cfg.MODEL.WEIGHTS)
    if not layers or not path.is_file():
        return build_encoder(cfg)
    is_record = path.suffix == ".safetensors"
    weights = read_stored(path) if is_record else torch.load(path, "cpu", weights_only=True)["model"]
    trained = TrainedLayers(build_encoder(cfg), layers)
    trained.changes.data = weights.get("backbone.trained.changes", trained.changes.data)
    return trained.encoder()


@lru_cache(maxsize=2)
def _with_source(frozen: VisionEncoder, source: HubModel) -> VisionEncoder:
    encoder = copy.copy(frozen)
    encoder.source = source
    for made_from_the_weights in ("model", "compiled"):
        vars(encoder).pop(made_from_the_weights, None)
    return encoder


class _Grids(nn.Module):
    """The encoder as a module, whose weights can be swapped for a call."""

    def __init__(self, encoder: VisionEncoder) -> None:
        super().__init__()
        self.encoder, self.model = encoder, encoder.model

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat(self.encoder._parts(pixels)[0], dim=-1)


@dataclass(frozen=True)
class _ChangedModel(HubModel):
    checksum: int
    originals: Record = field(repr=False, compare=False)
    changed: Record = field(repr=False, compare=False)

    def weights(self) -> Record:
        return super().weights() | self.changed

    def load(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        loaded = super().load(from_pretrained, **options)
        if isinstance(loaded, nn.Module):
            names = _names_in(loaded, self.originals)
            loaded.load_state_dict({names[name]: weight for name, weight in self.changed.items()}, strict=False)
        return loaded


def _names_in(model: nn.Module, weights: Record) -> dict[str, str]:
    """The model's name for each of its file's `weights`. transformers renames them by version, so their values tell."""

    def signature(weight: Tensor) -> tuple[object, ...]:
        return weight.shape, *weight.detach().flatten()[:32].bfloat16().tolist()

    candidates = defaultdict(list)
    for name, weight in model.named_parameters():
        candidates[signature(weight)].append(name)
    return {name: _likest(name, candidates[signature(weight)]) for name, weight in weights.items()}


def _likest(name: str, candidates: list[str]) -> str:
    """Constant weights can be equal in several places. A renamed part keeps its initial, as in query and q_proj."""

    def likeness(other: str) -> tuple[object, ...]:
        own, theirs = name.split("."), other.split(".")
        is_beside = own[:4] == theirs[:4] and own[-1] == theirs[-1]
        return (
            is_beside,
            own[-2].replace("dense", "output")[0] == theirs[-2][0],
            SequenceMatcher(a=name, b=other).ratio(),
        )

    return max(candidates, key=likeness)
