import random

import pytest

from capdet_d2.text import choose_classes, count_terms, find_mentions, frequency_floor


def by_name(texts, tagged=None):
    return {term.name: term for term in count_terms([[text] for text in texts], tagged)}


def choose(texts, tagged=None, limit=50, min_photos=2):
    terms = by_name(texts, tagged)
    return choose_classes(list(terms.values()), {n: len(t.photos) for n, t in terms.items()}, limit, min_photos)


def test_only_things_are_boxable():
    terms = by_name(
        [
            "Two dogs sitting in a kitchen.",
            "A red bus on a street in the snow.",
            "A picture of a group of zebras.",
            "A blicket on top of a table.",
        ]
    )
    assert {name for name, term in terms.items() if term.boxable} == {"dog", "bus", "zebra", "blicket", "table"}


def test_plurals_and_synonyms_are_merged():
    terms = by_name(["a sofa", "two sofas", "a couch", "a wug", "two wugs", "no sofa"])
    assert len(terms) == 2
    first, second = terms.values()
    assert (set(first.forms), first.photos.tolist()) == ({"sofa", "sofas", "couch"}, [0, 1, 2])
    assert second.photos.tolist() == [3, 4]


def test_joined_labels_come_out_whole():
    rng = random.Random(0)
    names = ["potted fern", "tv monitor", "coffee table", "goat", "person", "XR-7", "zorp blick", "saw"]
    texts = [", ".join(rng.sample(names, rng.randint(1, 3))) for _ in range(100)]
    assert set(choose(texts)) == {name.lower() for name in names}


def test_made_up_words_in_sentences_become_classes():
    rng = random.Random(0)
    frames = ["a photo of a {}", "there is a red {} in the kitchen", "two {}s standing outside", "the {} is sitting"]
    names = ["blicket", "wug", "fendle"]
    assert set(choose([rng.choice(frames).format(rng.choice(names)) for _ in range(90)])) == set(names)


def test_near_duplicates_become_one_class():
    texts = ["a man with a tennis racket", "a woman with a racket", "a surfer and a dog", "a guy with a hot dog"] * 3
    classes = choose(texts)
    assert set(classes) == {"person", "tennis racket", "dog", "hot dog"}
    assert set(classes["person"]) == {"man", "woman", "surfer", "guy"}
    assert find_mentions([[text] for text in texts], classes).counts()["tennis racket"] == 6


def test_species_and_products_stay_apart():
    texts = ["a sparrow", "a robin", "a bird", "a bird", "a blick", "a zorp"] * 3
    assert set(choose(texts)) == {"sparrow", "robin", "bird", "blick", "zorp"}


def test_tags_are_boxable_and_never_merged():
    tags = ["Man", "woman", "sofa", "couch", "water damage"]
    assert set(choose(tags * 2, [True] * 10)) == {tag.lower() for tag in tags}


def test_importance_limit_and_floor():
    terms = count_terms([["a dog"]] * 5 + [["a cat"]] * 3 + [["a goat"]])
    assert list(choose_classes(terms, {"dog": 0.1, "cat": 0.5, "goat": 0.9}, 1, 2)) == ["cat"]


def test_no_captions():
    assert choose_classes(count_terms([[], [""]]), {}, 5, 1) == {}


@pytest.mark.parametrize(("photos", "floor"), [(12, 2), (80_000, 200)])
def test_frequency_floor(photos, floor):
    assert frequency_floor(photos) == floor


def test_unknown_names_need_no_article():
    terms = by_name(["Zibbo runs on the beach", "a box of Frobs", "a dog zoomifies happily"])
    assert [terms[name].boxable for name in ("zibbo", "frobs", "zoomifies")] == [True, True, False]
