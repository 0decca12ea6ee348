from dataclasses import replace

import numpy as np
import pytest

from capdet_d2.text import Term, choose_classes, weigh_terms

PHOTOS = 200


def term(name, photos, **fields):
    return Term(name, (name,), np.array(sorted(photos)), True, **fields)


@pytest.fixture
def vectors():
    """Ten kinds of photo, twenty of each in a row."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(10, 64)).repeat(20, axis=0) + rng.normal(size=(PHOTOS, 64))


def weigh(terms, vectors):
    return weigh_terms(terms, vectors, np.arange(PHOTOS), PHOTOS)


KINDS = [term("kettle", range(20)), term("stool", range(20, 30)), term("vase", range(40, 60))]
SCATTERED = term("towel", range(0, PHOTOS, 10))


def test_a_word_for_unlike_photos_is_left_out(vectors):
    terms = [SCATTERED, *KINDS]
    importance, unseen = weigh(terms, vectors)
    assert importance["kettle"] > importance["stool"] > importance["towel"]
    assert set(choose_classes(terms, importance, 50, 2, unseen)) == {"kettle", "stool", "vase"}


def test_a_word_for_every_photo_comes_first(vectors):
    importance, unseen = weigh([*KINDS, term("cat", range(PHOTOS))], vectors)
    assert (max(importance, key=importance.get), unseen) == ("cat", [])


def test_a_tag_is_never_refuted(vectors):
    assert weigh([*KINDS, replace(SCATTERED, is_tag=True)], vectors).unseen == []


def test_an_aside_must_show_beyond_its_subject(vectors):
    asides = [term("cable", range(12), is_aside=True), term("lamp", range(80, 92), is_aside=True)]
    assert weigh([*KINDS, *asides], vectors).unseen == ["cable"]


@pytest.mark.parametrize("spread", [0, 1])
def test_photos_that_show_nothing_refute_nothing(spread):
    noise = spread * np.random.default_rng(0).normal(size=(PHOTOS, 64))
    importance, unseen = weigh([*KINDS, SCATTERED], noise)
    assert unseen == []
    assert np.isfinite(list(importance.values())).all()
