import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from pycocotools import mask as coco_mask
from werkzeug.serving import make_server

from capdet_d2.review.server import create_app, ready_api
from capdet_d2.storage.corrections import read_corrections
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.run_folder import RunFolder

SIZE = 400, 300  # Of the drawn scenes.
PHONE = {"viewport": {"width": 380, "height": 720}, "has_touch": True, "is_mobile": True}


class Tab:
    """The page, with waits. Points are in the photo's pixels."""

    def __init__(self, page, run):
        self.page, self.run = page, run

    def settle(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def press(self, *keys):
        for key in keys:
            if key == "Enter" and self.page.is_visible("#complete"):
                expect(self.page.locator("#complete")).to_be_enabled()
            self.page.keyboard.press(key)
            self.settle()

    def click(self, selector):
        self.page.click(selector)
        self.settle()

    def on_screen(self, x, y):
        sheet = self.page.locator("#sheet").bounding_box()
        return sheet["x"] + x * sheet["width"] / SIZE[0], sheet["y"] + y * sheet["height"] / SIZE[1]

    def drag(self, start, end):
        self.page.mouse.move(*self.on_screen(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(*end), steps=2)
        self.page.mouse.up()
        self.settle()

    def touch(self, *fingers):
        """Each finger goes from one point on the screen to another."""
        session = self.page.context.new_cdp_session(self.page)
        for kind, end in (("touchStart", 0), ("touchMove", 1), ("touchEnd", None)):
            points = (
                [] if end is None else [{"x": own[end][0], "y": own[end][1], "id": n} for n, own in enumerate(fingers)]
            )
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        self.settle()

    def reject_proposals(self):
        while self.page.locator(".proposed.selected").count():
            self.press("x")

    @property
    def digest(self):
        return Path(urlsplit(self.page.get_attribute("#picture", "src")).path).name

    @property
    def corrections(self):
        return read_corrections(self.run / "corrections.json")

    @property
    def told(self):
        return self.corrections[self.digest]


@pytest.fixture
def visit(browser):
    """Opens a tab. The page must raise no error, break no policy, and ask no other server."""
    problems = []

    def open_tab(address, run, **options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Failed to load resource" in message.text or problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(address) or problems.append(request.url))
        page.goto(address)
        (tab := Tab(page, run)).settle()
        return tab

    with ExitStack() as stack:
        yield open_tab
    assert problems == []


@contextmanager
def served(run, images=None):
    server = make_server("127.0.0.1", 0, create_app(ready_api(RunFolder(run), images)), threaded=True)
    Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}/"
    server.shutdown()


@pytest.fixture
def address(run, train_scenes):
    with served(run, train_scenes / "images") as own:
        yield own


@pytest.fixture
def tab(visit, address, run):
    return visit(address, run)


@pytest.fixture
def tiny_run(odd_run, tmp_path):
    return shutil.copytree(odd_run[0] / "run", tmp_path / "tiny")


def near(bbox):
    return pytest.approx(bbox, abs=1.5)


def test_keys_accept_reject_and_complete_and_each_can_be_undone(tab):
    first, shown = tab.digest, tab.page.locator(".proposed").count()
    record = json.loads((tab.run / "pseudo_boxes.json").read_text())
    image = next(image for image in record["images"] if image["digest"] == first)
    assert image["captions"][0] in tab.page.inner_text("#caption")
    assert tab.corrections == {}

    tab.press("x")
    (wrong,) = tab.told.rejected
    assert list(wrong.bbox) in [box["bbox"] for box in record["annotations"] if box["image_id"] == image["id"]]
    tab.press("u", "a")
    assert (len(tab.told.boxes), tab.told.rejected, tab.told.complete) == (1, [], False)
    tab.press("Enter")
    assert tab.digest != first
    assert (len(tab.corrections[first].boxes), tab.corrections[first].complete) == (shown, True)

    tab.page.reload()
    tab.settle()
    tab.press("Control+z")
    assert (tab.digest, len(tab.told.boxes), tab.told.complete) == (first, 1, False)
    tab.press("Shift+U")
    assert tab.told.complete
    tab.press("u", "u")
    assert tab.corrections == {}
    tab.press("n")
    assert tab.digest != first
    tab.press("p")
    assert (tab.digest, tab.corrections) == (first, {})


def test_boxes_are_drawn_moved_resized_and_renamed_at_any_zoom(tab):
    tab.reject_proposals()
    tab.drag((220, 180), (160, 120))
    assert tab.told.boxes[0].bbox == near((160, 120, 60, 60))
    width = tab.page.locator("#sheet").bounding_box()["width"]
    tab.press("+", "+")
    assert tab.page.locator("#sheet").bounding_box()["width"] == pytest.approx(2.25 * width, abs=1)
    tab.drag((190, 150), (200, 145))
    tab.drag((230, 175), (250, 185))
    assert tab.told.boxes[0].bbox == near((170, 115, 80, 70))
    tab.press("0", "ArrowLeft", "Shift+ArrowDown")
    x, y, width, height = tab.told.boxes[0].bbox
    assert (x < 169.5, y, width, height > 70.5) == (True, near(115), near(80), True)

    tab.page.keyboard.press("r")
    tab.page.fill("#picker-text", "<b>stain</b>")
    tab.page.keyboard.press("Enter")
    expect(tab.page.locator(".selected .tag")).to_have_text("✓ <b>stain</b>")
    assert [box.name for box in tab.told.boxes] == ["<b>stain</b>"]
    tab.drag((10, 10), (-30, 40))  # Over the photo's edge.
    assert tab.told.boxes[1].bbox == near((0, 10, 10, 30))


def test_a_click_boxes_the_object_and_offers_other_sizes(tab, train_scenes):
    truth = json.loads((train_scenes / "instances.json").read_text())
    tab.reject_proposals()
    own = [box for box in truth["annotations"] if box["image_id"] == int(Path(tab.told.file_name).stem)]
    x, y, width, height = true = max(own, key=lambda box: box["area"])["bbox"]
    tab.page.mouse.click(*tab.on_screen(x + width / 2, y + height / 2))
    tab.settle()
    sizes = []
    for _ in range(3):
        (box,) = tab.told.boxes
        sizes.append(list(box.bbox))
        tab.press("s")
    assert coco_mask.iou(sizes, [true], [0]).max() > 0.5
    assert sizes[0] != sizes[1]
    tab.press("u")
    assert tab.told.boxes == []


def test_the_grid_answers_many_boxes_at_once_and_only_those_in_view(tab):
    tab.press("g")
    crops, name = tab.page.locator(".crop"), tab.page.inner_text("#grid-title")
    count = crops.count()
    expect(crops.last).to_be_in_viewport(ratio=0.9)
    crops.nth(0).click()
    crops.nth(2).click(modifiers=["Shift"])
    tab.press("c")
    rejected, accepted = (
        [box.name for own in tab.corrections.values() for box in getattr(own, kind)] for kind in ("rejected", "boxes")
    )
    assert (rejected, accepted) == ([name] * 3, [name] * (count - 3))
    assert not any(own.complete for own in tab.corrections.values())

    tab.click("[data-kind=rejected]")
    assert crops.count() == 3
    tab.press("m", "a")
    assert not any(own.rejected for own in tab.corrections.values())
    tab.press("u", "u")
    assert tab.corrections == {}


def test_a_second_tab_loses_nothing_of_the_first(tab, visit, address):
    other, shown = visit(address, tab.run), tab.page.locator(".proposed").count()
    digest = tab.digest
    tab.press("x")
    tab.drag((2, 2), (12, 12))
    other.press("Enter")
    told = tab.corrections[digest]
    assert (told.complete, len(told.rejected), len(told.boxes)) == (True, 1, shown)
    assert told.boxes[0].bbox == near((2, 2, 10, 10))


def test_fingers_draw_pinch_and_complete_on_a_phone(visit, address, run):
    tab = visit(address, run, **PHONE)
    for view in ("grid", "classes", "photo"):
        tab.page.tap(f"[data-view={view}]")
        tab.settle()
        assert tab.page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [380, 720]
    tab.reject_proposals()
    tab.touch((tab.on_screen(100, 100), tab.on_screen(200, 160)))
    expect(tab.page.locator(".tag")).to_contain_text("✓")
    assert [box.bbox for box in tab.told.boxes] == [near((100, 100, 100, 60))]
    before, width, digest = tab.told, tab.page.locator("#sheet").bounding_box()["width"], tab.digest
    x, y = tab.on_screen(200, 150)
    tab.touch(((x - 30, y), (x - 90, y)), ((x + 30, y), (x + 90, y)))
    assert tab.page.locator("#sheet").bounding_box()["width"] == pytest.approx(3 * width, rel=0.05)
    assert tab.told == before
    tab.page.tap("#complete")
    expect(tab.page.locator("#progress")).to_contain_text("1 photo complete")
    assert tab.corrections[digest].complete


def test_the_button_updates_the_model_shows_before_and_after_and_brings_the_earlier_one_back(visit, tiny_run):
    model = file_digest(tiny_run / "model.safetensors")
    with served(tiny_run) as address:
        tab = visit(address, tiny_run)
        page, title = tab.page, tab.page.locator("#updating-title")
        assert '<b class="mark">{{ 6 * 7 }}</b>' in page.inner_text("#caption")
        tab.click("#update")
        expect(title).to_have_text("Nothing new to learn", timeout=120_000)
        tab.press("Escape")

        tab.reject_proposals()
        page.keyboard.press("o")
        page.fill("#picker-text", "oil stain")
        page.keyboard.press("Enter")
        expect(page.locator("#chips [aria-pressed=true]")).to_have_text("oil stain")
        tab.drag((50, 50), (150, 150))
        tab.press("Enter")
        tab.click("#update")
        expect(page.locator("#updating-bar")).to_be_visible()

        tab.press("Escape", "b")  # The review goes on meanwhile.
        tab.drag((10, 10), (60, 60))
        told = tab.corrections
        expect(page.locator("#update")).to_have_text("See what changed", timeout=180_000)
        tab.click("#update")
        expect(page.locator("#changes tr", has_text="oil stain").locator("td").nth(1)).to_have_text("new → 1")
        expect(page.locator(".pair")).to_have_count(4, timeout=60_000)
        assert RunFolder(tiny_run).info().classes[-1].name == "oil stain"
        assert file_digest(tiny_run / "model.safetensors") != model
        assert page.locator(".mark").count() == 0

        tab.click("#undo-update")
        expect(title).to_have_text("The earlier model is back", timeout=120_000)
        assert (file_digest(tiny_run / "model.safetensors"), tab.corrections, len(told)) == (model, told, 2)

        tab.press("Escape")
        with RunFolder(tiny_run).lock():
            tab.click("#update")
            expect(page.locator("#updating-text")).to_contain_text("Another training is writing", timeout=120_000)


@contextmanager
def command(run, port):
    arguments = [sys.executable, "-m", "capdet_d2.cli", "review", run, "--port", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def test_a_killed_server_loses_nothing_and_the_page_goes_on_with_the_next(visit, tiny_run):
    with command(tiny_run, 0) as address:
        tab = visit(address, tiny_run)
        tab.reject_proposals()
        tab.drag((50, 50), (150, 150))
    assert [box.bbox for box in tab.told.boxes] == [near((50, 50, 100, 100))]
    tab.page.keyboard.press("x")
    expect(tab.page.locator("#offline")).to_contain_text("Your last change is not saved yet")
    assert tab.page.locator(".box").count() == len(tab.told.boxes) == 1
    with command(tiny_run, urlsplit(address).port) as again:
        assert again == address
        expect(tab.page.locator("#offline")).to_be_hidden()
        tab.settle()
        assert tab.page.locator(".box").count() == 0  # The change that had to wait.
        tab.press("u")
        assert [box.bbox for box in tab.told.boxes] == [near((50, 50, 100, 100))]
