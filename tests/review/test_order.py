from collections import Counter
from dataclasses import replace
from pathlib import Path

from capdet_d2.review.order import Order
from capdet_d2.review.photos import Photo, Proposal
from capdet_d2.storage.corrections import Correction, NamedBox
from capdet_d2.storage.run_folder import ClassInfo

ELSEWHERE = (500.0, 500.0, 10.0, 10.0)


def entry(name, **changes):
    return replace(ClassInfo(name, [], {}, 50, 50, 0.4, agreement=0.9, confidence=0.85), **changes)


def photo(digest, name, scores=(0.8,), held_out=False):
    boxes = [
        Proposal(NamedBox(name, (20.0 * n, 0, 10, 10)), score, (score or 1) >= 0.4) for n, score in enumerate(scores)
    ]
    return Photo(digest, f"{digest}.jpg", Path(digest), (600, 600), [name], [name], held_out, boxes)


def many(name, count=40, **own):
    return [photo(f"{number:02} {name} {own}", name, **own) for number in range(count)]


def order_of(photos, *classes):
    return Order({own.digest: own for own in photos}, classes)


def review(order, count, wrong=(), **options):
    """The turns of a reviewer who finds all boxes of the classes `wrong` misplaced, and all others right."""
    told, turns = {}, []
    while len(turns) < count and (turn := order.next_photo(told, **options)):
        proposed = [own.box for own in turn.photo.proposals]
        boxes = [box._replace(bbox=ELSEWHERE) if box.name in wrong else box for box in proposed]
        rejected = [box for box in proposed if box.name in wrong]
        told[turn.photo.digest] = Correction("", 600, 600, boxes, rejected, complete=True)
        turns.append(turn)
    return turns


def test_weak_classes_come_first_and_every_class_gets_a_turn():
    classes = entry("good"), entry("unsteady", agreement=0.5), entry("confused", confused=True)
    turns = review(order_of(many("good") + many("unsteady") + many("confused"), *classes), 4)
    assert [turn.name for turn in turns[:3]] == ["confused", "unsteady", "good"]


def test_a_class_that_proves_wrong_gets_more_turns_than_one_that_only_seemed_weak():
    order = order_of(many("sure") + many("shy"), entry("sure"), entry("shy", agreement=0.5))
    turns = Counter(turn.name for turn in review(order, 20, wrong=["sure"]))
    assert turns["sure"] >= 2 * turns["shy"] >= 6


def test_skipping_a_photo_passes_the_turn_on():
    order = order_of(many("cat") + many("dog"), entry("cat", agreement=0.8), entry("dog"))
    first = order.next_photo({})
    assert (first.name, order.next_photo({}, {first.photo.digest}).name) == ("cat", "dog")


def test_measured_boxes_outweigh_the_signs_that_need_none():
    poor = entry("poor", checked_boxes=40, box_precision=0.1, box_recall=0.2)
    fine = entry("fine", agreement=0.4, checked_boxes=40, box_precision=1.0, box_recall=0.9)
    assert order_of(many("fine") + many("poor"), fine, poor).next_photo({}).name == "poor"


def test_typical_photos_come_first_then_alternate_with_doubtful_ones_and_crowds_wait():
    odd = [photo("00 crowd", "cat", [0.8] * 12), photo("y", "cat", []), photo("z", "cat", [0.41])]
    turns = review(order_of(odd + many("cat"), entry("cat")), 9)
    assert [turn.reason for turn in turns] == ["typical"] * 6 + ["unfound", "typical", "doubtful"]
    assert [turn.photo.digest[:2] for turn in turns] == ["00", "00", "01", "02", "03", "04", "y", "05", "z"]
    assert turns[0].photo != odd[0]


def test_every_tenth_photo_is_held_out_whatever_the_model_thinks_of_it():
    held = [photo("a", "cat", [0.8] * 9, held_out=True), photo("b", "cat", [0.4], held_out=True)]
    order = order_of(many("cat") + many("dog") + held + many("dog", held_out=True), entry("cat"), entry("dog"))
    checks = {number: turn for number, turn in enumerate(review(order, 40), 1) if turn.photo.held_out}
    assert list(checks) == [10, 20, 30, 40]
    assert [turn.photo.digest for turn in checks.values() if turn.name == "cat"] == ["a", "b"]
    assert not any(own.held_out for own, _ in order.doubtful_boxes({}, "cat"))


def test_each_photo_comes_once_unless_it_is_skipped_or_was_boxed_already():
    blank = replace(photo("blank", "cat", []), named=[])
    photos = [*many("cat", 5), *many("dog", 3, held_out=True), blank]
    order = order_of(
        [*photos, photo("skip", "cat"), replace(photo("given", "cat", [None]), is_boxed=True)],
        entry("cat"),
        entry("dog"),
    )
    assert sorted(turn.photo.digest for turn in review(order, 99, skipped={"skip"})) == sorted(p.digest for p in photos)
    assert [turn.name for turn in review(order, 99, only="dog")] == ["dog"] * 3


def test_the_grid_starts_at_the_threshold_and_leaves_out_answered_boxes():
    photos = [photo("a", "cat", [0.9]), photo("b", "cat", [0.38]), photo("c", "cat", [0.5]), photo("d", "cat", [0.4])]
    told = {"d": Correction("", 600, 600, rejected=[photos[3].proposals[0].box])}
    assert [own.score for _, own in order_of(photos, entry("cat")).doubtful_boxes(told, "cat")] == [0.38, 0.5, 0.9]
