"""From one photo's maps to its boxes: candidates, a criterion, NMS and the top k (Ye et al., section 3.2)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.utils.registry import Registry
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.boxes import criteria, opencv_proposals
from capdet_d2.boxes.geometry import bin_weights
from capdet_d2.boxes.instances import Outlining, find_instances
from capdet_d2.boxes.proposal_file import read_proposals
from capdet_d2.boxes.regions import region_boxes
from capdet_d2.config import choose
from capdet_d2.encoders.vision import Parts
from capdet_d2.errors import CapdetError
from capdet_d2.maps import affinity

MASK_SIZE = 48
# Functions (view, cfg.CAPDET.BOXES) -> Candidates.
PROPOSAL_REGISTRY = Registry("PROPOSALS")
# Functions (maps [K, H, W], boxes [N, 4] in cells, candidates, cfg.CAPDET.BOXES) -> scores [N, K].
CRITERION_REGISTRY = Registry("BOX_CRITERION")


@dataclass(frozen=True)
class View:
    """One photo. `photo` may be smaller than its `size`, and `maps` [K, H, W] finer than `parts` [rows, columns]."""

    file_name: str
    decode: Callable[[], Image.Image]
    size: tuple[int, int]
    parts: Parts
    maps: Tensor
    dtype: torch.dtype = torch.float32  # What to compute in.

    @cached_property
    def photo(self) -> Image.Image:
        """Decoded on first use, since the default boxes need no pixels."""
        return self.decode()

    @cached_property
    def binding(self) -> Tensor:
        """Log-affinities [N, N] between the cells of `parts`, high within one object."""
        queries, keys = self.parts.queries.flatten(0, 1), self.parts.keys.flatten(0, 1)
        return affinity.binding(queries, keys) if queries.numel() else affinity.nearness(self.parts.patches)


class Candidates(NamedTuple):
    """`boxes` [N, 4] are xyxy shares of the photo. A source that knows which map a box came from gives `columns`."""

    boxes: Tensor
    scores: Tensor
    columns: Tensor | None = None
    masks: Tensor | None = None

    @classmethod
    def in_order(cls, boxes: Tensor) -> "Candidates":
        """Boxes that come best first, without scores."""
        return cls(boxes.clamp(0, 1), 1 - torch.arange(len(boxes)) / max(len(boxes), 1))


class Selected(NamedTuple):
    """Best first: xyxy shares of the photo [N, 4], their maps' indices, and uint8 masks over the boxes."""

    boxes: Tensor
    scores: Tensor
    columns: Tensor
    masks: Tensor

    @classmethod
    def empty(cls) -> "Selected":
        masks = torch.zeros(0, MASK_SIZE, MASK_SIZE, dtype=torch.uint8)
        return cls(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, dtype=torch.long), masks)


def select_boxes(view: View, settings: CfgNode, candidates: Candidates | None = None) -> Selected:
    if not len(view.maps):
        return Selected.empty()
    candidates = candidates or choose(PROPOSAL_REGISTRY, settings.PROPOSALS)(view, settings)
    if not len(candidates.boxes):
        return Selected.empty()
    maps, boxes = view.maps, candidates.boxes.to(view.maps.device)
    cells = boxes * boxes.new_tensor([maps.shape[2], maps.shape[1]] * 2)
    by_map = choose(CRITERION_REGISTRY, settings.CRITERION)(maps, cells, candidates, settings)
    columns = by_map.argmax(1) if candidates.columns is None else candidates.columns.to(maps.device)
    scores = by_map.gather(1, columns[:, None])[:, 0]
    # Candidates that belong to no class are suppressed across classes, as in the paper.
    groups = torch.zeros_like(columns) if candidates.columns is None else columns
    keep = _best(boxes, scores, groups, settings)
    masks = masks_over(maps[columns[keep]], boxes[keep]) if candidates.masks is None else candidates.masks[keep.cpu()]
    return Selected(boxes[keep].cpu(), scores[keep].cpu(), columns[keep].cpu(), masks.cpu())


def best_candidates(candidates: Candidates, settings: CfgNode) -> Selected:
    """`select_boxes` by "proposal_order", which needs no maps for candidates with columns and masks."""
    assert candidates.columns is not None and candidates.masks is not None
    keep = _best(candidates.boxes, candidates.scores, candidates.columns, settings)
    return Selected(
        *(field[keep] for field in (candidates.boxes, candidates.scores, candidates.columns, candidates.masks))
    )


def _best(boxes: Tensor, scores: Tensor, groups: Tensor, settings: CfgNode) -> Tensor:
    return batched_nms(boxes, scores, groups, settings.NMS_THRESH)[: settings.TOP_K]


def masks_over(planes: Tensor, boxes: Tensor) -> Tensor:
    """uint8 masks over `boxes` [N, 4], given in shares of their `planes` [N, H, W]: all above half the peak."""
    height, width = planes.shape[1:]
    down = bin_weights(height * boxes[:, 1], height * boxes[:, 3], MASK_SIZE, height)
    across = bin_weights(width * boxes[:, 0], width * boxes[:, 2], MASK_SIZE, width)
    crops = down @ planes.float() @ across.mT
    crops = crops - crops.amin((1, 2), keepdim=True).clamp(max=0)
    return 255 * (crops > crops.amax((1, 2), keepdim=True) / 2).to(torch.uint8)


def object_candidates(view: View, outlining: Outlining) -> Candidates:
    """Each map's regions, cut where the encoder's attention sees separate objects."""
    rows, columns = view.parts.patches.shape[:2]
    found = find_instances(F.adaptive_avg_pool2d(view.maps, (rows, columns)), view.binding, outlining)
    kept = ((found.shares >= outlining.smallest_share) & (found.scores > 0)).nonzero()[:, 0]
    boxes = found.boxes[kept] / found.boxes.new_tensor([columns, rows] * 2)
    own = boxes, found.scores[kept], found.columns[kept], masks_over(found.masks[kept], boxes)
    return Candidates(*(field.cpu() for field in own))


@PROPOSAL_REGISTRY.register()
def instances(view: View, settings: CfgNode) -> Candidates:
    return object_candidates(view, Outlining.plain(settings))


@PROPOSAL_REGISTRY.register()
def regions(view: View, settings: CfgNode) -> Candidates:
    return Candidates.in_order(region_boxes(view.parts.patches, view.binding, settings.PROPOSAL_COUNT))


@PROPOSAL_REGISTRY.register()
def edge_boxes(view: View, settings: CfgNode) -> Candidates:
    boxes = opencv_proposals.edge_boxes(
        np.asarray(view.photo),
        settings.PROPOSAL_COUNT,
        edge_model=Path(settings.EDGE_MODEL) if settings.EDGE_MODEL else None,
        maps=view.maps.cpu().numpy(),
        map_weight=settings.MAP_EDGE_WEIGHT,
    )
    return _in_order(boxes, view.photo.size)


@PROPOSAL_REGISTRY.register()
def selective_search(view: View, settings: CfgNode) -> Candidates:
    boxes = opencv_proposals.selective_search(np.asarray(view.photo), settings.PROPOSAL_COUNT)
    return _in_order(boxes, view.photo.size)


@PROPOSAL_REGISTRY.register()
def proposal_file(view: View, settings: CfgNode) -> Candidates:
    path = Path(settings.PROPOSAL_FILE)
    if not path.is_file():
        raise CapdetError(f"CAPDET.BOXES.PROPOSAL_FILE must name a JSON file, and {settings.PROPOSAL_FILE!r} is none.")
    proposals = _proposals_in(path, path.stat().st_mtime_ns)
    if view.file_name not in proposals:
        raise CapdetError(f"{path} has no proposals for {view.file_name}. Name each photo as it is within --images.")
    return _in_order(proposals[view.file_name][: settings.PROPOSAL_COUNT], view.size)


@lru_cache(maxsize=1)
def _proposals_in(path: Path, modified: int) -> dict[str, Tensor]:
    return read_proposals(path)


def _in_order(boxes: Tensor, size: tuple[int, int]) -> Candidates:
    return Candidates.in_order(boxes / torch.tensor(size * 2))


@CRITERION_REGISTRY.register()
def proposal_order(maps: Tensor, boxes: Tensor, candidates: Candidates, settings: CfgNode) -> Tensor:
    """The source's own scores. A box without a class takes that of the strongest map inside it."""
    scores = candidates.scores.to(maps.device)[:, None]
    if candidates.columns is not None:
        return scores.expand(-1, len(maps))
    strongest = criteria.box_means(maps, boxes, smoothing=settings.SMOOTHING).argmax(1)
    return scores.masked_fill(F.one_hot(strongest, len(maps)) == 0, -torch.inf)


@CRITERION_REGISTRY.register()
def edge_gradient(maps: Tensor, boxes: Tensor, candidates: Candidates, settings: CfgNode) -> Tensor:
    return criteria.edge_gradient(maps, boxes, margin=settings.MARGIN, beta=settings.BETA, smoothing=settings.SMOOTHING)


@CRITERION_REGISTRY.register()
def mean_activation(maps: Tensor, boxes: Tensor, candidates: Candidates, settings: CfgNode) -> Tensor:
    return criteria.mean_activation(maps, boxes, smoothing=settings.SMOOTHING)


@CRITERION_REGISTRY.register()
def inside_minus_outside(maps: Tensor, boxes: Tensor, candidates: Candidates, settings: CfgNode) -> Tensor:
    return criteria.inside_minus_outside(maps, boxes, margin=settings.MARGIN, smoothing=settings.SMOOTHING)
