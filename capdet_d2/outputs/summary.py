"""What a training tells its user at the end."""

from capdet_d2.messages import counted, describe_skipped, examples
from capdet_d2.readers import Skipped
from capdet_d2.storage.run_folder import RunFolder


def summarise(run: RunFolder) -> str:
    info = run.finished_info()
    names = [examples([entry.name]) for entry in info.classes]
    width = max(map(len, [*names, "class"]))
    lines = [
        f"Used {counted(info.photos, 'photo')}, of which {info.held_out:,} were held out; "
        f"skipped {len(info.skipped):,}.",
        *describe_skipped(Skipped(*item) for item in info.skipped),
        "",
        f"{'class':<{width}}  mentions  pseudo boxes  real boxes  threshold  held out  precision  recall",
    ]
    for name, entry in zip(names, info.classes, strict=True):
        precision, recall = ("-" if share is None else f"{share:.2f}" for share in (entry.precision, entry.recall))
        lines.append(
            f"{name:<{width}}  {entry.mentions:>8,}  {entry.pseudo_boxes - entry.real_boxes:>12,}  "
            f"{entry.real_boxes:>10,}  {entry.threshold:>9.2f}  {entry.held_out:>8,}  {precision:>9}  {recall:>6}"
        )
    seconds = ", ".join(f"{name} {value:.0f}" for name, value in info.seconds.items())
    return "\n".join(
        [
            *lines,
            "Precision and recall count whole photos, against the held-out captions.",
            "",
            f"Seconds by stage: {seconds}.",
            f"The detector is in {run.path}, and its pseudo boxes in {run.pseudo_boxes_file}.",
        ]
    )
