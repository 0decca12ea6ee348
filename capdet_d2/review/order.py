"""Which photos and boxes would teach the most.

Classes take turns, by how weak they are and how little they have been taught. A detector can be sure of boxes that are
all wrong in the same way, so the run's own signs of weakness count only as much as one reviewed photo.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from capdet_d2.report.verdicts import box_f1
from capdet_d2.review.edits import is_among, is_answered
from capdet_d2.review.photos import Photo, Proposal
from capdet_d2.storage.corrections import Correction, Corrections
from capdet_d2.storage.run_folder import ClassInfo

CHECK_EVERY = 10  # One photo in so many is a held-out one.
LEAST_NEED = 0.3  # Of a class that seems flawless, where one that is always wrong has 1 more.
PARTIAL_SHARE, SKIPPED_SHARE = 0.25, 0.5  # What a photo counts for that is not complete, or was skipped.
TRUSTED_AT = 10  # With this many checked boxes, their F1 counts as much as the signs that need none.
TYPICAL_FIRST = 6  # After so many photos of a class, every other one is a doubtful one.
CHOICES = 6  # A class's next photo is the one of its first few that teaches the most for the work.

Reason = Literal["typical", "doubtful", "unfound", "check", "other"]


class Turn(NamedTuple):
    photo: Photo
    name: str | None  # The class whose turn it is.
    reason: Reason


@dataclass
class Standing:
    """What is known of a class. `wrong` and `seen` are in photos, and start with the run's own guess."""

    wrong: float
    seen: float = 1.0
    taught: float = 0.0
    complete: int = 0  # Photos that training may use.
    checked: int = 0  # Complete held-out photos.

    @property
    def weakness(self) -> float:
        return self.wrong / self.seen

    @property
    def need(self) -> float:
        return (LEAST_NEED + self.weakness) / (1 + self.taught)


def guessed_weakness(entry: ClassInfo) -> float:
    """About the share of the class's boxes that are wrong or missed."""
    if not entry.pseudo_boxes or entry.confused:
        guess = 0.9
    elif entry.agreement is None or entry.confidence is None:
        guess = 0.5
    else:
        guess = min(1.15 - min(entry.agreement, entry.confidence), 0.9)
    trust = entry.checked_boxes / (entry.checked_boxes + TRUSTED_AT)
    return trust * (1 - box_f1(entry)) + (1 - trust) * guess


class Order:
    """Sorts the photos once, so that the time for each later answer does not grow with their number."""

    def __init__(self, photos: Mapping[str, Photo], classes: Sequence[ClassInfo]) -> None:
        self._photos, self._classes = photos, {entry.name: entry for entry in classes}
        # Digests are in no order of content, so the first photos are typical ones, and a fair sample.
        self._all = [photos[digest] for digest in sorted(photos)]
        self._typical: dict[str, list[Photo]] = defaultdict(list)
        self._held_out: dict[str, list[Photo]] = defaultdict(list)
        for photo in self._all:
            # Held-out photos go by their captions alone, so that the model has no say in what it is measured on.
            for name in photo.named if photo.held_out else photo.names:
                (self._held_out if photo.held_out else self._typical)[name].append(photo)
        self._doubtful = {name: self._most_doubtful_first(name, self._typical[name]) for name in self._classes}

    def next_photo(self, told: Corrections, skipped: Collection[str] = (), only: str | None = None) -> Turn | None:
        """None if no photo is left, or none of the class `only`."""
        standings = self.standings(told)
        for digest in filter(self._photos.__contains__, skipped):  # Or else the same class would keep coming.
            for name in self._photos[digest].named:
                standings[name].taught += SKIPPED_SHARE
        names = [name for name in standings if only in (None, name)]

        def left(photos: Iterable[Photo]) -> Iterator[Photo]:
            for photo in photos:
                is_done = told[photo.digest].complete if photo.digest in told else photo.is_boxed
                if not is_done and photo.digest not in skipped:
                    yield photo

        def lessons() -> Iterator[Turn]:
            for name in sorted(names, key=lambda name: -standings[name].need):
                # Typical photos set a class's extent. The most doubtful alone would be its oddities and wrong captions.
                is_typical = standings[name].complete < TYPICAL_FIRST or standings[name].complete % 2 == 1
                ranked = (self._typical if is_typical else self._doubtful)[name]
                if choices := list(islice(left(ranked), CHOICES + standings[name].complete)):
                    photo = max(choices, key=lambda photo: _worth(photo, standings))
                    is_found = any(own.is_sure and own.box.name == name for own in photo.proposals)
                    yield Turn(photo, name, "unfound" if not is_found else "typical" if is_typical else "doubtful")

        def checks() -> Iterator[Turn]:
            for name in sorted(names, key=lambda name: (standings[name].checked, -standings[name].weakness)):
                yield from (Turn(photo, name, "check") for photo in left(self._held_out[name]))

        done = Counter(photo.held_out for photo, own in self._corrected(told) if own.complete)
        is_check_due = done[True] < (done.total() + 1) // CHECK_EVERY
        others = (
            Turn(photo, None, "check" if photo.held_out else "other") for photo in left([] if only else self._all)
        )
        sources = (checks(), lessons(), others) if is_check_due else (lessons(), checks(), others)
        return next((turn for source in sources for turn in source), None)

    def doubtful_boxes(self, told: Corrections, name: str) -> Iterator[tuple[Photo, Proposal]]:
        """The class's unanswered boxes, the most doubtful photos' first. Held-out photos count only when complete."""
        for photo in self._doubtful.get(name, ()):
            own = told.get(photo.digest) or photo.uncorrected()
            for proposal in photo.proposals:
                if proposal.box.name == name and proposal.score is not None and not is_answered(proposal.box, own):
                    yield photo, proposal

    def standings(self, told: Corrections) -> dict[str, Standing]:
        standings = {name: Standing(guessed_weakness(entry)) for name, entry in self._classes.items()}
        for photo, own in self._corrected(told):
            answered = {box.name for box in own.boxes + own.rejected}
            for name in standings.keys() & (answered | set(photo.named if own.complete else ())):
                _count(standings[name], name, photo, own)
        for name, standing in standings.items():  # Training may have had boxes that are not among the corrections.
            standing.taught = max(standing.taught, math.sqrt(self._classes[name].real_boxes))
        return standings

    def _corrected(self, told: Corrections) -> Iterator[tuple[Photo, Correction]]:
        return ((self._photos[digest], own) for digest, own in told.items() if digest in self._photos)

    def _most_doubtful_first(self, name: str, photos: list[Photo]) -> list[Photo]:
        def certainty(photo: Photo) -> float:
            scores = [1 if own.score is None else own.score for own in photo.proposals if own.box.name == name]
            return min((abs(score - self._classes[name].threshold) for score in scores), default=0)

        return sorted(photos, key=certainty)


def _count(standing: Standing, name: str, photo: Photo, told: Correction) -> None:
    right = [box for box in told.boxes if box.name == name]
    rejected = sum(box.name == name for box in told.rejected)
    proposed = [own.box for own in photo.proposals if own.is_sure]
    missed = sum(not is_among(box, proposed) for box in right)
    weight = 1 if told.complete else PARTIAL_SHARE
    standing.seen += weight
    standing.wrong += weight * max(rejected, missed) / max(rejected, len(right), 1)
    if photo.held_out:
        standing.checked += told.complete
    else:
        standing.complete += told.complete
        standing.taught += weight * math.sqrt(max(len(right), 1))  # One photo's objects are much alike.


def _worth(photo: Photo, standings: Mapping[str, Standing]) -> float:
    """What the whole photo would teach, for each action that it is likely to take.

    A crowd costs more than it teaches, and boxes below the threshold are a sign of one.
    """
    found = Counter(own.box.name for own in photo.proposals) | Counter(photo.named)
    taught = sum(standings[name].need * math.sqrt(found[name] or 1) for name in photo.names)
    return taught / (1 + sum(standings[name].weakness * count for name, count in found.items()))
