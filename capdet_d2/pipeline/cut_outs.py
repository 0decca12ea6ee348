"""Scenes of cut-out objects pasted on photos. Their boxes are exact, even where objects are small or side by side."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from capdet_d2.files import digest
from capdet_d2.readers import load_photo

SIDE = 400  # A scene has about this many pixels squared.
SIZES = (0.09, 0.42)  # The root of a pasted object's share of the scene.
COUNTS = (2, 6)
NEIGHBOUR_CHANCE = 0.45  # That an object stands beside the one before, and is of its class.
FEWEST_VISIBLE = 0.55  # No paste leaves less than this share of an object to see.
Box = tuple[float, float, float, float]


class Piece(NamedTuple):
    """An object in a photo. The box is xyxy in shares of the photo, and the uint8 mask spans the box."""

    label: int
    box: Box
    mask: np.ndarray


class Donor(NamedTuple):
    path: Path
    digest: str
    size: tuple[int, int]
    pieces: list[Piece]
    clean: list[Piece]  # Those that are likely one whole object.


class Paste(NamedTuple):
    path: Path
    piece: Piece
    place: tuple[int, int, int, int]  # xyxy in the scene's pixels; it may reach past the border.
    flipped: bool


@dataclass(frozen=True)
class Scene:
    """Calling it draws the scene."""

    background: Path
    size: tuple[int, int]
    pastes: list[Paste]
    digest: str

    def __call__(self) -> Image.Image:
        canvas = load_photo(self.background, at_least=SIDE).resize(self.size, Image.Resampling.BILINEAR)
        for paste in self.pastes:
            left, top, right, bottom = paste.place
            size = (right - left, bottom - top)
            left_share, top_share, right_share, bottom_share = paste.piece.box
            needed = max(size[0] / (right_share - left_share), size[1] / (bottom_share - top_share))
            photo = load_photo(paste.path, at_least=round(needed * 0.75))
            corners = tuple(np.array(paste.piece.box) * (photo.size * 2))
            cut_out = photo.resize(size, Image.Resampling.BICUBIC, corners)
            if paste.flipped:
                cut_out = cut_out.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            canvas.paste(cut_out, (left, top), _mask(paste.piece, size, paste.flipped).filter(ImageFilter.BoxBlur(1)))
        return canvas


def plan_scenes(donors: Sequence[Donor], count: int, seed: int) -> list[tuple[Scene, list[Piece], Donor]]:
    """Each scene, the objects visible in it, and its background. Rare classes are pasted more than their share."""
    by_class = defaultdict(list)
    for donor in donors:
        for piece in donor.clean:
            by_class[piece.label].append((donor, piece))
    if not by_class:
        return []
    rng = Random(seed)
    pools = list(by_class.values())
    weights = [len(pool) ** (1 / 3) for pool in pools]
    return [_plan(rng.choice(donors), pools, weights, rng) for _ in range(count)]


def _plan(
    background: Donor, pools: list[list[tuple[Donor, Piece]]], weights: list[float], rng: Random
) -> tuple[Scene, list[Piece], Donor]:
    aspect = min(max(background.size[0] / background.size[1], 0.5), 2)
    size = (round(SIDE * math.sqrt(aspect)), round(SIDE / math.sqrt(aspect)))
    layers = _Layers(size)
    for piece in background.pieces:
        layers.add(piece, _rounded(np.array(piece.box) * (size * 2)), flipped=False)
    pastes: list[Paste] = []
    sources = []
    for _ in range(rng.randint(*COUNTS)):
        beside = pastes[-1].place if pastes and rng.random() < NEIGHBOUR_CHANCE else None
        if beside is None:
            pool, scale = rng.choices(pools, weights)[0], math.exp(rng.uniform(*map(math.log, SIZES)))
        donor, piece = rng.choice(pool)
        for _ in range(5):
            place = _place(donor, piece, scale * rng.uniform(0.8, 1.2), size, beside, rng)
            paste = Paste(donor.path, piece, place, rng.random() < 0.5)
            if layers.has_room(piece, place, paste.flipped):
                layers.add(piece, place, paste.flipped)
                pastes.append(paste)
                sources.append((donor.digest, piece.box, piece.mask.tobytes(), *paste[2:]))
                break
    scene = Scene(background.path, size, pastes, digest(background.digest, size, sources))
    return scene, layers.visible(), background


def _place(
    donor: Donor, piece: Piece, scale: float, size: tuple[int, int], beside: Sequence[int] | None, rng: Random
) -> tuple[int, int, int, int]:
    left, top, right, bottom = piece.box
    aspect = math.sqrt((right - left) * donor.size[0] / ((bottom - top) * donor.size[1]))
    width, height = min(SIDE * scale * aspect, size[0]), min(SIDE * scale / aspect, size[1])
    if beside is None:
        x, y = rng.uniform(0, size[0] - width), rng.uniform(0, size[1] - height)
    else:
        overlap = rng.uniform(-0.15, 0.35) * min(width, beside[2] - beside[0])
        x = beside[2] - overlap if rng.random() < 0.5 else beside[0] - width + overlap
        y = beside[3] - height + rng.uniform(-0.25, 0.25) * height
    return _rounded([x, y, x + width, y + height])


def _rounded(box: Sequence[float] | np.ndarray) -> tuple[int, int, int, int]:
    left, top, right, bottom = (round(side) for side in box)
    return left, top, max(right, left + 2), max(bottom, top + 2)


def _mask(piece: Piece, size: tuple[int, int], flipped: bool) -> Image.Image:
    return Image.fromarray(piece.mask[:, ::-1] if flipped else piece.mask).resize(size, Image.Resampling.BILINEAR)


class _Layers:
    """Which object is on top at each point of a scene, at a quarter of its resolution."""

    STEP = 4

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self.owner = np.full((size[1] // self.STEP, size[0] // self.STEP), -1)
        self.objects: list[tuple[Piece, Box, int]] = []

    def _footprint(self, piece: Piece, place: Sequence[int], flipped: bool) -> tuple[np.ndarray, int]:
        """Where the object would show, and its whole area."""
        left, top, right, bottom = _rounded(np.array(place) / self.STEP)
        mask = _mask(piece, (right - left, bottom - top), flipped)
        canvas = Image.new("L", self.owner.shape[::-1])
        canvas.paste(mask, (left, top))
        return np.asarray(canvas) > 127, max(int((np.asarray(mask) > 127).sum()), 1)

    def has_room(self, piece: Piece, place: Sequence[int], flipped: bool) -> bool:
        footprint, area = self._footprint(piece, place, flipped)
        before = np.bincount(self.owner.ravel() + 1, minlength=len(self.objects) + 1)[1:]
        covered = np.bincount(self.owner[footprint] + 1, minlength=len(self.objects) + 1)[1:]
        needed = FEWEST_VISIBLE * np.array([whole for *_, whole in self.objects])
        return footprint.sum() >= FEWEST_VISIBLE * area and bool(((before - covered >= needed) | (covered == 0)).all())

    def add(self, piece: Piece, place: Sequence[int], flipped: bool) -> None:
        footprint, area = self._footprint(piece, place, flipped)
        self.owner[footprint] = len(self.objects)
        box = tuple((np.array(place) / (self.size * 2)).clip(0, 1).tolist())
        self.objects.append((piece._replace(mask=piece.mask[:, ::-1] if flipped else piece.mask), box, area))

    def visible(self) -> list[Piece]:
        return [piece._replace(box=box) for piece, box, _ in self.objects]
