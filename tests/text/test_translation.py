import zlib

import numpy as np

from capdet_d2.text import choose_classes, count_terms, translate, with_english

ENGLISH = {"eine Katze": "cat", "im Garten": "garden", "ein Boot": "boat", "ein Mann": "man", "eine Frau": "woman"}


def embed(texts):
    """A model that knows only the phrases above, and takes all other text for itself."""
    seeds = [zlib.crc32(ENGLISH.get(text, text).encode()) for text in texts]
    return np.stack([np.random.default_rng(seed).normal(size=64) for seed in seeds])


def test_translations_tell_things_from_places_and_gather_people():
    captions = ["Eine Katze im Garten", "Da ist ein Boot", "Ein Mann und ein Igel", "Ein Mann und eine Frau"] * 2
    terms = count_terms([[caption] for caption in captions])
    english = translate([term for term in terms if term.is_foreign], captions, embed)
    assert english == {"katze": "cat", "garten": "garden", "boot": "boat", "mann": "man", "frau": "woman"}
    classes = choose_classes(with_english(terms, english), {}, 50, 2)
    assert classes == {"mann": ("frau",), "katze": (), "boot": (), "igel": ()}


def test_english_captions_and_labels_need_no_translation():
    for captions in (["A blicket on a table", "Two wugs"], ["adidas, fedex", "fedex", "car, bus"]):
        assert not any(term.is_foreign for term in count_terms([[caption] for caption in captions * 3]))
