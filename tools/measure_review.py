#!/usr/bin/env python3
"""Time the review page in Chromium: its opening and a click's box, on a run and on the same run with many photos."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from capdet_d2.cli import faults_explained
from capdet_d2.readers import read_json
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.run_folder import RunFolder

from harness.layout import show

# In the page, so that the driver's own delays do not count.
WATCH = """
  window.marks = {};
  addEventListener("pointerup", () => marks = { clicked: performance.now() }, true);
  new MutationObserver(() => {
    const has = selector => document.querySelector(selector);
    if (has("#picture[src]") && has("#stage:not(.loading)")) marks.shown ??= performance.now();
    if (marks.clicked && has(".box.selected:not(.proposed)")) marks.boxed ??= performance.now();
  }).observe(document, { subtree: true, childList: true, attributes: true });
"""
IDLE = "body[aria-busy=false]"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("run", type=Path, help="it is copied, and stays as it is")
    parser.add_argument("--photos", type=int, default=20_000, help="of the large run, which repeats the run's own")
    parser.add_argument("--repeats", type=int, default=8, help="openings, and photos to click in")
    parser.add_argument("--look", type=float, default=1.0, metavar="SECONDS", help="spent on a photo after its click")
    parser.add_argument("--browser", default="chromium", help="the program")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser.parse_args()


def copy_for_review(source: RunFolder, folder: Path, photos: int | None) -> Path:
    """With `photos`, the run's photos and boxes are repeated, and bytes after each file's end make it another photo."""
    folder.mkdir()
    for path in filter(
        Path.exists, (source.info_file, source.config_file, source.paths_file, source.pseudo_boxes_file)
    ):
        shutil.copy(path, folder)
    if photos:
        content, boxes, images, annotations = read_json(source.pseudo_boxes_file), defaultdict(list), [], []
        for box in content["annotations"]:
            boxes[box["image_id"]].append(box)
        for number, image in enumerate(islice(cycle(content["images"]), photos)):
            (path := folder / f"photo-{number}").write_bytes(Path(image["path"]).read_bytes() + b"%d" % number)
            images.append(image | {"id": number, "path": str(path), "digest": file_digest(path)})
            annotations += [box | {"image_id": number} for box in boxes[image["id"]]]
        content |= {"images": images, "annotations": annotations}
        RunFolder(folder).pseudo_boxes_file.write_text(json.dumps(content))
    return folder


def timings(browser: Browser, address: str, args: argparse.Namespace) -> dict[str, list[float]]:
    """Each opening has an empty browser cache, and each click comes as soon as its photo is shown."""
    openings, clicks = [], []
    for _ in range(args.repeats):
        for context in browser.contexts:
            context.close()
        page = browser.new_page()
        page.add_init_script(WATCH)
        page.goto(f"{address}look.css")  # The browser starts a process for a site, which is no time of the page's.
        page.goto(address)
        page.wait_for_selector(IDLE)
        openings.append(page.evaluate("marks.shown") / 1000)
        time.sleep(args.look)
    for _ in range(args.repeats):
        page.click("#stage", modifiers=["Shift"], force=True)
        page.wait_for_selector(IDLE)
        if milliseconds := page.evaluate("marks.boxed - marks.clicked || 0"):
            clicks.append(milliseconds / 1000)
        time.sleep(args.look)
        page.keyboard.press("Enter")
        page.wait_for_selector(IDLE)
    return {"opening": openings, "click": clicks}


def measure(browser: Browser, run: Path, args: argparse.Namespace) -> dict[str, object]:
    command, start = [sys.executable, "-m", "capdet_d2.cli", "review", str(run), "--port", "0"], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(server.stdout or iter(()), "").strip() or sys.exit("capdet review did not start.")
            figures: dict[str, object] = {"command_seconds": time.perf_counter() - start}
            for name, seconds in timings(browser, address, args).items():
                figures[f"{name}_seconds"] = {"median": median(seconds), "most": max(seconds), "count": len(seconds)}
        finally:
            server.terminate()
    return figures


if __name__ == "__main__":
    with faults_explained(), tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        arguments = parse_arguments()
        source = RunFolder(arguments.run)
        chromium = playwright.chromium.launch(executable_path=shutil.which(arguments.browser), args=["--disable-gpu"])
        for count in (None, arguments.photos):
            copy = copy_for_review(source, Path(scratch, str(count)), count)
            show(
                {f"{count or source.finished_info().photos} photos": measure(chromium, copy, arguments)}, arguments.json
            )
