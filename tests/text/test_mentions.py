import random
import unicodedata

import numpy as np
import pytest

from capdet_d2.errors import CapdetError
from capdet_d2.text import DENIED, HINTED, IMPLIED, NAMED, UNMENTIONED, find_mentions, tokenize


def strengths(caption, *names, **options):
    return find_mentions([[caption]], dict.fromkeys(names, ()), **options).strength[0].tolist()


@pytest.mark.parametrize(
    ("caption", "name", "expected"),
    [
        ("Two DOGS play", "dog", NAMED),
        ("the dog's bowl", "dog", NAMED),
        ("knives on a table", "knife", NAMED),
        ("three mice", "mouse", NAMED),
        ("geese by a lake", "goose", NAMED),
        ("one ski in the snow", "skis", NAMED),
        ("a train stops at the station", "train", NAMED),
        ("a man and a woman ride a horse", "woman", NAMED),
        ("a brown bear in a river", "bear", IMPLIED),
        ("a man holding a remote", "remote", NAMED),
        ("an orange on a plate", "orange", NAMED),
        ("a hotdog", "hot dog", NAMED),
        ("two hot-dogs", "hot dog", NAMED),
        ("a surf board", "surfboard", NAMED),
        ("a potted plant", "pottedplant", NAMED),
        ("a St. Bernard asleep", "St. Bernard", NAMED),
        ("a catalogue of carpets", "cat", UNMENTIONED),
        ("a corn cob", "acorn", UNMENTIONED),
        ("a man eats a hot dog", "dog", UNMENTIONED),
        ("a man eats a hotdog", "dog", UNMENTIONED),
        ("a hot dog", "person", UNMENTIONED),
        ("two teddy bears", "bear", UNMENTIONED),
        ("a sea lion", "lion", UNMENTIONED),
        ("a man in an orange shirt", "orange", UNMENTIONED),
        ("an orange and white cat", "orange", UNMENTIONED),
        ("the wall is orange", "orange", UNMENTIONED),
        ("a dog on a sofa", "hot dog", HINTED),
        ("an empty train station", "train", HINTED),
        ("waiting at the bus stop", "bus", HINTED),
        ("a pizza box", "pizza", HINTED),
        ("a woman skiing", "skis", HINTED),
        ("a surfer", "surfboard", HINTED),
        ("kicking a ball", "sports ball", HINTED),
        ("a baby elephant", "person", HINTED),
        ("watching TV", "tv monitor", IMPLIED),
        ("a television", "tv monitor", IMPLIED),
        ("a tv monitor", "tv", IMPLIED),
        ("a plane", "aeroplane", IMPLIED),
        ("a couch", "sofa", IMPLIED),
        ("a motorcycle", "motorbike", IMPLIED),
        ("food on a table", "dining table", IMPLIED),
        ("swinging a racket", "tennis racket", IMPLIED),
        ("talking on the phone", "cell phone", IMPLIED),
        ("a boy", "person", IMPLIED),
        ("a surfer", "person", IMPLIED),
        ("a crowd at a concert", "person", IMPLIED),
        ("a couple of dogs", "person", UNMENTIONED),
        ("a puppy", "dog", IMPLIED),
        ("a kitten", "cat", IMPLIED),
        ("a lamb", "sheep", IMPLIED),
        ("a blue fish", "fish", NAMED),
        ("a white horse", "horse", NAMED),
        ("an oak", "tree", IMPLIED),
        ("a violin", "musical instrument", IMPLIED),
        ("there is no dog here", "dog", DENIED),
        ("a man without a hat", "hat", DENIED),
        ("a man who isn't wearing a red hat", "hat", DENIED),
        ("no cats or dogs", "dog", DENIED),
        ("no dogs, cats or birds", "cat", DENIED),
        ("no sign of a dog", "dog", DENIED),
        ("no cat, just a dog", "dog", NAMED),
        ("a man without a hat walks a dog", "dog", NAMED),
        ("the cat is not on the sofa", "sofa", NAMED),
        ("a no entry sign", "sign", NAMED),
        ("two blickets on a shelf", "blicket", NAMED),
        ("three daxes", "dax", NAMED),
        ("a Zorp bottle", "zorp", NAMED),
        ("a shelf with no blicket", "blicket", DENIED),
        ("an xr7 unit", "XR-7", NAMED),
        ("an XR 7.", "XR-7", NAMED),
        ("two XR-7s", "XR-7", NAMED),
        ("an XR-70 and an XR-7-2", "XR-7", UNMENTIONED),
        ("part 11-2", "1-12", UNMENTIONED),
        (unicodedata.normalize("NFD", "un CAFÉ noir"), "café", NAMED),
        ("die STRASSE ist leer", "Straße", NAMED),
        ("um cachorro no sofá", "sofá", NAMED),
        ("Собака на диване", "собака", NAMED),
        ("一只猫在沙发上", "沙发", NAMED),
        ("고양이가 잔다", "고양이", NAMED),
        ("แมวนอนบนโซฟา", "แมว", NAMED),
        ("", "dog", UNMENTIONED),
    ],
)
def test_strength(caption, name, expected):
    assert strengths(caption, name) == [expected]


@pytest.mark.parametrize(
    ("caption", "names", "expected"),
    [
        ("a hot dog", ["dog", "hot dog"], [UNMENTIONED, NAMED]),
        ("a puppy", ["dog", "puppy"], [UNMENTIONED, NAMED]),
        ("a poodle", ["animal", "dog"], [UNMENTIONED, IMPLIED]),
        ("a couch", ["sofa", "couch"], [UNMENTIONED, NAMED]),
        ("a bike", ["bicycle", "motorcycle"], [HINTED, HINTED]),
        ("wearing glasses", ["glass", "glasses"], [UNMENTIONED, NAMED]),
        ("a bottle", ["acme bottle", "zorp bottle"], [HINTED, HINTED]),
        ("a book on C++", ["C++", "C#"], [NAMED, UNMENTIONED]),
        ("一只熊猫", ["猫", "熊猫"], [UNMENTIONED, NAMED]),
    ],
)
def test_listed_classes_stay_apart(caption, names, expected):
    assert strengths(caption, *names) == expected


def test_a_users_synonym_names_its_class_but_takes_no_other_class_name():
    mentions = find_mentions([["two doggos"], ["a wolf"]], {"dog": ["doggo", "wolf"], "wolf": []})
    assert mentions.strength.tolist() == [[NAMED, UNMENTIONED], [UNMENTIONED, NAMED]]


def test_words_and_counts_are_by_photo():
    mentions = find_mentions([["a dog", "a dog", "a puppy"], ["a dog"], ["no dog"], ["a dog bed"]], {"dog": []})
    assert mentions.words == {"dog": {"dog": 3, "puppy": 1}}
    assert mentions.counts() == {"dog": 2}


def test_a_statement_outweighs_a_denial():
    assert find_mentions([["no dog", "a dog"]], {"dog": []}).strength.item() == NAMED


def test_tags_are_literal():
    captions = [["Dogs"], ["puppy"], ["no entry", "hound"], [], ["a puppy"]]
    mentions = find_mentions(captions, {"dog": ["hound"], "no entry": []}, [True, True, True, True, False])
    expected = [[NAMED, DENIED], [DENIED, DENIED], [NAMED, NAMED], [DENIED, DENIED], [IMPLIED, UNMENTIONED]]
    assert mentions.strength.tolist() == expected


def test_exact_match_equals_a_substring_search():
    rng = random.Random(0)
    names = ["dog", "hot dog", "red hot pepper"]
    texts = [" ".join(rng.choices(["no", "red", "hot", "dog", "dogs", "pepper", "puppy"], k=8)) for _ in range(300)]
    mentions = find_mentions([[text] for text in texts], dict.fromkeys(names, ()), exact=True)
    assert mentions.strength.tolist() == [[NAMED * (f" {name} " in f" {text} ") for name in names] for text in texts]


def test_no_photos_and_no_classes():
    assert find_mentions([], {"dog": []}).strength.shape == (0, 1)
    assert find_mentions([["a dog"]], {}).strength.shape == (1, 0)
    assert find_mentions([[]], {"dog": []}).strength.dtype == np.int8


def test_an_empty_name_is_refused():
    with pytest.raises(CapdetError, match="empty"):
        find_mentions([["a dog"]], {"dog": [" "]})


def test_tokenize():
    assert tokenize("The Dog’s ＸＲ-7, well-fed; 猫!") == ["the", "dog", "xr-7", "well", "fed", "猫"]


@pytest.mark.parametrize(
    ("name", "captions"),
    [
        ("cat", ["A cat sleeps on a sofa", "The cat walks by", "My cat naps", "Cat drinks milk", "Cat nap"]),
        ("bus", ["A bus stops at the corner", "The bus stops here"]),
        ("bird", ["Bird perches on a branch", "The bird faces the camera"]),
        ("cat", ["Our cat Tom", "our cat tom", "Our Cat Tom", "Cat Tom on the sofa", "my cat Boots", "Cat - Tom"]),
        ("boat", ["Our boat Serenity", "Boat photo", "boat & trailer"]),
        ("cat", ["Cat photo", "cute cat pictures", "Cat portrait", "cat face", "a cat tail"]),
        ("pizza", ["a pizza slice"]),
        ("dog", ["#dog", "#dog #love", "#dog#park", "#BlackDog", "#my_dog", "#happydog", "#dogsofinstagram"]),
    ],
)
def test_verbs_names_pictures_and_hashtags_hide_no_mention(name, captions):
    assert {caption: strengths(caption, name)[0] for caption in captions} == dict.fromkeys(captions, NAMED)


@pytest.mark.parametrize(
    ("name", "captions"),
    [
        ("cat", ["cat food", "my cat bowl", "a cat flap", "#catalogue", "#catwalk", "a catfish"]),
        ("dog", ["a dog park", "dog toys on the floor", "a hot dog photo", "#hotdog"]),
        ("bus", ["two bus stops", "a bus stop"]),
        ("bear", ["the teddy bears", "a teddy Bear"]),
        ("horse", ["a horse fly", "a horse trailer"]),
    ],
)
def test_a_thing_named_after_another_is_no_mention_of_it(name, captions):
    assert [caption for caption in captions if strengths(caption, name)[0] >= IMPLIED] == []


def test_listed_animals_in_a_row_are_keywords():
    assert strengths("cat dog", "cat", "dog") == [NAMED, NAMED]


@pytest.mark.parametrize(
    ("captions", "name", "expected"),
    [
        (["Zwei Katzen auf dem Dach", "Ein Hund und sein Ball"], "Katze", [NAMED, UNMENTIONED]),
        (["Она держит кошку на руках", "Это собака и её мяч"], "кошка", [NAMED, UNMENTIONED]),
        (["Un chat orange sur la table", "Le chien est dans la rue", "chat photo"], "chat", [NAMED, 0, NAMED]),
    ],
)
def test_other_languages_are_read_in_their_inflections(captions, name, expected):
    assert find_mentions([[caption] for caption in captions], {name: []}).strength[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("caption", "name", "expected"),
    [
        ("dogs on a beach", "dog", True),
        ("three puppies", "dog", True),
        ("two sheep", "sheep", True),
        ("a herd of sheep", "sheep", True),
        ("a crowd", "person", True),
        ("some blickets", "blicket", True),
        ("two scissors", "scissors", True),
        ("a dog", "dog", False),
        ("no dogs", "dog", False),
        ("dog beds", "dog", False),
        ("a pair of scissors", "scissors", False),
        ("a man on skis", "skis", False),
        ("blue jeans", "trousers", False),
        ("a two-seat sofa", "sofa", False),
        ("a size 10 shoe", "shoe", False),
        ("a lot of cake", "cake", False),
    ],
)
def test_several(caption, name, expected):
    assert find_mentions([[caption]], {name: []}).several.tolist() == [[expected]]


def test_a_tag_never_says_several():
    assert find_mentions([["dogs"]], {"dog": []}, [True]).several.tolist() == [[False]]


def test_terse_english_with_made_up_names_stays_english():
    captions = [["red Zorp bus"], ["old Blick car near puppy"], ["bus Zorp, no dog"]] * 3
    assert find_mentions(captions, {"dog": []}).strength[:3, 0].tolist() == [UNMENTIONED, IMPLIED, DENIED]
