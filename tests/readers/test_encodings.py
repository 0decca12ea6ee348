"""Text is read as it was written, or refused with the flag that helps."""

import random
from contextlib import suppress

import pytest

from capdet_d2.errors import CapdetError
from capdet_d2.readers import read_classes
from capdet_d2.readers.encodings import decode

SENTENCES = {
    "cp1251": "Серая сова сидит на старом дубе",
    "gbk": "一只灰色的猫头鹰站在树上",
    "cp932": "灰色のふくろうが木にとまっている",
    "cp1250": "Šedá sova sedí na větvi a houká, kočka běží přes řeku",
    "cp1252": "Eine große Eule schläft – “très fâchée”",
    "utf-16": "猫 and Кошка",
    "utf-8-sig": "A café 🦉",
}
ENGLISH = "".join(f"photos/{number}.jpg,An owl sits on a branch\n" for number in range(6000))


@pytest.mark.parametrize("before", ["", ENGLISH], ids=["alone", "after much English"])
@pytest.mark.parametrize("encoding", SENTENCES)
def test_usual_encodings_are_recognised(encoding, before):
    text = before + SENTENCES[encoding]
    assert decode(text.encode(encoding), "t.csv") == text


@pytest.mark.parametrize("sentence", [*SENTENCES.values(), "it’s", "café"])
def test_a_stray_byte_is_named_and_garbles_nothing(sentence):
    data = f"{sentence}\n".encode() * 2 + b"an owl\x92s nest"
    for encoding in (None, "utf-8"):
        with pytest.raises(CapdetError, match=r"line 3, .*--encoding"):
            decode(data, "t.csv", encoding)


def test_a_few_words_are_read_right_or_refused():
    read = 0
    for seed in range(100):
        rng = random.Random(seed)
        encoding = rng.choice(["cp1251", "cp1252"])
        text = "".join(f"{n}.jpg,{word}\n" for n, word in enumerate(rng.sample(SENTENCES[encoding].split(), 3)))
        with suppress(CapdetError):
            assert decode(text.encode(encoding), "t.csv") == text
            read += 1
    assert read > 80


@pytest.mark.parametrize("saved_as", ["cp1254", "utf-8", "utf-16"])
def test_the_flag_covers_the_classes_and_spares_unicode(tmp_path, saved_as):
    (tmp_path / "classes.txt").write_bytes("baykuş\nağaç".encode(saved_as))
    assert [entry.name for entry in read_classes(tmp_path / "classes.txt", "cp1254")] == ["baykuş", "ağaç"]
