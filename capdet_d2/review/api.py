"""The page's requests."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from flask import Blueprint, Response, abort, request

from capdet_d2.errors import CapdetError
from capdet_d2.outputs.changes import changes_between
from capdet_d2.progress import say
from capdet_d2.readers import UnreadablePhoto
from capdet_d2.review.clicks import Clicks
from capdet_d2.review.comparison import compare
from capdet_d2.review.edits import Action, applied, shown_proposals
from capdet_d2.review.messages import (
    ActionReader,
    Json,
    boxes_json,
    classes_json,
    outline_json,
    patch_json,
    photo_json,
    proposals_json,
)
from capdet_d2.review.order import Turn
from capdet_d2.review.photos import Photo
from capdet_d2.review.session import Session
from capdet_d2.review.updates import Updates
from capdet_d2.storage.corrections import Corrections
from capdet_d2.storage.files import digest
from capdet_d2.storage.run_folder import EARLIER, RunFolder

MOST_TILES = 60
SMALLEST_SIDE, LARGEST_SIDE = 64, 8192


@contextmanager
def _parsing() -> Iterator[Any]:
    """The request's JSON."""
    try:
        yield request.get_json()
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        abort(400, "The request is malformed.")


class Api:
    """`clicks` is the reason, if clicks cannot box objects."""

    def __init__(self, session: Session, clicks: Clicks | str) -> None:
        self._session, self._clicks, self._updates = session, clicks, Updates(session.run.path, session.images)
        self._earlier = RunFolder(session.run.path / EARLIER)
        self._run_id = digest(session.run.path.resolve())
        self._unreadable: set[str] = set()
        self._compared = lru_cache(maxsize=1)(self._compare)

    def blueprint(self) -> Blueprint:
        routes: dict[str, Callable[..., Any]] = {
            "GET /api/state": self.state,
            "GET /api/photos/<key>": self.photo,
            "GET /photos/<key>": self.picture,
            "POST /api/next": self.next_photo,
            "POST /api/following": self.following,
            "POST /api/grid": self.grid,
            "POST /api/click": self.click,
            "POST /api/actions": self.act,
            "GET /api/update": self.update_status,
            "POST /api/update": self.update,
            "GET /api/changes": self.changes,
            "GET /api/comparison": self.comparison,
        }
        blueprint = Blueprint("api", __name__)
        for route, view in routes.items():
            method, rule = route.split()
            blueprint.add_url_rule(rule, view_func=view, methods=[method])
        return blueprint

    def state(self, told: Corrections | None = None) -> Json:
        beliefs, told = self._session.beliefs(), self._session.corrections() if told is None else told
        return {
            "run": self._run_id,
            "name": self._session.run.path.resolve().name,
            "photos": len(beliefs.photos),
            "complete": sum(own.complete for own in told.values()),
            "classes": classes_json(beliefs, told),
            "no_clicks": self._clicks if isinstance(self._clicks, str) else None,
            "has_changes": self._earlier.info_file.is_file(),
        }

    def photo(self, key: str) -> Json:
        return self._shown(self._photo(key), self._session.corrections())

    def picture(self, key: str) -> Response:
        """Encoded afresh, so that it is upright, of a format that browsers know, and without its metadata."""
        side, jpeg = request.args.get("side", LARGEST_SIDE, int), io.BytesIO()
        self._photo(key).load(min(max(side, SMALLEST_SIDE), LARGEST_SIDE)).save(jpeg, "JPEG", quality=92, subsampling=0)
        return Response(jpeg.getvalue(), mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    def next_photo(self) -> Json:
        told = self._session.corrections()
        if turn := self._asked_turn(told):
            return {"photo": self._shown(turn.photo, told), "name": turn.name, "reason": turn.reason}
        return {"photo": None}

    def following(self) -> Json:
        """Gets ready the photo that would come next, if the one on show were completed as it is."""
        with _parsing() as content:
            photo = self._photo(content["photo"])
        told = self._session.corrections()
        own = told.get(photo.digest) or photo.uncorrected()
        completed = applied(Action("complete", [shown.box for shown in shown_proposals(photo, own)]), photo, own)
        turn = self._asked_turn(told | {photo.digest: completed})
        if turn and isinstance(self._clicks, Clicks):
            self._clicks.prepare(turn.photo, is_urgent=False)
        return {"photo": turn and outline_json(turn.photo)}

    def grid(self) -> Json:
        """`count` of a class's "proposed", "confirmed" or "rejected" boxes, after the first `start`."""
        beliefs, told = self._session.beliefs(), self._session.corrections()
        with _parsing() as content:
            name, start = str(content["name"]), max(int(content["start"]), 0)
            count = min(max(int(content["count"]), 1), MOST_TILES)
            answered = {"proposed": None, "confirmed": "boxes", "rejected": "rejected"}[content["kind"]]
        if answered:
            latest_first = ((beliefs.photos[key], told[key]) for key in reversed(told) if key in beliefs.photos)
            boxes = ((photo, box) for photo, own in latest_first for box in boxes_json(getattr(own, answered)))
        else:
            doubtful = beliefs.order.doubtful_boxes(told, name)
            boxes = ((photo, box) for photo, own in doubtful for box in proposals_json([own]))
        tiles = ({"photo": outline_json(photo), "box": box} for photo, box in boxes if box["name"] == name)
        page = list(islice(tiles, start, start + count + 1))
        return {"tiles": page[:count], "has_more": len(page) > count}

    def click(self) -> Json:
        if isinstance(self._clicks, str):
            raise CapdetError(self._clicks)
        with _parsing() as content:
            photo, (x, y) = self._photo(content["photo"]), map(float, content["point"])
            if not (0 <= x <= 1 and 0 <= y <= 1):
                raise ValueError
        return self._clicks.sizes_at(photo, x, y)._asdict()

    def act(self) -> Json:
        """Answers only once the actions are on the disk."""
        reader = ActionReader(self._session.beliefs(), self._session.corrections())
        with _parsing() as content:
            self._check_run(content)
            photos = [self._photo(own["photo"]) for own in content["actions"]]
            actions = [(photo, reader.read(own, photo)) for photo, own in zip(photos, content["actions"], strict=True)]
        undo, told = self._session.apply(actions), self._session.corrections()
        return {
            "undo": [patch_json(*own) for own in undo.items()],
            "photos": {photo.digest: photo_json(photo, told.get(photo.digest)) for photo in photos},
            "state": self.state(told),
        }

    def update_status(self) -> Json:
        return self._updates.status

    def update(self) -> Json:
        with _parsing() as content:
            self._check_run(content)
            undo = bool(content["undo"])
        self._updates.start(undo)
        return self._updates.status

    def changes(self) -> list[Json]:
        return changes_between(self._earlier.finished_info().classes, self._session.beliefs().classes)

    def comparison(self) -> list[Json]:
        return self._compared(self._session.beliefs().stamp)

    def get_ready(self) -> None:
        """Embeds the first photo, which also takes the segmenter through its slow first call."""
        turn = self._turn(self._session.corrections(), set(), None)
        if turn and isinstance(self._clicks, Clicks):
            with suppress(UnreadablePhoto):
                self._clicks.sizes_at(turn.photo, 0.5, 0.5)

    def _compare(self, _stamp: int) -> list[Json]:
        photos, told = self._session.beliefs().photos, self._session.corrections()
        return [
            {"photo": outline_json(own.photo), "before": proposals_json(own.before), "after": proposals_json(own.after)}
            for own in compare(self._earlier.path, self._session.run.path, photos, told)
        ]

    def _check_run(self, content: Json) -> None:
        if content["run"] != self._run_id:
            raise CapdetError("This address now serves another run. Load the page again.")

    def _photo(self, key: str) -> Photo:
        return self._session.beliefs().photos.get(key) or abort(404, "The run has no such photo.")

    def _shown(self, photo: Photo, told: Corrections) -> Json:
        if isinstance(self._clicks, Clicks):
            self._clicks.prepare(photo)
        return photo_json(photo, told.get(photo.digest))

    def _asked_turn(self, told: Corrections) -> Turn | None:
        with _parsing() as content:
            skipped, only = set(content["skipped"]), content["only"]
        return self._turn(told, skipped, only)

    def _turn(self, told: Corrections, skipped: set[str], only: str | None) -> Turn | None:
        order = self._session.beliefs().order
        while turn := order.next_photo(told, skipped | self._unreadable, only):
            try:
                turn.photo.check()
                return turn
            except UnreadablePhoto as error:
                say(f"Left out: {error}")
                self._unreadable.add(turn.photo.digest)
        return None
