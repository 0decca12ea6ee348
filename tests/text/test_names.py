from capdet_d2.text import match_names, nearest_names


def test_spellings_and_synonyms_are_paired():
    pairs = {
        "airplane": "aeroplane",
        "couch": "sofa",
        "tv": "tvmonitor",
        "motorcycle": "motorbike",
        "Dining Table": "dining_table",
        "skis": "ski",
        "XR-7": "xr7",
    }
    assert match_names(list(pairs), sorted(pairs.values())) == pairs
    assert match_names(sorted(pairs.values()), list(pairs)) == {other: name for name, other in pairs.items()}


def test_kinds_and_parts_of_phrases_are_left_out():
    names = ["puppy", "hot dog", "man", "teddy bear", "carrot", "bus stop", "car"]
    assert match_names(names, ["dog", "person", "bear", "carriage", "bus"]) == {}


def test_pairs_are_one_to_one_and_the_closest_spelling_wins():
    assert match_names(["couch", "Sofa"], ["sofa"]) == {"Sofa": "sofa"}


def test_nearest_names_by_meaning_then_spelling():
    known = ["giraffe", "dog", "guppy", "table"]
    assert nearest_names("puppy", known, 2) == ["dog", "guppy"]
    assert nearest_names("Girafe", known, 1) == ["giraffe"]
    assert nearest_names("dog", []) == []
