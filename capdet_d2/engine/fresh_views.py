"""New views of the training photos for each step, drawn on a GPU from copies that stay there."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances, PolygonMasks
from torch import Tensor

from capdet_d2.boxes.geometry import area, bin_weights, steps, take
from capdet_d2.encoders.store import free_memory
from capdet_d2.encoders.vision import CELL, VisionEncoder, grid_size, stack_pixels, to_pixels
from capdet_d2.engine.mapper import is_outlined, photo_labels, weight_of
from capdet_d2.labels import ABSENT, DOUBTFUL, IGNORED
from capdet_d2.pipeline.annotations import corners
from capdet_d2.pipeline.collages import FEWEST_INSIDE, WHOLE, Collage, Piece, draw_pieces
from capdet_d2.storage.sequences import picked
from capdet_d2.threads import decoded_ahead

Dict = dict[str, Any]
JOINED_SHARE = 0.7  # Of the views. They show four photos, and the others one.
ASPECT_QUANTILES = (0.15, 0.5, 0.85)  # The views take these few shapes in turn.
DETAIL = 1.5  # A copy's side, beside a view's. Views enlarge by up to that.
MEMORY_SHARE, FEWEST_HELD = 0.3, 256
VIEWS_A_VISIT = 2  # For each photo, if they do not all fit and so take turns.
ROOM_FOR_BOXES = 256
NOWHERE = (1, 1, 2, 2)  # The slot of a piece that a view does not use.


class Views(NamedTuple):
    """A batch whose shapes do not depend on what it shows. Boxes are padded with weights of 0."""

    pixels: Tensor  # [B, 3, H, W] in 0-255
    boxes: Tensor  # [B, G, 4] in shares
    classes: Tensor
    weights: Tensor
    outlined: Tensor
    masks: Tensor  # [B, G, size, size] over each box
    labels: Tensor  # [B, classes]

    def inputs(self, patch_size: int) -> list[Dict]:
        """For `StoredFeatureRCNN`."""
        height, width = (side // patch_size * CELL for side in self.pixels.shape[2:])
        boxes = torch.stack([self.boxes[..., axis] * side for axis, side in enumerate((width, height) * 2)], dim=-1)
        fields = (
            self.classes,
            self.weights,
            self.outlined,
            self.masks,
            self.labels[:, None].expand(*boxes.shape[:2], -1),
        )
        names = "gt_classes", "gt_weights", "gt_outlined", "gt_box_masks", "gt_photo_labels"
        return [
            {
                "pixels": pixels,
                "instances": Instances((height, width), gt_boxes=Boxes(own), **dict(zip(names, rest, strict=True))),
            }
            for pixels, own, *rest in zip(self.pixels, boxes, *fields, strict=True)
        ]


class HeldPhotos:
    """Photos on a device, each stretched to a square of `side` pixels, with at most `most_boxes` boxes."""

    def __init__(
        self, photos: Sequence[Dict], side: int, most_boxes: int, classes: int, mask_size: int, device: torch.device
    ) -> None:
        def copy(photo: Dict) -> Tensor:
            return to_pixels((photo.get("crop") or Collage([Piece(photo, WHOLE)], (side, side)))(), side, side)

        self.device, self.most_boxes = device, most_boxes
        self.rows = {photo["file_name"]: row for row, photo in enumerate(photos)}
        self.pixels = torch.empty(len(photos), 3, side, side, dtype=torch.uint8, device=device)
        copies = decoded_ahead(copy, photos)
        for chunk in self.pixels.split(32):
            chunk.copy_(stack_pixels(list(islice(copies, len(chunk))), device))
        owned = [(box, photo) for photo in photos for box in photo["annotations"]]
        boxes = corners([box for box, _ in owned])
        sizes = torch.tensor([(photo["width"], photo["height"]) * 2 for _, photo in owned]).view(-1, 4)
        facts = torch.tensor([(box["category_id"], weight_of(box), is_outlined(box)) for box, _ in owned]).view(-1, 3)
        facts[:, 2] *= (facts[:, 1] > 0) * bool(mask_size)
        masks = torch.zeros(len(owned) + 1, mask_size or 1, mask_size or 1, dtype=torch.bool)
        if rows := facts[:, 2].nonzero()[:, 0].tolist():
            outlines = PolygonMasks([owned[row][0]["segmentation"] for row in rows])
            masks[rows] = outlines.crop_and_resize(boxes[rows], mask_size)
        # A last row of zeros pads each photo's boxes.
        self.boxes = torch.cat([torch.cat([boxes / sizes, facts], dim=1), torch.zeros(1, 7)]).to(device)
        self.masks = masks.to(device)
        self.counts = torch.tensor([len(photo["annotations"]) for photo in photos], device=device)
        self.starts = self.counts.cumsum(0) - self.counts
        self.may_hold = torch.stack([photo_labels(photo, classes) != ABSENT for photo in photos]).to(device)

    def draw(self, collages: Sequence[Collage]) -> Views:
        """The pictures and boxes that `collages` of one size would give themselves."""
        table = []
        for collage in collages:
            for photo, (left, top, right, bottom), slot, mirrored in collage.pieces:
                window = (right, top, left, bottom) if mirrored else (left, top, right, bottom)
                table.append((self.rows[photo["file_name"]], *window, *slot))
            table += [(*table[-1][:5], *NOWHERE)] * (4 - len(collage.pieces))
        is_cuda = self.device.type == "cuda"
        pieces = torch.tensor(table, dtype=torch.float32, pin_memory=is_cuda).to(self.device, non_blocking=is_cuda)
        pieces = pieces.unflatten(0, (-1, 4))
        rows, (windows, slots) = pieces[..., 0].long(), pieces[..., 1:].unflatten(2, (2, 2, 2)).unbind(2)
        dtype = torch.float16 if is_cuda else torch.float32
        across, down = (
            _resampling(windows[..., axis], slots[..., axis], side, self.pixels.shape[2]).to(dtype)[:, :, None]
            for axis, side in enumerate(collages[0].size)
        )
        pixels = (down @ self.pixels[rows].to(dtype) @ across.mT).sum(1).clamp_(0, 255)
        labels = torch.where(self.may_hold[rows].any(1), DOUBTFUL, ABSENT)  # The head adds those that have a box.
        return Views(pixels, *self._placed(rows, windows[:, :, None], slots[:, :, None]), labels)

    def _placed(self, photos: Tensor, windows: Tensor, slots: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """`windows` and `slots` are [B, 4, 1, corner, axis]. A box that is mostly cut off is ignored."""
        places = torch.arange(self.most_boxes, device=self.device)
        rows = (self.starts[photos, None] + places).where(places < self.counts[photos, None], len(self.boxes) - 1)
        own = self.boxes[rows]
        within = (own[..., :4].unflatten(3, (2, 2)) - windows[..., :1, :]) / windows.diff(dim=3)
        whole = slots[..., :1, :] + within * slots.diff(dim=3)  # A mirrored box runs from right to left.
        ordered = torch.stack([whole.amin(3), whole.amax(3)], dim=3)
        cut = ordered.clamp(slots[..., :1, :], slots[..., 1:, :]).clamp(max=1)
        share = area(cut.flatten(3)) / area(ordered.flatten(3)).clamp(min=1e-12)
        weights = own[..., 5].where(share >= FEWEST_INSIDE, IGNORED) * (share > 0)
        on_mask = ((cut - whole[..., :1, :]) / whole.diff(dim=3)).nan_to_num(0, 0, 0)
        room = min(4 * self.most_boxes, max(2 * self.most_boxes, ROOM_FOR_BOXES))
        kept = weights.abs().flatten(1).topk(room).indices
        fields = torch.cat([cut.flatten(3), on_mask.flatten(3), own[..., 4:], weights[..., None]], dim=3)
        boxes, on_mask, facts = take(fields.flatten(1, 2), kept).split(4, dim=2)
        classes, _, outlined, weights = facts.unbind(2)
        size = self.masks.shape[1]
        left, top, right, bottom = (size * on_mask).flatten(0, 1).unbind(1)
        masks = self.masks[rows.flatten(1).gather(1, kept).flatten()].float()
        masks = bin_weights(top, bottom, size, size) @ masks @ bin_weights(left, right, size, size).mT > 0.5
        return boxes, classes.long(), weights, (outlined > 0) & (weights > 0), masks.unflatten(0, kept.shape)


def _resampling(windows: Tensor, slots: Tensor, pixels: int, sources: int) -> Tensor:
    """[..., pixels, sources]: a Lanczos filter that fills each of `slots` [..., 2] from its one of `windows`."""
    within = ((steps(pixels, slots) + 0.5) / pixels - slots[..., :1]) / slots.diff()
    centres = sources * (windows[..., :1] + within * windows.diff())
    widths = (sources * windows.diff().abs() / (pixels * slots.diff())).clamp(min=1)
    offsets = (centres[..., None] - (steps(sources, slots) + 0.5)).div_(widths[..., None]).clamp_(-2, 2)
    weights = offsets.sinc().mul_(offsets.div_(2).sinc_())
    is_inside = (within >= 0) & (within < 1)
    return weights.mul_((is_inside / weights.sum(-1).clamp(min=1e-3))[..., None])


def fresh_views(
    photos: Sequence[Dict],
    encoder: VisionEncoder,
    *,
    batch_size: int,
    zoom: float,
    classes: int,
    mask_size: int,
    seed: int,
) -> Iterator[Views]:
    """Endless batches from dataset dicts, which may repeat. They show things about `zoom` times as large."""
    rng, patch = Random(seed), encoder.patch_size
    aspects = np.quantile([photo["width"] / photo["height"] for photo in photos], ASPECT_QUANTILES, method="nearest")
    grids = (grid_size(round(1000 * aspect), 1000, encoder.patches) for aspect in aspects)
    sizes = cycle([(columns * patch, rows * patch) for rows, columns in grids])
    side = 8 * math.ceil(DETAIL * zoom * math.sqrt(encoder.patches) * patch / 8)
    room = max(int(MEMORY_SHARE * free_memory(encoder.device) / (3 * side**2)), FEWEST_HELD)
    most_boxes = max(1, *(len(photo["annotations"]) for photo in photos))
    all_fit, turns = len({photo["file_name"] for photo in photos}) <= room, _shuffled(photos, rng)
    while True:
        some = list(photos if all_fit else islice(turns, room))
        held = HeldPhotos(
            list({own["file_name"]: own for own in some}.values()), side, most_boxes, classes, mask_size, encoder.device
        )
        order = _shuffled(some, rng)
        for _ in count() if all_fit else range(math.ceil(VIEWS_A_VISIT * room / batch_size)):
            size = next(sizes)
            groups = (list(islice(order, 4 if rng.random() < JOINED_SHARE else 1)) for _ in range(batch_size))
            yield held.draw([Collage(draw_pieces(group, size, zoom, rng), size) for group in groups])
        del held


def _shuffled(photos: Sequence[Dict], rng: Random) -> Iterator[Dict]:
    while True:
        yield from picked(photos, rng.sample(range(len(photos)), len(photos)))
