import io
import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from capdet_d2 import train
from capdet_d2.review import clicks
from capdet_d2.review.api import Api
from capdet_d2.review.server import create_app, ready_api
from capdet_d2.review.session import Session
from capdet_d2.storage.corrections import read_corrections
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.run_folder import RunFolder

NEXT = {"skipped": [], "only": None}


@pytest.fixture
def own_run(odd_run, tmp_path):
    return RunFolder(shutil.copytree(odd_run[0] / "run", tmp_path / "run"))


def client_of(run, images=None):
    return create_app(Api(Session(run, images), "No clicks.")).test_client()


@pytest.fixture
def client(own_run):
    return client_of(own_run)


def first_photo(client):
    return client.post("/api/next", json=NEXT).json["photo"]


def draw(client, *boxes, digest=None):
    action = {"photo": digest or first_photo(client)["digest"], "kind": "accept", "boxes": boxes}
    return client.post("/api/actions", json={"run": client.get("/api/state").json["run"], "actions": [action]})


def rewrite_images(run, change):
    content = json.loads(run.pseudo_boxes_file.read_text())
    run.pseudo_boxes_file.write_text(json.dumps(content | {"images": list(map(change, content["images"]))}))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8765", "Origin": "http://127.0.0.1:8765", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "example.test:8765"}, 403),
        ({"Host": "localhost.example.test"}, 403),
        ({"Host": "localhost:8765", "Origin": "http://example.test"}, 403),
        ({"Host": "localhost:8765", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_only_the_page_itself_is_answered(client, headers, status):
    assert client.post("/api/next", json=NEXT, headers=headers).status_code == status
    picture = client.get(f"/photos/{first_photo(client)['digest']}", headers=headers)
    assert picture.status_code == status
    assert "default-src 'none'; script-src 'self';" in picture.headers["Content-Security-Policy"]


def test_photos_come_upright_and_no_other_file_or_path_does(client, odd_run, own_run):
    for name, upright in list(odd_run[1].items())[:8]:
        served = Image.open(io.BytesIO(client.get(f"/photos/{file_digest(odd_run[0] / 'photos' / name)}").data))
        assert (served.size, dict(served.getexif())) == (upright.size, {})
        assert np.abs(np.asarray(served, float) - np.asarray(upright)).mean() < 4
    assert max(Image.open(io.BytesIO(client.get(f"/photos/{first_photo(client)['digest']}?side=100").data)).size) == 100
    for path in ("/photos/run.json", f"/photos/{file_digest(own_run.info_file)}", "/page/../server.py", "/run.json"):
        assert client.get(path).status_code == 404
    rewrite_images(own_run, lambda image: image | {"file_name": image["path"]})
    assert odd_run[0].name not in client.post("/api/next", json=NEXT).text


@pytest.mark.parametrize(
    ("name", "bbox"),
    [
        *(("cat", bbox) for bbox in ([0, 0, 0, 5], [9000, 0, 5, 5], [0, 0, "nan", 5], [0, 0, 5], None)),
        *((name, [0, 0, 5, 5]) for name in (" ", "a: b", "#cat", "x" * 201, "\ud800", 7)),
    ],
)
def test_a_bad_box_is_refused_with_all_that_came_with_it(client, own_run, name, bbox):
    answer = draw(client, {"name": "zeppelin", "bbox": [1, 1, 9, 9]}, {"name": name, "bbox": bbox})
    assert (answer.status_code in (400, 409), list(answer.json)) == (True, ["error"])
    assert not own_run.corrections_file.exists()


def test_another_spelling_of_a_class_is_no_new_class(client):
    answer = draw(client, *({"name": name, "bbox": [1, 1, 9, 9]} for name in (" Zeppelins", "oil  stain")))
    assert [box["name"] for photo in answer.json["photos"].values() for box in photo["boxes"]] == [
        "zeppelin",
        "oil stain",
    ]


def test_a_page_of_another_run_changes_nothing(client, own_run):
    action = {"photo": first_photo(client)["digest"], "kind": "complete"}
    assert "another run" in client.post("/api/actions", json={"run": "other", "actions": [action]}).json["error"]
    assert not own_run.corrections_file.exists()


def test_two_servers_that_write_at_once_lose_nothing(own_run):
    clients = client_of(own_run), client_of(own_run)
    digest = first_photo(clients[0])["digest"]

    def work(number):
        for x in range(number, 20, 2):
            draw(clients[number], {"name": "zeppelin", "bbox": [10 * x, 0, 9, 9]}, digest=digest)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (0, 1)))
    assert sorted(box.bbox[0] for box in read_corrections(own_run.corrections_file)[digest].boxes) == [
        *range(0, 200, 10)
    ]


def test_a_damaged_corrections_file_is_named_and_kept(client, own_run, refusal):
    digest = first_photo(client)["digest"]
    own_run.corrections_file.write_text('{"images": 3}')
    assert "is damaged" in client.post("/api/actions", json={"actions": [{"photo": digest}]}).json["error"]
    assert "is damaged" in refusal("review", own_run.path, "--port", 0)
    assert own_run.corrections_file.read_text() == '{"images": 3}'


def test_moved_photos_need_their_folder_and_a_changed_one_is_left_out(own_run, odd_run, tmp_path, refusal):
    first = first_photo(client_of(own_run))["digest"]
    moved = shutil.copytree(odd_run[0] / "photos", tmp_path / "moved")
    rewrite_images(own_run, lambda image: image | {"path": str(tmp_path / "gone.png")})
    assert "--images" in refusal("review", own_run.path, "--port", 0)
    assert first_photo(client := client_of(own_run, moved))["digest"] == first
    Image.new("RGB", (400, 300)).save(next(path for path in moved.glob("*/*") if file_digest(path) == first))
    assert client.get(f"/photos/{first}").json == {"error": "The photo has been changed since the training."}
    assert first_photo(client)["digest"] != first


def test_a_run_of_format_1_gets_its_digests_from_the_files(own_run):
    expected = first_photo(client_of(own_run))
    rewrite_images(own_run, lambda image: {key: value for key, value in image.items() if key != "digest"})
    own_run.write_info(replace(own_run.info(), format=1))
    assert first_photo(client_of(own_run)) == expected


def test_a_pure_run_can_be_reviewed_with_clicks(tiny_config):
    client = create_app(ready_api(train(tiny_config("pure")), None)).test_client()
    photo = first_photo(client)
    assert client.post("/api/click", json={"photo": photo["digest"], "point": [0.5, 0.5]}).status_code == 200
    assert draw(client, *photo["proposals"][:1]).json["photos"][photo["digest"]]["boxes"] != []


def test_the_page_goes_on_while_the_run_is_replaced_and_then_follows_it(client, own_run):
    info = own_run.info()
    own_run.write_info(replace(info, finished=False))
    assert draw(client, {"name": "zeppelin", "bbox": [1, 1, 9, 9]}).status_code == 200
    own_run.write_info(replace(info, classes=[replace(entry, threshold=0.123) for entry in info.classes]))
    assert {row["threshold"] for row in client.get("/api/state").json["classes"]} == {0.123}


def test_without_a_segmenter_on_the_disk_nothing_is_downloaded(own_run, monkeypatch):
    own_run.paths_file.unlink()
    monkeypatch.setattr(clicks.huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    client = create_app(ready_api(own_run, None)).test_client()
    assert "hf download facebook/" in client.get("/api/state").json["no_clicks"]
    assert draw(client, {"name": "zeppelin", "bbox": [1, 1, 9, 9]}).status_code == 200


def test_a_busy_port_and_a_folder_that_is_no_run_are_explained(own_run, tmp_path, refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in refusal("review", own_run.path, "--port", taken.getsockname()[1])
    assert "not a run folder" in refusal("review", tmp_path, "--port", 0)
