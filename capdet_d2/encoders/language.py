"""A SigLIP model: vectors for words, and vectors for patches in the same space."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.encoders import attention
from capdet_d2.encoders.hub import HubModel, choose_dtype
from capdet_d2.encoders.vision import to_pixels
from capdet_d2.errors import CapdetError

PROMPT = "a photo of a {}."


class LanguageEncoder:
    """The text tower is loaded for each call and the image tower until `release`, to keep memory low."""

    def __init__(self, name: str, *, precision: str = "auto", device: str = "cpu") -> None:
        self.source = HubModel.find(name)
        self.device = torch.device(device)
        self.dtype = choose_dtype(precision, self.device)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.source, self.dtype

    def _tower(self, kind: Any) -> Any:
        from transformers import AutoConfig

        if self.source.load(AutoConfig.from_pretrained).model_type != "siglip":
            raise CapdetError(f"CAPDET.LANGUAGE.NAME must name a SigLIP model, and {self.source.name!r} is not one.")
        return self.source.load(kind.from_pretrained, dtype=self.dtype).to(self.device).eval()

    @cached_property
    def _image_tower(self) -> Any:
        from transformers import SiglipVisionModel

        tower = self._tower(SiglipVisionModel)
        attention.use_for(tower)
        return tower

    def release(self) -> None:
        self.__dict__.pop("_image_tower", None)

    @torch.no_grad()
    def embed_words(self, words: Sequence[str]) -> Tensor:
        """Unit vectors [len(words), E]."""
        from transformers import AutoTokenizer, SiglipTextModel

        tower, tokenizer = self._tower(SiglipTextModel), self.source.load(AutoTokenizer.from_pretrained)
        # SigLIP was trained on lower case, padded to its full length.
        tokens = tokenizer(
            [PROMPT.format(word).lower() for word in words],
            padding="max_length",
            max_length=tower.config.max_position_embeddings,
            truncation=True,
            return_tensors="pt",
        ).input_ids
        vectors = torch.cat([tower(batch.to(self.device)).pooler_output for batch in tokens.split(16)])
        return F.normalize(vectors.float().cpu(), dim=1)

    def pixels(self, photo: Image.Image) -> Tensor:
        side = self._image_tower.config.image_size
        return to_pixels(photo, side, side)

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """RGB in 0-255, [B, 3, S, S] -> unit vectors for patches [B, n, n, E] and for photos [B, E]."""
        output = self._image_tower((pixels.to(self.device) / 127.5 - 1).to(self.dtype))
        head = getattr(self._image_tower, "vision_model", self._image_tower).head
        # The pooling head, as if each patch were the only one: attention then passes its value through.
        weight, bias = head.attention.in_proj_weight.chunk(3)[2], head.attention.in_proj_bias.chunk(3)[2]
        pooled = head.attention.out_proj(F.linear(output.last_hidden_state, weight, bias))
        patches = F.normalize(pooled + head.mlp(head.layernorm(pooled)), dim=-1)
        side = pixels.shape[-1] // self._image_tower.config.patch_size
        return patches.unflatten(1, (side, side)), F.normalize(output.pooler_output, dim=-1)
