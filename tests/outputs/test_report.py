import json
import shutil
from dataclasses import replace

import pytest

from capdet_d2.report.charts import loss_charts
from capdet_d2.report.verdicts import judge
from capdet_d2.storage.run_folder import ClassInfo, RunFolder


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a run's report away from its folder. The page must raise no error and ask for no other file."""
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))

    def open_report(run):
        page.goto(shutil.copyfile(run / "report.html", tmp_path / "alone.html").as_uri())
        return page

    yield open_report
    page.close()
    assert problems == []


def test_training_leaves_a_page_that_shows_every_class(visit, small_run):
    page, classes = visit(small_run), RunFolder(small_run).info().classes
    for label, entry in enumerate(classes):
        section = page.locator(f"#class-{label}")
        assert section.locator("h3").inner_text().startswith(entry.name)
        assert section.locator(".word").count() == len(entry.words)
        assert all(section.locator(f"figure.{kind} img").count() for kind in ("best", "doubtful", "map", "detections"))
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    assert page.locator("#losses figure", has_text="loss_mil").locator("polyline").bounding_box()["width"] > 100

    page.get_by_role("button", name="Pseudo boxes").click()
    shown = page.locator("tbody td:nth-child(4)").all_inner_texts()
    assert list(map(int, shown)) == sorted((entry.pseudo_boxes for entry in classes), reverse=True)
    page.fill("#filter", classes[0].name.upper())
    assert page.locator("section:visible").count() == page.locator("tbody tr:visible").count() == 1
    page.locator(".names a", has_text=classes[1].name).click()
    assert page.locator("#class-1").is_visible()
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_an_evaluation_adds_ap_and_curves(visit, capdet, run, val_scenes, truth, capsys):
    assert visit(run).locator("#ap50").count() == 0
    capdet("evaluate", run, "--images", val_scenes / "images", "--instances", val_scenes / "instances.json")
    page = visit(run)
    assert f"AP50 {page.inner_text('#ap50')}," in capsys.readouterr().out
    assert page.locator("section polyline").count() == len(truth["categories"])


def test_real_and_checked_boxes_have_columns_of_their_own(visit, capdet, run):
    assert visit(run).get_by_role("button", name="Real boxes").count() == 0
    info = RunFolder(run).info()
    reviewed = {"pseudo_boxes": 30, "real_boxes": 7, "checked_boxes": 12, "box_precision": 0.9, "box_recall": 0.75}
    RunFolder(run).write_info(replace(info, classes=[replace(info.classes[0], **reviewed), *info.classes[1:]]))
    capdet("report", run)
    page = visit(run)
    cells = page.locator("tr", has=page.locator("[href='#class-0']")).locator("td").all_inner_texts()
    row = dict(zip(page.locator("th").all_inner_texts(), cells, strict=True))
    titles = ("Verdict", "Pseudo boxes", "Real boxes", "Checked boxes", "Box precision", "Box recall")
    assert [row[title] for title in titles] == ["Good", "23", "7", "12", "90%", "75%"]


def test_names_and_captions_stay_text(visit, odd_run):
    page = visit(odd_run[0] / "run")
    assert page.locator(".mark").count() == 0
    assert page.inner_text("#class-0 h3").startswith('<b class="mark">../')
    assert page.locator("figure.best figcaption").first.text_content().endswith('<b class="mark">{{ 6 * 7 }}</b>')
    assert '<b class="mark">' in page.locator("figure.best").first.get_attribute("title")
    assert "No caption mentions it" in page.locator("section", has_text="zeppelin").inner_text()


def test_the_report_finds_moved_photos_and_outlives_them(capdet, odd_run, tmp_path, capsys):
    run = shutil.copytree(odd_run[0] / "run", tmp_path / "run")
    whole = (run / "report.html").read_text()
    assert "<b class" not in whole
    boxes = json.loads((run / "pseudo_boxes.json").read_text())
    boxes["images"] = [image | {"path": str(tmp_path / "gone.png")} for image in boxes["images"]]
    (run / "pseudo_boxes.json").write_text(json.dumps(boxes))
    capdet("report", run)
    assert (run / "report.html").read_text() == whole

    (run / "report_pictures.json").unlink()
    capdet("report", run)
    assert "--images" in capsys.readouterr().err
    assert "<img" not in (run / "report.html").read_text()
    capdet("report", run, "--images", odd_run[0] / "photos")
    assert (run / "report.html").read_text() == whole


@pytest.mark.parametrize(
    ("changes", "real", "level", "advice"),
    [
        ({}, (), "promising", "Look at"),
        ({}, (5, 30), "weak", "Correct"),
        ({}, (5, 1), "promising", "Look at"),
        ({"agreement": 0.1}, (60, 30), "good", ""),
        ({"agreement": 0.65}, (), "mixed", "Correct"),
        ({"agreement": 0.76}, (), "mixed", "Correct"),
        ({"confidence": 0.4, "mentions": 30}, (), "doubted", "Add photos"),
        ({"agreement": None}, (), "unmeasured", "Look at"),
        ({"confused": True}, (), "unmeasured", "without it"),
        ({"mentions": 5}, (), "doubted", "Add photos"),
        ({"precision": 0.3}, (), "doubted", "Raise --threshold"),
        ({"held_out": 2, "recall": 0.0}, (), "mixed", "Correct"),
        ({"confused": True, "checked_boxes": 12, "box_precision": 0.9, "box_recall": 0.5}, (), "good", ""),
        ({"checked_boxes": 12, "box_precision": 0.9, "box_recall": 0.25}, (), "mixed", "capdet review"),
        ({"checked_boxes": 12, "box_precision": None, "box_recall": 0.0}, (), "weak", "capdet review"),
        ({"checked_boxes": 3, "box_precision": None, "box_recall": 0.0}, (), "promising", "Look at"),
    ],
)
def test_verdicts_follow_real_boxes_first_and_then_the_signs_that_need_none(changes, real, level, advice):
    entry = ClassInfo("fish", [], {}, 200, 150, 0.5, 16, precision=0.9, recall=0.8, agreement=0.9, confidence=0.85)
    verdict = judge(replace(entry, **changes), *real)
    assert verdict.level == level
    assert advice in verdict.advice


def test_a_run_that_has_learned_agrees_with_its_lessons_and_one_that_has_not_does_not(small_run, odd_run):
    learned, untrained = (RunFolder(path).info().classes for path in (small_run, odd_run[0] / "run"))
    assert min(entry.agreement for entry in learned) > 0.7
    assert not {"good", "promising"} & {judge(replace(entry, mentions=99)).level for entry in untrained}


def test_loss_curves_survive_a_resumed_and_a_killed_training(tmp_path):
    rows = [{"iteration": 9, "total_loss": 4}, {"iteration": 19, "total_loss": 3}, {"iteration": 19, "total_loss": 1}]
    (tmp_path / "metrics.json").write_text("\n".join(map(json.dumps, rows)) + '\n{"iteration": 29, "tot')
    (chart,) = loss_charts(tmp_path / "metrics.json")
    assert chart.points == "50.0,0.0 100.0,75.0"
