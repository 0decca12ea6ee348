"""SAM 2, which outlines whatever lies at a point. It knows no class names."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.encoders.attention import attend
from capdet_d2.encoders.hub import HubModel
from capdet_d2.encoders.store import pack, unpack
from capdet_d2.encoders.vision import IMAGENET, stack_pixels, to_pixels
from capdet_d2.errors import CapdetError
from capdet_d2.storage.records import Record, rows_on_host

STRIDES = (4, 8, 16)
ATTENTION, FEW_KEYS = "capdet_segmenter", 12
PROMPTS_AT_ONCE = 8  # For each photo. On a CPU, a few prompts' activations stay in the cache.


class Outlines(NamedTuple):
    """A few for each prompt, such as a part, an object and a group."""

    logits: Tensor  # [..., prompts, 3, side / 4, side / 4], over the whole photo
    quality: Tensor  # [..., prompts, 3]: the IoU that the segmenter expects


class Embedded(NamedTuple):
    """Some photos as the decoder reads them, each [B, rows, columns, D]."""

    fine: Tensor
    middle: Tensor
    coarse: Tensor


class Segmenter:
    """Sees each photo stretched to a square of `side` pixels. Multiples of 224 fill its attention windows exactly."""

    def __init__(self, source: HubModel, side: int, dtype: torch.dtype, device: torch.device) -> None:
        self.source, self.side, self.dtype, self.device = source, side, dtype, device

    @cached_property
    def model(self) -> Any:
        """Ask for it before any other thread computes, since loading changes torch's default dtype for a moment."""
        return self._load()

    @property
    def identity(self) -> tuple[object, ...]:
        return self.source, self.side, self.dtype

    @property
    def embedding_bytes(self) -> int:
        return 4 * self.side**2

    def _load(self) -> Any:
        from transformers import AttentionInterface, Sam2Config, Sam2Model

        config = self.source.load(Sam2Config.from_pretrained)
        config.prompt_encoder_config.image_size = self.side
        config.vision_config.backbone_feature_sizes = [[self.side // stride] * 2 for stride in STRIDES]
        AttentionInterface.register(ATTENTION, _attend)
        model = self.source.load(
            Sam2Model.from_pretrained, config=config, dtype=self.dtype, attn_implementation=ATTENTION
        )
        return model.to(self.device).eval().requires_grad_(False)

    def pixels(self, photo: Image.Image) -> Tensor:
        return to_pixels(photo, self.side, self.side)

    @torch.no_grad()
    def embed(self, photos: Sequence[Tensor]) -> list[Record]:
        """All that `outline` needs of each photo's `pixels`, at one byte a value."""
        mean, std = (255 * torch.tensor(values, device=self.device)[:, None, None] for values in IMAGENET.values())
        pixels = ((stack_pixels(photos, self.device) - mean) / std).to(self.dtype)
        levels = zip(STRIDES, self.model.get_image_embeddings(pixels), strict=True)
        packed = {stride: pack(level.permute(0, 2, 3, 1)) for stride, level in levels}
        return rows_on_host(
            {f"{name} {stride}": value for stride, own in packed.items() for name, value in own.items()}
        )

    def unpacked(self, embeddings: Sequence[Record]) -> Embedded:
        batch = {name: torch.stack([own[name] for own in embeddings]).to(self.device) for name in embeddings[0]}
        levels = ({name: batch[f"{name} {stride}"] for name in ("levels", "low", "step")} for stride in STRIDES)
        fine, middle, coarse = (unpack(level).to(self.dtype) for level in levels)
        return Embedded(fine, middle, coarse + self.model.prompt_encoder.no_mask_embed.weight)

    @torch.no_grad()
    def outline(self, photos: Embedded, prompts: Tensor) -> Outlines:
        """The outlines at points [B, P, 2], or within boxes [B, P, 4]. Both are in shares of their photo."""
        places = self.side * prompts.to(self.device)
        if prompts.shape[2] == 2:
            labels = torch.ones_like(places[..., :1]).long()
            tokens = self.model.prompt_encoder(places[:, :, None], labels, None, None)[0]
        else:
            tokens = self.model.prompt_encoder(None, None, places, None)[0]
        answers = [self._decode(some, photos) for some in tokens.to(self.dtype).split(PROMPTS_AT_ONCE, dim=1)]
        return Outlines(*(torch.cat(field, dim=1) for field in zip(*answers, strict=True)))

    @cached_property
    def _positions(self) -> Tensor:
        return self.model.get_image_wide_positional_embeddings().contiguous(memory_format=torch.channels_last)

    def _decode(self, prompts: Tensor, photos: Embedded) -> Outlines:
        """Drives the decoder's layers with the channels last. Its own `forward` spends most of its time in copies."""
        decoder, shape = self.model.mask_decoder, prompts.shape[:2]

        def joined(grid: Tensor, level: Tensor) -> Tensor:
            return (grid.permute(0, 2, 3, 1).unflatten(0, shape).add_(level[:, None])).flatten(0, 1).permute(0, 3, 1, 2)

        asked = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        tokens = torch.cat([asked.expand(*shape, -1, -1), prompts], dim=2).flatten(0, 1)[:, None]
        coarse = photos.coarse[:, None].expand(*shape, -1, -1, -1).flatten(0, 1)
        answers, cells = decoder.transformer(tokens, coarse.permute(0, 3, 1, 2), self._positions, None)
        grid = cells.reshape(coarse.shape).permute(0, 3, 1, 2)
        grid = F.gelu(decoder.upscale_layer_norm(joined(decoder.upscale_conv1(grid), photos.middle)))
        grid = F.gelu(joined(decoder.upscale_conv2(grid), photos.fine))
        # The first mask token serves prompts that leave no doubt, and the other three offer a choice.
        heads = list(enumerate(decoder.output_hypernetworks_mlps, 2))[1:]
        kernels = torch.stack([head(answers[:, 0, token]) for token, head in heads], dim=1)
        logits = (kernels @ grid.flatten(2)).unflatten(2, grid.shape[2:])
        quality = decoder.iou_prediction_head(answers[:, 0, 1])[:, 1:].float()
        return Outlines(logits.unflatten(0, shape), quality.unflatten(0, shape))


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float, **options: Any) -> Any:
    """On a CPU, a photo's cells attend to a prompt's few tokens sooner if all heads are blocks of one product."""
    (batch, heads, count, _), cells = key.shape, query.shape[2]
    if not (query.is_cpu and count <= FEW_KEYS < cells):
        return attend(module, query, key, value, None, scaling)
    diagonal = torch.eye(heads, dtype=key.dtype)[:, None, :, None]
    keys, values = ((own[:, :, :, None] * diagonal).reshape(batch, heads * count, -1) for own in (scaling * key, value))
    weights = (keys @ query.transpose(1, 2).flatten(2).mT).unflatten(1, (heads, count)).softmax(2)
    return (weights.flatten(1, 2).mT @ values).unflatten(2, (heads, -1)), None


def build_segmenter(settings: CfgNode, dtype: torch.dtype, device: torch.device) -> Segmenter:
    """From `CAPDET.BOXES.SEGMENTER`. Equal settings share one copy of the weights."""
    if settings.SIDE < 64 or settings.SIDE % 32:
        raise CapdetError(f"CAPDET.BOXES.SEGMENTER.SIDE must be a multiple of 32 from 64 up, not {settings.SIDE}.")
    return _shared_segmenter(HubModel.find(settings.NAME, settings.REVISION), settings.SIDE, dtype, device)


_shared_segmenter = lru_cache(maxsize=1)(Segmenter)
