"""A photo's segments and its maps' own objects, as candidates for its pseudo boxes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor

from capdet_d2.boxes.instances import Outlining
from capdet_d2.boxes.selection import PROPOSAL_REGISTRY, Candidates, View, masks_over, object_candidates
from capdet_d2.encoders.vision import Parts
from capdet_d2.segments.distinct import Segments
from capdet_d2.segments.prompts import Questions, ask
from capdet_d2.segments.ranking import Described, describe
from capdet_d2.segments.segmenter import Segmenter, build_segmenter
from capdet_d2.storage.records import Record

MAP_OBJECT_WEIGHT = 0.15  # They stand in for things without an outline, such as a scratch or a line of text.
LEAST_SHARE = 0.05  # Of the best score of the same class.
MARGIN = 0.04  # A mask loses its thin ends, and people leave some room around what they box.


class Mapped(NamedTuple):
    """What a photo's maps say before the segmenter is asked. It is small, and on the host."""

    maps: Tensor
    objects: Candidates
    questions: Questions

    @classmethod
    def of(cls, view: View, settings: CfgNode) -> "Mapped":
        objects = object_candidates(view, Outlining.hedged(settings))
        plain = object_candidates(view, Outlining.plain(settings))
        questions = Questions.of(view.maps, plain.boxes[plain.scores.argsort(descending=True)], view.parts)
        return cls(view.maps.cpu(), objects, Questions(*(field.cpu() for field in questions)))


class Segmented(NamedTuple):
    """`described` is None for a photo without any segment."""

    segments: Segments
    described: Described | None
    objects: Candidates

    @classmethod
    def of(
        cls,
        photos: Sequence[Mapped],
        parts: Iterable[Parts],
        embeddings: Sequence[Record],
        segmenter: Segmenter,
        most: int,
    ) -> Iterator["Segmented"]:
        """One for each of a batch's photos, on the segmenter's device. `most` is as for `ask`."""
        answers = ask(segmenter, segmenter.unpacked(embeddings), [own.questions for own in photos], most)
        for own, features, outlines in zip(photos, parts, answers, strict=True):
            segments = Segments.of(outlines)
            described = describe(segments, features, own.maps, own.objects) if len(segments.masks) else None
            yield cls(segments, described, own.objects)

    def to_record(self) -> Record:
        parts = {"segments": self.segments.to_record(), "objects": self.objects._asdict()}
        parts["described"] = self.described.to_record() if self.described else {}
        return {f"{part}/{name}": value.cpu() for part, record in parts.items() for name, value in record.items()}

    @classmethod
    def from_record(cls, record: Record) -> "Segmented":
        segments, described, objects = (
            {name.removeprefix(f"{part}/"): value for name, value in record.items() if name.startswith(f"{part}/")}
            for part in cls._fields
        )
        return cls(
            Segments.from_record(segments),
            Described.from_record(described) if described else None,
            Candidates(**objects),
        )

    def candidates(self, scores: Tensor | None) -> Candidates:
        """The objects, and the segments that their `scores` [S, K] choose, with scores in 0-1."""
        own = self.objects
        areas = (own.boxes[:, 2:] - own.boxes[:, :2]).prod(1)
        found = [own._replace(scores=MAP_OBJECT_WEIGHT * own.scores**1.5 * areas**0.2, boxes=with_room(own.boxes))]
        masks = [_moved(own.masks, own.boxes, found[0].boxes)]
        if self.described and scores is not None:
            shares = self.described.choose(scores) / scores.amax(0).clamp(min=1e-9)
            rows, columns = (shares > LEAST_SHARE).nonzero().unbind(1)
            boxes = with_room(self.described.boxes[rows])
            found.append(Candidates(boxes, scores[rows, columns] * shares[rows, columns].sqrt(), columns))
            masks.append(masks_over(self.segments.masks[rows].float(), boxes))
        boxes, raw, columns = (torch.cat(field) for field in list(zip(*found, strict=True))[:3])
        return Candidates(boxes, (raw / 2).clamp(max=1) ** (1 / 3), columns, torch.cat(masks))


def with_room(boxes: Tensor) -> Tensor:
    room = MARGIN * (boxes[:, 2:] - boxes[:, :2] + 0.1)
    return torch.cat([boxes[:, :2] - room, boxes[:, 2:] + room], dim=1).clamp(0, 1)


def _moved(masks: Tensor | None, boxes: Tensor, larger: Tensor) -> Tensor:
    """Masks over `boxes` as masks over the `larger` ones."""
    assert masks is not None
    start, size = boxes[:, :2].repeat(1, 2), (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    return masks_over(masks.float(), (larger - start) / size.clamp(min=1e-6))


@PROPOSAL_REGISTRY.register()
def segments(view: View, settings: CfgNode) -> Candidates:
    """By one photo's maps alone. For whole training photos, a `Judge` adds what the collection teaches."""
    segmenter = build_segmenter(settings.SEGMENTER, view.dtype, view.maps.device)
    embeddings = segmenter.embed([segmenter.pixels(view.photo)])
    (found,) = Segmented.of(
        [Mapped.of(view, settings)], [view.parts], embeddings, segmenter, settings.SEGMENTER.PROMPTS
    )
    own = Segmented.from_record(found.to_record())
    return own.candidates(own.described.scores(own.described.fit / 2) if own.described else None)
