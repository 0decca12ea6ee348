import random

import pytest

from capdet_d2.text import as_tags, choose_classes, count_terms, find_mentions, frequency_floor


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


def test_every_tag_is_a_class_whatever_the_limit_and_the_floor():
    tags = [f"part {number}" for number in range(70)]
    assert set(choose([*tags, "#Dog", "dog"], [True] * 72, limit=50, min_photos=3)) == {*tags, "dog"}


def test_product_titles_give_their_kinds():
    rng = random.Random(0)
    kinds = ["Kettle", "Stool", "Towel", "Vase"]
    advice = ["It gets softer with every wash.", "Keep it away from little fingers at all times.", "It is hardwearing."]
    texts = [
        f"{rng.choice(['VORN', 'BLISK', 'TRAMO'])} {rng.choice(kinds)}, {rng.choice(['White', 'Light blue', 'Oak'])}, "
        f"handthrown, 20x30 cm. {rng.choice(advice)}"
        for _ in range(120)
    ]
    assert set(choose(texts, min_photos=4)) == {kind.lower() for kind in kinds}


def test_a_word_of_many_meanings_must_recur_more():
    assert set(choose(["a truck", "a base", "a recording"] * 5, min_photos=3)) == {"truck"}


def test_body_parts_are_classes_only_without_people():
    assert set(choose(["a woman raises a hand"] * 4)) == {"woman"}
    assert set(choose(["a hand on a kettle"] * 4)) == {"hand", "kettle"}


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Da ist eine Katze", "Die kleine Katze schläft", "Zwei Katzen und ein Igel"], {"katze", "igel"}),
        (["El gato duerme", "Los gatos juegan con un perro", "Un perro corre"], {"gato", "perro"}),
        (["Katze, Hund", "Hund", "Katze"], {"katze", "hund"}),
    ],
)
def test_other_languages_give_their_nouns(texts, expected):
    assert set(choose(texts * 3)) == expected


def test_scripts_without_spaces_are_cut_into_words():
    assert {"猫", "沙发", "花园"} <= set(by_name(["一只猫在沙发上", "猫在花园里"] * 2))
    assert len(by_name(["고양이가 잔다", "고양이는 논다"] * 2)["고양이"].photos) == 4


def test_captions_that_list_labels_are_tags():
    captions = [["Hairline crack, rust"], ["acme logo"], ["rust"], []] * 3
    assert list(as_tags(captions)) == [["hairline crack", "rust"], ["acme logo"], ["rust"], []] * 3


@pytest.mark.parametrize("caption", ["a dog", "Cat photo", "dog running", "dog on sofa", "Katze im Garten", "#dog", ""])
def test_a_repeated_caption_is_no_tag(caption):
    assert as_tags([[caption]] * 10) is None
