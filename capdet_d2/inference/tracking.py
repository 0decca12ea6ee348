"""Follows objects from frame to frame with ByteTrack, so that each is counted once."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from capdet_d2.extras import optional
from capdet_d2.inference.objects import Objects, coco_bboxes

FAINT_SHARE = 0.6  # A box with this share of its threshold goes on with a track, though it starts none.
SIGHTINGS = 3  # An object counts once it has reached its threshold in this many frames, or in the first.
LOST_SECONDS = 1.0  # An object that is hidden for longer counts again.
SAME_ABOVE = 0.7  # Boxes of two classes with this IoU are one object.
# Each class has its own threshold, so the tracker is told only on which side of it a score lies.
_SURE, _FAINT, _BETWEEN = 0.9, 0.3, 0.5


@dataclass
class Track:
    first_frame: int
    last_frame: int = 0
    sightings: int = 0
    votes: Counter[str] = field(default_factory=Counter)
    id: int = 0  # From 1, once it counts.

    @property
    def label(self) -> str:
        """The class that it had most often."""
        return self.votes.most_common(1)[0][0]


class Tracker:
    """For one video, of which `rate` frames a second are seen. `tracks` has the objects that count."""

    def __init__(self, rate: float) -> None:
        self.tracks: list[Track] = []
        self._patience = max(round(LOST_SECONDS * rate), 2)
        library = optional("trackforge", "Tracking", "'trackforge>=0.4,<0.5'")
        self._tracker = library.BYTETRACK(track_thresh=_BETWEEN, det_thresh=_BETWEEN, track_buffer=self._patience)
        self._by_key: dict[int, Track] = {}
        self._is_first = True

    def follow(self, found: Objects, floors: np.ndarray) -> Objects:
        """Those of the next frame's objects that count, with their ids. `floors` has each class's threshold."""
        is_sure = found.scores >= floors[found.labels]
        order = np.argsort(~is_sure, kind="stable")
        order = order[_distinct(found.boxes[order])]
        found, is_sure = found[order], is_sure[order]
        # Classes are left out, so that an object whose class wavers stays one.
        boxes = coco_bboxes(found.boxes).tolist()
        sighted = [(box, _SURE if sure else _FAINT, 0) for box, sure in zip(boxes, is_sure, strict=True)]
        ids, frame = np.zeros(len(found), np.int64), found.frame or 0
        for key, *_, index in self._tracker.update(sighted):
            if index is None:
                continue
            track = self._by_key.setdefault(key, Track(frame))
            track.last_frame = frame
            track.sightings += int(is_sure[index])
            track.votes[found.names[found.labels[index]]] += 1
            if not track.id and (track.sightings >= SIGHTINGS or self._is_first):
                self.tracks.append(track)
                track.id = len(self.tracks)
            ids[index] = track.id
        self._is_first = False
        found = replace(found, track_ids=ids)[ids > 0]
        return found[np.argsort(-found.scores, kind="stable")]


def _distinct(boxes: np.ndarray) -> np.ndarray:
    """Whether each xyxy box has an area and repeats none before it."""
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = sides.clip(0).prod(2)
    areas = shared.diagonal()
    is_same = shared > SAME_ABOVE * (areas[:, None] + areas - shared)
    return ~np.tril(is_same, -1).any(1) & (areas > 0)
