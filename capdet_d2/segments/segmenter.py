"""SAM 2, which outlines whatever lies at a point. It knows no class names."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.encoders.hub import HubModel
from capdet_d2.encoders.store import pack, unpack
from capdet_d2.encoders.vision import IMAGENET, to_pixels
from capdet_d2.errors import CapdetError
from capdet_d2.storage.records import Record

STRIDES = (4, 8, 16)
PROMPTS_AT_ONCE = {"cpu": 8}  # On a CPU, a few prompts' activations stay in the cache.


class Outlines(NamedTuple):
    """A few for each prompt, such as a part, an object and a group."""

    logits: Tensor  # [prompts, 3, side / 4, side / 4], over the whole photo
    quality: Tensor  # [prompts, 3]: the IoU that the segmenter expects


class Segmenter:
    """Sees each photo stretched to a square of `side` pixels. Multiples of 224 fill its attention windows exactly."""

    def __init__(self, source: HubModel, side: int, dtype: torch.dtype, device: torch.device) -> None:
        self.source, self.side, self.dtype, self.device = source, side, dtype, device
        # At once, since loading changes torch's default dtype for a moment, and photos are later segmented in threads.
        self.model = self._load()

    @property
    def identity(self) -> tuple[object, ...]:
        return self.source, self.side, self.dtype

    @property
    def embedding_bytes(self) -> int:
        return 4 * self.side**2

    def _load(self) -> Any:
        from transformers import Sam2Config, Sam2Model

        config = self.source.load(Sam2Config.from_pretrained)
        config.prompt_encoder_config.image_size = self.side
        config.vision_config.backbone_feature_sizes = [[self.side // stride] * 2 for stride in STRIDES]
        model = self.source.load(Sam2Model.from_pretrained, config=config, dtype=self.dtype)
        return model.to(self.device).eval().requires_grad_(False)

    def pixels(self, photo: Image.Image) -> Tensor:
        return to_pixels(photo, self.side, self.side)

    @torch.no_grad()
    def embed(self, pixels: Tensor) -> Record:
        """All that `outline` needs of a photo, at one byte a value."""
        mean, std = (255 * torch.tensor(values, device=self.device)[:, None, None] for values in IMAGENET.values())
        levels = self.model.get_image_embeddings(((pixels.to(self.device) - mean) / std)[None].to(self.dtype))
        packed = {stride: pack(level[0].permute(1, 2, 0)) for stride, level in zip(STRIDES, levels, strict=True)}
        return {f"{name} {stride}": value for stride, parts in packed.items() for name, value in parts.items()}

    @torch.no_grad()
    def outline(self, embedding: Record, points: Tensor, boxes: Tensor) -> Outlines:
        """The outlines at `points` [P, 2], then those within `boxes` [B, 4]. Both are in shares of the photo."""
        levels = [
            unpack({name: embedding[f"{name} {stride}"].to(self.device) for name in ("levels", "low", "step")})
            for stride in STRIDES
        ]
        fine, middle, coarse = (level.to(self.dtype).permute(2, 0, 1)[None] for level in levels)
        encode, prompts = self.model.prompt_encoder, []
        if len(points):
            places = self.side * points.to(self.device)[None, :, None]
            prompts.append(encode(places, torch.ones_like(places[..., 0]).long(), None, None)[0][0])
        if len(boxes):
            prompts.append(encode(None, None, self.side * boxes.to(self.device)[None], None)[0][0])
        coarse = (coarse + encode.no_mask_embed.weight[..., None, None]).contiguous(memory_format=torch.channels_last)
        at_once = PROMPTS_AT_ONCE.get(self.device.type, len(points) + len(boxes))
        batches = [batch.to(self.dtype) for kind in prompts for batch in kind.split(at_once)]
        logits, quality = zip(*(self._decode(batch, fine, middle, coarse) for batch in batches), strict=True)
        return Outlines(torch.cat(logits), torch.cat(quality).float())

    @cached_property
    def _positions(self) -> Tensor:
        return self.model.get_image_wide_positional_embeddings().contiguous(memory_format=torch.channels_last)

    def _decode(self, prompts: Tensor, fine: Tensor, middle: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """Drives the decoder's layers with the channels last. Its own `forward` spends most of its time in copies."""
        decoder, count = self.model.mask_decoder, len(prompts)
        asked = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        tokens = torch.cat([asked.expand(count, -1, -1), prompts], dim=1)[:, None]
        answers, cells = decoder.transformer(tokens, coarse.expand(count, -1, -1, -1), self._positions, None)
        grid = cells.reshape(count, *coarse.shape[2:], -1).permute(0, 3, 1, 2)
        grid = F.gelu(decoder.upscale_layer_norm(decoder.upscale_conv1(grid) + middle))
        grid = F.gelu(decoder.upscale_conv2(grid) + fine)
        # The first mask token serves prompts that leave no doubt, and the other three offer a choice.
        heads = list(enumerate(decoder.output_hypernetworks_mlps, 2))[1:]
        kernels = torch.stack([head(answers[:, 0, token]) for token, head in heads], dim=1)
        logits = (kernels @ grid.flatten(2)).unflatten(2, grid.shape[2:])
        return logits, decoder.iou_prediction_head(answers[:, 0, 1])[:, 1:]


def build_segmenter(settings: CfgNode, dtype: torch.dtype, device: torch.device) -> Segmenter:
    """From `CAPDET.BOXES.SEGMENTER`. Equal settings share one copy of the weights."""
    if settings.SIDE < 64 or settings.SIDE % 32:
        raise CapdetError(f"CAPDET.BOXES.SEGMENTER.SIDE must be a multiple of 32 from 64 up, not {settings.SIDE}.")
    return _shared_segmenter(HubModel.find(settings.NAME, settings.REVISION), settings.SIDE, dtype, device)


_shared_segmenter = lru_cache(maxsize=1)(Segmenter)
