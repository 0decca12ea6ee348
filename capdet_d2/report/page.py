"""Puts the report together."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import jinja2

from capdet_d2.evaluation.scoring import Evaluation, saved_evaluation
from capdet_d2.inference.detector import Detector
from capdet_d2.messages import describe_skipped
from capdet_d2.outputs.training_boxes import read_training_boxes
from capdet_d2.readers import Skipped
from capdet_d2.report import verdicts
from capdet_d2.report.charts import Chart, loss_charts, precision_recall
from capdet_d2.report.gallery import Figure, gallery
from capdet_d2.storage.files import write_text
from capdet_d2.storage.run_folder import ClassInfo, RunFolder

REPORT = "report.html"
LOOK = Path(__file__).with_name("look.css")


class _Row(NamedTuple):
    label: int
    info: ClassInfo
    verdict: verdicts.Verdict
    ap50: float | None
    curve: Chart | None
    figures: list[Figure]


def has_report(run: RunFolder) -> bool:
    """Whether the folder has a report that is no older than its training."""
    path = run.path / REPORT
    return path.is_file() and path.stat().st_mtime_ns >= run.info_file.stat().st_mtime_ns


def write_report(run: RunFolder, *, images: Path | None = None, detector: Detector | None = None) -> Path:
    """`images` is the training photos' folder, if they were moved. A loaded `detector` saves loading it again."""
    info, evaluation, figures = run.finished_info(), saved_evaluation(run), defaultdict(list)
    run.manifest().check([run.path / REPORT])
    photos = read_training_boxes(run, images)
    for figure in gallery(run, photos, detector):
        figures[figure.label].append(figure)
    rows = [_row(label, entry, evaluation, figures[label]) for label, entry in enumerate(info.classes)]
    rows.sort(key=lambda row: (list(verdicts.LEVELS).index(row.verdict.level), -row.info.mentions))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["count"] = "{:,}".format
    page = templates.get_template(REPORT).render(
        name=run.path.resolve().name,
        look=LOOK.read_text(),
        info=info,
        rows=rows,
        verdicts=verdicts,
        evaluation=evaluation,
        losses=loss_charts(run.metrics_file),
        skipped=describe_skipped(Skipped(*item) for item in info.skipped),
    )
    # A file's name need not be valid Unicode.
    write_text(run.path / REPORT, page.encode(errors="replace").decode())
    return run.path / REPORT


def _row(label: int, entry: ClassInfo, evaluation: Evaluation | None, figures: list[Figure]) -> _Row:
    if evaluation and (theirs := evaluation.matched.get(entry.name, "")) in evaluation.scores.curves:
        ap50, curve = evaluation.scores.ap50_by_class[theirs], precision_recall(evaluation.scores.curves[theirs])
        return _Row(label, entry, verdicts.judge(entry, ap50, evaluation.boxes[theirs]), ap50, curve, figures)
    return _Row(label, entry, verdicts.judge(entry), None, None, figures)
