import json
import os
import shutil

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import sync_playwright

from capdet_d2 import Detector, cli

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# What a camera stores for each EXIF orientation: the inverse of what a viewer does.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.fixture(scope="session")
def capdet():
    return lambda *arguments: cli.main([str(argument) for argument in arguments])


@pytest.fixture(scope="session")
def refusal(capdet):
    """The message with which a command ends."""

    def message(*arguments):
        with pytest.raises(SystemExit) as stop:
            capdet(*arguments)
        assert stop.value.code.startswith("capdet: ")
        return stop.value.code

    return message


@pytest.fixture(scope="session")
def save_turned():
    def save(upright, orientation, path):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        path.parent.mkdir(parents=True, exist_ok=True)
        (upright.transpose(STORED_AS[orientation]) if orientation > 1 else upright).save(path, exif=exif)

    return save


@pytest.fixture(scope="session")
def detector(small_run):
    return Detector.load(small_run)


@pytest.fixture
def run(small_run, tmp_path):
    """A copy of the small run."""
    return shutil.copytree(small_run, tmp_path / "run", ignore=shutil.ignore_patterns("*.pth"))


@pytest.fixture(scope="session")
def truth(val_scenes):
    return json.loads((val_scenes / "instances.json").read_text())


@pytest.fixture(scope="session")
def lone_object(truth, val_scenes):
    """The scene whose only object is the largest: its path, the object's name and its xyxy box."""
    boxes = truth["annotations"]
    alone = [box for box in boxes if sum(other["image_id"] == box["image_id"] for other in boxes) == 1]
    box = max(alone, key=lambda box: box["area"])
    x, y, width, height = box["bbox"]
    path = val_scenes / "images" / truth["images"][box["image_id"] - 1]["file_name"]
    return path, truth["categories"][box["category_id"] - 1]["name"], [x, y, x + width, y + height]


@pytest.fixture(scope="session")
def odd_run(tmp_path_factory, val_scenes, truth, tiny_settings, capdet, save_turned):
    """A tiny training whose photos have every orientation, and whose names and captions look like code.

    Returns its folder, which holds run/ and photos/, and the upright photo for each file name.
    """
    folder = tmp_path_factory.mktemp("odd")
    captions = json.loads((val_scenes / "captions.json").read_text())
    uprights = {}
    for number, image in enumerate(captions["images"]):
        upright = Image.open(val_scenes / "images" / image["file_name"])
        image["file_name"] = f'{number % 2}/=<b class="mark">{number // 2}.png'
        save_turned(upright, number % 8 + 1, folder / "photos" / image["file_name"])
        uprights[image["file_name"]] = upright
    for caption in captions["annotations"]:
        caption["caption"] += ' <b class="mark">{{ 6 * 7 }}</b>'
    (folder / "captions.json").write_text(json.dumps(captions))
    first, second, *others = (category["name"] for category in truth["categories"])
    names = [f'<b class="mark">../{first}</b>: {first}', f"=SUM(1): {second}", *others, "zeppelin"]
    (folder / "classes.txt").write_text("\n".join(names))
    inputs = [
        "--images",
        folder / "photos",
        "--captions",
        folder / "captions.json",
        "--classes",
        folder / "classes.txt",
    ]
    capdet("train", *inputs, "--output", folder / "run", *tiny_settings)
    return folder, uprights


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs one of {', '.join(BROWSERS)} on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-background-networking"]
        )
