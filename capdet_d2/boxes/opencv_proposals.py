"""Candidate boxes from OpenCV's EdgeBoxes and Selective Search.

Photos are uint8 RGB arrays [H, W, 3]. Results are float32 [N, 4], xyxy in the photo's pixels, with N at most
`count`. A photo in which nothing is found, such as a blank or tiny one, gets one box: the whole photo.
"""

from collections.abc import Iterable
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capdet_d2.errors import CapdetError
from capdet_d2.opencv import opencv

EDGE_BOXES_SIDE = 500  # Larger photos are scaled down: both methods' sizes in pixels are meant for about this.
SELECTIVE_SEARCH_SIDE = 400
_MIN_SIDE = 16
_MAX_EDGE_PIXELS = 30_000
_CANNY_THRESHOLDS = (0.1, 0.2)  # Of a strong edge's gradient. EdgeBoxes itself ignores edges below 0.1.
_NOISE_GRADIENT = 64.0  # A step of about 8 grey levels. Weaker edges are never scaled up to full strength.


def edge_boxes(
    image: np.ndarray,
    count: int,
    *,
    edge_model: Path | None = None,
    maps: np.ndarray | None = None,
    map_weight: float = 0.0,
) -> Tensor:
    """EdgeBoxes' best `count` boxes, best first.

    The photo's edges are Scharr gradients thinned by Canny, or else those of OpenCV's structured-edge model in
    the file `edge_model`. `maps` [C, h, w] are class maps of any size that span the photo. `map_weight` is the
    share of their edges: 0 uses the photo alone, and 1 the maps alone.
    """
    cv2 = _opencv()
    if not 0 <= map_weight <= 1:
        raise CapdetError(f"The maps' weight in EdgeBoxes is a share: set it between 0 and 1, not {map_weight}.")
    if map_weight and maps is None:
        raise ValueError("map_weight needs maps.")
    small = _shrink(image, EDGE_BOXES_SIDE)
    if count < 1 or min(small.shape[:2]) < _MIN_SIDE:
        return _in_photo(np.zeros((0, 4)), small, image, count)
    if maps is not None and len(maps) and map_weight:
        edges, normals = _fused_edges(small, edge_model, maps, map_weight)
    else:
        edges, normals = _photo_edges(small, edge_model)
    # EdgeBoxes slows down sharply with the number of edges, so a photo full of texture keeps only its strongest.
    edges.flat[np.argsort(-edges, axis=None, kind="stable")[_MAX_EDGE_PIXELS:]] = 0
    found, _ = cv2.ximgproc.createEdgeBoxes(maxBoxes=count).getBoundingBoxes(edges, normals)
    # OpenCV reports the first pixel counted from 1, and a size that leaves out the last pixel.
    return _in_photo(np.reshape(found, (-1, 4)) + np.array([-1, -1, 1, 1]), small, image, count)


def selective_search(image: np.ndarray, count: int) -> Tensor:
    """`count` boxes of Selective Search's fast mode. Larger ones tend to come first, and the order is repeatable."""
    cv2 = _opencv()
    small = _shrink(image, SELECTIVE_SEARCH_SIDE)
    if min(small.shape[:2]) < _MIN_SIDE:
        return _in_photo(np.zeros((0, 4)), small, image, count)
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(small, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast()
    # OpenCV orders by merge level times C's rand(), which cannot be seeded from here. Size stands in for the level.
    found = np.unique(np.reshape(search.process(), (-1, 4)), axis=0)
    priority = np.sqrt(found[:, 2] * found[:, 3]) / (1 - np.random.default_rng(0).random(len(found)))
    return _in_photo(found[np.argsort(-priority)], small, image, count)


def _photo_edges(image: np.ndarray, edge_model: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Thin edges [H, W] from 0 to 1, and the angles [H, W] of their normals from 0 to pi."""
    cv2 = _opencv()
    if edge_model is None:
        return _thin_edges(*_strongest_gradient(cv2.GaussianBlur(image, (0, 0), 1.5).transpose(2, 0, 1)))
    detector = _structured_edge_detector(edge_model)
    edges = detector.detectEdges(image.astype(np.float32) / 255)
    normals = detector.computeOrientation(edges)
    return detector.edgesNms(edges, normals), normals


def _fused_edges(
    image: np.ndarray, edge_model: Path | None, maps: np.ndarray, map_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sum of both kinds of edges. Where they meet, the stronger gives the direction."""
    cv2 = _opencv()
    maps = np.asarray(maps, dtype=np.float32)
    levels = maps * (255 / (np.ptp(maps) or 1))
    resized = (cv2.resize(level, image.shape[1::-1], interpolation=cv2.INTER_CUBIC) for level in levels)
    cell = image.shape[1] / maps.shape[2]
    # Without the blur, Canny would trace the cells' outlines.
    smooth = (cv2.GaussianBlur(level, (0, 0), min(max(cell / 4, 1.5), 6)) for level in resized)
    map_edges, map_normals = _thin_edges(*_strongest_gradient(smooth))
    photo_edges, photo_normals = _photo_edges(image, edge_model)
    map_edges, photo_edges = map_weight * map_edges, (1 - map_weight) * photo_edges
    fused = (map_edges + photo_edges) / max(map_weight, 1 - map_weight)
    return fused.clip(max=1), np.where(map_edges >= photo_edges, map_normals, photo_normals)


def _strongest_gradient(channels: Iterable[np.ndarray]) -> np.ndarray:
    """[2, H, W]: at each pixel, the x and y derivatives of the channel that changes most there."""
    cv2 = _opencv()

    def stronger(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(cv2.magnitude(*first) >= cv2.magnitude(*second), first, second)

    gradients = (np.stack([cv2.Scharr(c, cv2.CV_32F, 1, 0), cv2.Scharr(c, cv2.CV_32F, 0, 1)]) for c in channels)
    return reduce(stronger, gradients)


def _thin_edges(dx: np.ndarray, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cv2 = _opencv()
    magnitude = cv2.magnitude(dx, dy)
    strong = max(float(np.percentile(magnitude, 99.5)), _NOISE_GRADIENT)
    low, high = (strong * share for share in _CANNY_THRESHOLDS)
    ridge = cv2.Canny(dx.astype(np.int16), dy.astype(np.int16), low, high, L2gradient=True) > 0
    return ridge * (magnitude / strong).clip(max=1), np.arctan2(dy, dx) % np.float32(np.pi)


@lru_cache(maxsize=1)  # Parsing the model takes far longer than a photo does.
def _structured_edge_detector(path: Path) -> Any:
    cv2 = _opencv()
    advice = "Give OpenCV's structured-edge model (model.yml.gz), or name none to use the built-in edges."
    if not path.is_file():
        raise CapdetError(f"The edge model {path} does not exist. {advice}")
    try:
        if cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ).getNode("childs").empty():
            raise CapdetError(f"{path} holds no edge model. {advice}")
        return cv2.ximgproc.createStructuredEdgeDetection(str(path))
    except (cv2.error, SystemError) as error:  # OpenCV's constructors wrap their errors in SystemError.
        raise CapdetError(f"OpenCV cannot read the edge model {path}. {advice}") from error


def _shrink(image: np.ndarray, longest: int) -> np.ndarray:
    cv2 = _opencv()
    scale = min(1, longest / max(image.shape[:2]))
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _in_photo(xywh: np.ndarray, small: np.ndarray, image: np.ndarray, count: int) -> Tensor:
    """Boxes on the scaled-down photo, as corners on the original."""
    corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    shares = (corners / np.tile(small.shape[1::-1], 2)).clip(0, 1) if len(xywh) else np.array([[0, 0, 1, 1]])
    return torch.from_numpy(shares[:count] * np.tile(image.shape[1::-1], 2)).float()


def _opencv() -> Any:
    return opencv("Finding boxes with EdgeBoxes or Selective Search", contrib=True)
