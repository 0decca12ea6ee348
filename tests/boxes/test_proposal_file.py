import json
import pickle

import pytest

from capdet_d2.boxes.proposal_file import read_proposals
from capdet_d2.errors import CapdetError

GOOD = {"file_name": "a.jpg", "bbox": [1, 2, 3, 4]}


def test_boxes_become_corners_best_first(tmp_path):
    path = tmp_path / "proposals.json"
    scored = [{"file_name": "é/b.jpg", "bbox": [score, 0, 1, 1], "score": score} for score in (0.25, 0.5)]
    path.write_text(json.dumps([GOOD, *scored, GOOD | {"bbox": [0, 0, 9, 9]}]))
    assert {name: boxes.tolist() for name, boxes in read_proposals(path).items()} == {
        "a.jpg": [[1, 2, 4, 6], [0, 0, 9, 9]],
        "é/b.jpg": [[0.5, 0, 1.5, 1], [0.25, 0, 1.25, 1]],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (pickle.dumps([GOOD]), "pickles are never read"),
        (GOOD, "no list"),
        ([], "no list"),
        ([GOOD, 3], 'entry 2 has no "file_name"'),
        ([GOOD | {"bbox": [1, 2, 3]}], "four finite"),
        ([GOOD | {"bbox": [1, 2, 3, float("nan")]}], "four finite"),
        ([GOOD | {"bbox": [1, 2, -3, 4]}], "negative"),
        ([GOOD | {"score": "high"}], "not a finite number"),
    ],
)
def test_faults_name_their_cause(tmp_path, content, message):
    path = tmp_path / "proposals.json"
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(CapdetError, match=message):
        read_proposals(path)
