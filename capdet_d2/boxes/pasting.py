"""Masks that span their box, in a picture's pixels, without torch."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

Window = tuple[int, int, int, int]  # xyxy


def pixel_window(box: Sequence[float], size: tuple[int, int]) -> Window:
    """The whole pixels, at least one, that an xyxy box touches in a picture of `size`."""
    left, top = (min(max(math.floor(box[axis]), 0), size[axis] - 1) for axis in (0, 1))
    right, bottom = (min(math.ceil(box[axis + 2]), size[axis]) for axis in (0, 1))
    return left, top, max(right, left + 1), max(bottom, top + 1)


def mask_in_window(mask: np.ndarray, box: Sequence[float], window: Window) -> np.ndarray:
    """Which pixels of `window` a mask in 0-1 covers, as Detectron2's `paste_masks_in_image` has it."""
    cells = np.array(mask.shape[::-1] * 2)
    start, sides = np.tile(box[:2], 2), np.tile(np.subtract(box[2:], box[:2]).clip(1e-6), 2)
    extent = (np.array(window) - start) / sides * cells + 1  # In the padded mask.
    size = window[2] - window[0], window[3] - window[1]
    padded = Image.fromarray(np.pad(mask, 1).astype(np.float32))
    return np.asarray(padded.transform(size, Image.Transform.EXTENT, extent.tolist(), Image.Resampling.BILINEAR)) >= 0.5
