"""Tracking, streams, and videos that browsers play."""

import csv
import io
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random

import numpy as np
import pytest
from PIL import Image

from capdet_d2 import CapdetError
from capdet_d2.inference.objects import Objects, Origin
from capdet_d2.inference.tracking import Tracker
from capdet_d2.outputs.sources import find_sources
from capdet_d2.outputs.tables import Tables
from capdet_d2.outputs.video import write_video
from capdet_d2.scenes.backdrops import draw_backdrop
from capdet_d2.scenes.objects import OBJECTS

FRAMES, RATE = 72, 12
# Each thing's class, its left side in the first frame, its top, and its pixels a frame. The first two cross.
WALKS = [(0, -120, 30, 12), (1, 420, 70, -12), (0, -470, 170, 13)]


@pytest.fixture(scope="module")
def tracked(capdet, small_run, tmp_path_factory):
    """A folder with a clip in which things enter, cross and leave, and with its results in out/."""
    folder, rng = tmp_path_factory.mktemp("video"), Random(0)
    frames = [draw_backdrop((400, 300), Random(1))[0].convert("RGB") for _ in range(FRAMES)]
    for label, left, top, speed in WALKS:
        cut_out = OBJECTS.draw(OBJECTS.classes[label], rng).sketch.render(size=115, tilt=0, stretch=1)
        for number, frame in enumerate(frames):
            frame.paste(cut_out, (left + speed * number, top), cut_out)
    write_video(folder / "clip.mp4", frames, RATE)
    capdet("predict", small_run, folder / "clip.mp4", "--output", folder / "out", "--track", "--format", "yolo")
    return folder


def test_things_that_enter_cross_and_leave_count_once(tracked):
    with (tracked / "out/tracks.csv").open(encoding="utf-8-sig") as file:
        tracks = list(csv.DictReader(file))
    assert sorted(track["label"] for track in tracks) == sorted(OBJECTS.classes[walk[0]] for walk in WALKS)
    rows = json.loads((tracked / "out/predictions.json").read_text())
    assert {row["track_id"] for row in rows} == {1, 2, 3}
    for track in tracks:
        lefts = [row["bbox"][0] for row in rows if row["track_id"] == int(track["track_id"])]
        assert max(lefts) - min(lefts) > 250  # No two swap where they cross.


def test_a_video_s_last_frames_validate(tracked):
    names = sorted(path.name for path in tracked.glob("out/dataset/images/val/*"))
    assert names == [f"clip_frame{number:06d}.jpg" for number in range(FRAMES - 7, FRAMES)]


def test_chromium_plays_the_video(browser, tracked):
    (tracked / "page.html").write_text('<video muted src="out/pictures/clip.mp4"></video>')
    page = browser.new_page()
    page.goto((tracked / "page.html").as_uri())
    played = page.locator("video").evaluate(
        """async video => {
            video.playbackRate = 16;
            await video.play();
            await new Promise((resolve, reject) => Object.assign(video, {onended: resolve, onerror: reject}));
            return [video.videoWidth, video.videoHeight, video.currentTime];
        }"""
    )
    assert played == pytest.approx([400, 300, FRAMES / RATE], abs=0.1)


def test_a_kept_result_finds_its_frame_again(detector, tracked):
    clip = tracked / "clip.mp4"
    kept, streamed = detector.predict(clip, frame_step=30), list(detector.stream(clip, frame_step=30))
    assert [found.frame for found in kept] == [0, 30, 60]
    assert [found.draw().tobytes() for found in kept] == [found.draw().tobytes() for found in streamed]


def test_a_blink_a_faint_spell_and_a_wavering_class_add_no_object():
    tracker, thing, blink = Tracker(10), [10, 10, 50, 50], [80, 80, 90, 90]
    frames = [[(thing, 0.9, 0)]] * 3 + [[(thing, 0.35, 0)]] * 15 + [[], [(thing, 0.9, 1), (thing, 0.8, 0)]] * 2
    frames += [[(thing, 0.9, 0), (blink, 0.9, 0)]] * 2 + [[(thing, 0.9, 1), (thing, 0.8, 0)]] * 4
    for number, rows in enumerate(frames):
        boxes, scores, labels = (np.array([row[column] for row in rows]) for column in range(3))
        arrays = boxes.reshape(-1, 4), scores, labels.astype(int)
        found = Objects(*arrays, ["cat", "dog"], (100, 100), origin=Origin(frame=number))
        assert tracker.follow(found, np.array([0.5, 0.5])).track_ids.tolist() == [1] * bool(rows)
    assert [(track.label, track.first_frame, track.last_frame) for track in tracker.tracks] == [("cat", 0, 27)]


@pytest.fixture
def camera(lone_object):
    """The address of a network camera on this machine, which sends frames until the test ends."""
    photo, is_over = io.BytesIO(), threading.Event()
    Image.open(lone_object[0]).save(photo, "JPEG")

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/live"):
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(photo.getvalue())}\r\n\r\n"
            while not is_over.wait(0.02):
                try:
                    self.wfile.write(head.encode() + photo.getvalue() + b"\r\n")
                except OSError:
                    return

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://me:secret@127.0.0.1:{server.server_port}/live?key=secret"
        is_over.set()
        server.shutdown()


def test_a_stream_answers_from_its_first_frame(detector, camera, lone_object):
    results = detector.stream(camera, track=True)
    first, second = next(results), next(results)
    results.close()
    assert first.frame == 0 < second.frame
    assert [(found.rows()[0]["label"], found.track_ids[0]) for found in (first, second)] == [(lone_object[1], 1)] * 2
    with pytest.raises(CapdetError, match="may never end"):
        detector.predict(camera)


def test_ctrl_c_ends_a_stream_and_its_results_tell_no_password(capdet, small_run, camera, tmp_path, monkeypatch, capfd):
    add = Tables.add

    def add_and_interrupt(tables, *arguments):
        add(tables, *arguments)
        if tables.rows == 3:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Tables, "add", add_and_interrupt)
    capdet("predict", small_run, camera, "--output", tmp_path, "--track")
    printed = "".join(capfd.readouterr())
    assert "Found 1 object in" in printed
    assert len(list(tmp_path.glob("pictures/*.mp4"))) == 1
    written = [f"{path}{path.read_text(errors='ignore')}" for path in tmp_path.rglob("*.*") if path.is_file()]
    assert "secret" not in printed + "".join(written)


def test_a_stream_that_fails_tells_no_password(refusal, small_run, camera, tmp_path, capfd):
    message = refusal("predict", small_run, camera.replace("/live", "/secret"), "--output", tmp_path)
    assert "gives no picture" in message
    assert "secret" not in message + "".join(capfd.readouterr())


def test_streams_are_named_apart_and_by_their_host_alone():
    addresses = ["rtsp://me:secret@nvr.local:554/1", "rtsp://nvr.local/secret", "rtsp://me:1/secret@nvr.local"]
    assert [source.name for source in find_sources(addresses)] == ["stream_nvr_local", "stream_nvr_local_2", "stream"]


def test_a_number_is_a_camera_unless_a_folder_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1").mkdir()
    (tmp_path / "1/a.jpg").touch()
    found = [(source.name, source.location) for source in find_sources(["0", "1"])]
    assert found == [("a.jpg", tmp_path / "1/a.jpg"), ("camera0", 0)]
