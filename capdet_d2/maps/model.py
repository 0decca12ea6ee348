"""What every map model offers, and how one is stored."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from capdet_d2.config import choose
from capdet_d2.errors import CapdetError
from capdet_d2.maps.examples import Examples
from capdet_d2.messages import examples
from capdet_d2.storage.records import Record, from_tensor, to_tensor
from capdet_d2.text import match_names, nearest_names, tokenize

MAP_MODEL_REGISTRY = Registry("MAP_MODEL")
PEAK_CELLS = 3


class MapModel(nn.Module):
    """Maps for `words` (name -> its other forms), of which the first `classes` are the detector's.

    Methods take standardised `patches` [..., N, D] and `alike` [..., N, N], from `affinity.alike`.
    A subclass passes all its arguments on, so that they are stored with it.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, words: Mapping[str, Sequence[str]], classes: int, width: int, **own_arguments: Any) -> None:
        super().__init__()
        self.words, self.classes = dict(words), classes
        self.arguments = {"words": self.words, "classes": classes, "width": width, **own_arguments}
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    @classmethod
    def fit(cls, cfg: CfgNode, examples: Examples, words: Mapping[str, Sequence[str]], classes: int) -> Self:
        raise NotImplementedError

    def word_maps(self, patches: Tensor, alike: Tensor, words: Tensor) -> Tensor:
        """[..., N, K] for the indices `words` [K], supposing that they are in the photo."""
        raise NotImplementedError

    def class_maps(self, patches: Tensor, alike: Tensor, present: Tensor | None = None) -> Tensor:
        """[..., N, classes], or [..., N, K] if the photo is known to hold only the classes `present` [K]."""
        words = torch.arange(self.classes, device=patches.device) if present is None else present
        return self.word_maps(patches, alike, words)

    def presence(self, patches: Tensor, words: Tensor) -> Tensor:
        """[..., K] in 0-1: how likely each of `words` is to be in the photo."""
        raise NotImplementedError

    def evidence(self, patches: Tensor, maps: Tensor) -> Tensor:
        """[..., classes] in 0-1: each class's presence, joined with the peak of its map in `maps` [..., N, classes]."""
        peaks = maps.topk(PEAK_CELLS, dim=-2).values.mean(-2).clamp(0, 1)
        return peaks * self.presence(patches, torch.arange(self.classes, device=maps.device)).sqrt()

    def find(self, names: Sequence[str]) -> Tensor:
        """The index of each name among `words`, whatever its case, number or synonym."""
        known = list(self.words)
        by_form = {tuple(tokenize(form)): word for word in reversed(known) for form in self.words[word]}
        by_form |= {tuple(tokenize(word)): word for word in reversed(known)}
        indices = []
        for name in names:
            word = name if name in self.words else by_form.get(tuple(tokenize(name)))
            word = word or match_names([name], known).get(name)
            if word is None:
                raise CapdetError(
                    f"This model cannot find '{examples([name])}', because too few of its training captions use "
                    f"that word. The nearest that it knows: {examples(nearest_names(name, known), 5)}."
                )
            indices.append(known.index(word))
        return torch.tensor(indices, dtype=torch.long, device=self.mean.device)

    def adopt(self, examples: Examples) -> Self:
        """Move to the examples' device, and standardise later photos as they were."""
        self.mean, self.std = examples.mean, examples.std
        return self.to(examples.device)

    def standardise(self, patches: Tensor) -> Tensor:
        return (patches - self.mean) / self.std

    def to_record(self) -> Record:
        description = {"name": type(self).__name__, "arguments": self.arguments}
        return {name: value.cpu() for name, value in self.state_dict().items()} | {"model": to_tensor(description)}

    @staticmethod
    def from_record(record: Record) -> "MapModel":
        description = from_tensor(record["model"])
        model = choose(MAP_MODEL_REGISTRY, description["name"])(**description["arguments"])
        model.load_state_dict({name: value for name, value in record.items() if name != "model"})
        return model.eval().requires_grad_(False)
