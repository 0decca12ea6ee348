"""A simulated reviewer, who answers from real boxes with the page's own actions, one box at a time."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from capdet_d2.errors import CapdetError
from capdet_d2.review.edits import Action, iou, shown_proposals
from capdet_d2.review.photos import Photo
from capdet_d2.review.session import Session
from capdet_d2.storage.corrections import Correction, NamedBox

from harness.datasets import Truth

MOVED_ABOVE = 0.1  # A box that shares less than this IoU with its object is rejected, and another is drawn.


def next_action(photo: Photo, told: Correction, truth: Sequence[NamedBox], fits: float) -> tuple[str, Action]:
    """The action and its name. A box is right from the IoU `fits`, and completing the photo confirms such boxes."""
    shown = [own.box for own in shown_proposals(photo, told)]
    wrong, missed = [*told.boxes, *shown], list(truth)
    pairs = sorted(((iou(box, true), box, true) for box in wrong for true in missed), reverse=True)
    for overlap, box, true in pairs:
        if overlap >= fits and box.name == true.name and box in wrong and true in missed:
            wrong.remove(box)
            missed.remove(true)
    missed = [true for true in missed if not true.crowd]
    for overlap, box, true in pairs:
        if box in wrong and true in missed:
            if box.name == true.name and overlap >= MOVED_ABOVE:
                return "move", Action("replace", [box, true])
            if overlap >= fits:
                return "rename", Action("replace", [box, box._replace(name=true.name)])
    if missed:
        return "draw", Action("accept", missed[:1])
    return ("reject", Action("reject", wrong[:1])) if wrong else ("complete", Action("complete", shown))


class Reviewer:
    """Follows the page's order, or with a `seed` a random one. An update may come in the middle of a photo."""

    def __init__(self, session: Session, truth: Truth, fits: float, seed: int | None = None) -> None:
        self.session, self.fits = session, fits
        self.actions: Counter[str] = Counter()
        self._random = None if seed is None else random.Random(seed)
        self._current: str | None = None
        names = {number: name for name, number in truth.class_ids.items()}
        by_id = defaultdict(list)
        for box in truth.instances["annotations"]:
            x, y, width, height = map(float, box["bbox"])
            if width > 0 and height > 0:
                own = NamedBox(names[box["category_id"]], (x, y, width, height), bool(box.get("iscrowd")))
                by_id[box["image_id"]].append(own)
        self._truth = {own["file_name"]: list(dict.fromkeys(by_id[own["id"]])) for own in truth.instances["images"]}

    def work_until(self, actions: int) -> None:
        """Stops early if every photo is complete."""
        while self.actions.total() < actions and (digest := self._current or self._choose()):
            photo = self.session.beliefs().photos[digest]
            told = self.session.corrections().get(digest) or photo.uncorrected()
            if photo.file_name not in self._truth:
                raise CapdetError(f"The dataset has no {photo.file_name}. Give a run that was trained on it.")
            name, action = next_action(photo, told, self._truth[photo.file_name], self.fits)
            self.session.apply([(photo, action)])
            self.actions[name] += 1
            self._current = None if name == "complete" else digest

    def _choose(self) -> str | None:
        beliefs, told = self.session.beliefs(), self.session.corrections()
        if self._random:
            left = sorted(beliefs.photos.keys() - {digest for digest, own in told.items() if own.complete})
            return self._random.choice(left) if left else None
        turn = beliefs.order.next_photo(told)
        return turn.photo.digest if turn else None
