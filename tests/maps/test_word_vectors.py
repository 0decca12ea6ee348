import pytest

from capdet_d2.errors import CapdetError
from capdet_d2.maps.word_vectors import read_word_vectors


@pytest.mark.parametrize("header", ["", "5 2\n", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", " \r\n"])
def test_reads_both_formats_in_the_order_asked(tmp_path, header, ending):
    path = tmp_path / "vectors.txt"
    lines = ["fox 1 -2.5", "at home 9 9", "at 3e0 4", "", "café 5 6", "fox 7 7", ""]
    path.write_bytes((header + ending.join(lines)).encode())
    vectors, found = read_word_vectors(path, ["café", "owl", "fox", "at", "fox"])
    assert vectors.tolist() == [[5, 6], [0, 0], [1, -2.5], [3, 4], [1, -2.5]]
    assert found.tolist() == [True, False, True, True, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"", "no word vectors"),
        (b"1 2\nfox \xff\xfe\x80", "binary"),
        (b"just some prose", "line 1"),
        (b"fox\nowl", "line 1"),
        (b"owl 1 2\nbat 1", "line 2: 1 numbers"),
        (b"owl 1 2\nfox 0.1 0.2 0.3", "line 2: 3 numbers"),
        (b"owl 1 2\nfox 1 x", "line 2"),
        (b"owl 1 2\nfox 1 nan", "finite"),
    ],
)
def test_faults_name_their_cause(tmp_path, content, message):
    path = tmp_path / "vectors.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(CapdetError, match=message):
        read_word_vectors(path, ["fox"])
