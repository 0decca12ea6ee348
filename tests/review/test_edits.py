from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from capdet_d2.review.edits import Action, Patch, applied, is_among, shown_proposals
from capdet_d2.review.photos import Photo, Proposal
from capdet_d2.storage.corrections import NamedBox


def box(x, name="cat"):
    return NamedBox(name, (float(x), 0.0, 20.0, 20.0))


PROPOSALS = [Proposal(box(0), 0.9), Proposal(box(40), 0.8), Proposal(box(80), 0.2, False)]
PROPOSALS += [Proposal(box(x, "dog"), 0.1, False) for x in (120, 160)]
PHOTO = Photo("digest", "a.jpg", Path("a.jpg"), (200, 20), [], ["cat", "dog"], False, PROPOSALS)


def after(*actions, told=None):
    told = told or PHOTO.uncorrected()
    for kind, *boxes in actions:
        told = applied(Action(kind, boxes), PHOTO, told)
    return told


def shown(told):
    return [own.box for own in shown_proposals(PHOTO, told)]


def test_sure_boxes_are_shown_and_the_best_of_a_captioned_class_that_has_none():
    assert shown(after()) == [box(0), box(40), box(120, "dog")]
    assert shown(after(("accept", box(2)), ("reject", box(120, "dog")))) == [box(40)]
    assert shown(after(("complete",))) == []


def test_a_small_move_rejects_nothing_and_a_large_one_or_a_new_name_does():
    assert after(("replace", box(0), box(3))) == after(("accept", box(3)))
    for new in (box(12), box(0, "fox")):
        told = after(("replace", box(0), new))
        assert (told.boxes, told.rejected) == ([new], [box(0)])


def test_deleting_a_drawn_box_rejects_only_the_proposal_under_it():
    assert after(("accept", box(180)), ("reject", box(180))) == after()
    assert after(("accept", box(3)), ("reject", box(3))).rejected == [box(0)]


def test_completing_from_an_outdated_page_keeps_what_another_has_said():
    told = after(("reject", box(0)), ("replace", box(40), box(43)), ("complete", *shown(after())))
    assert (told.boxes, told.rejected, told.complete) == ([box(43), box(120, "dog")], [box(0)], True)


def test_undoing_leaves_later_changes_alone():
    undo = Patch.between(after(("accept", box(0))), after())
    assert applied(undo, PHOTO, after(("accept", box(0)), ("accept", box(40)))).boxes == [box(40)]


BOXES = st.builds(box, st.sampled_from([0, 3, 9, 40, 44, 120]), st.sampled_from(["cat", "dog"]))
ACTIONS = st.one_of(
    st.tuples(st.sampled_from(["accept", "reject", "complete"]), BOXES),
    st.tuples(st.just("replace"), BOXES, BOXES),
    st.just(("reopen",)),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(ACTIONS, max_size=6), ACTIONS)
def test_any_action_can_be_undone_and_leaves_no_box_both_right_and_wrong(earlier, last):
    before = after(*earlier)
    now = after(last, told=before)
    assert not any(is_among(wrong, now.boxes) for wrong in now.rejected)
    assert len(set(now.boxes)) == len(now.boxes)
    undone = applied(Patch.between(now, before), PHOTO, now)
    assert Patch.between(undone, before) == ([], [], [], [], None)
