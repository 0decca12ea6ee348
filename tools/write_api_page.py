"""Write docs/python.md from the docstrings. A test fails when the page is out of date."""

import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

from capdet_d2 import CapdetError, Detector, OnnxDetector, register_box_dataset, register_caption_dataset
from capdet_d2.inference.objects import Objects
from capdet_d2.inference.result import Result

PAGE = Path(__file__).parents[1] / "docs/python.md"
HEAD = """# Python API

<!-- tools/write_api_page.py writes this page from the docstrings. -->

[The walk-through](walkthrough.md) shows these calls in order, and [Extending](extending.md) the parts beneath them.
"""
MEMBERS: dict[Any, tuple[str, ...]] = {
    Detector: ("train", "load", "predict", "stream", "view", "metadata"),
    Result: ("names", "path", "frame", "draw", "crops", "rows", "to_supervision"),
    OnnxDetector: (),
    Objects: ("masks",),
    register_caption_dataset: (),
    register_box_dataset: (),
    CapdetError: (),
}
_COLUMNS = {"Args": "Argument", "Attributes": "Attribute"}


def page() -> str:
    parts = [HEAD]
    for owner, members in MEMBERS.items():
        is_called = inspect.isfunction(owner) or owner is OnnxDetector
        parts.append(_entry("##", owner.__name__, owner, is_called))
        for name in members:
            member = getattr(owner, name)
            parts.append(_entry("###", f"{owner.__name__}.{name}", member, callable(member)))
    return "\n".join(parts)


def _entry(level: str, name: str, thing: Any, is_called: bool) -> str:
    text, *sections = re.split(r"^(Args|Attributes|Example):\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    blocks = [f"{level} {name}", *[f"`{name.rpartition('.')[2]}{_signature(thing)}`" for _ in range(is_called)], text]
    for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
        blocks.append(f"```python\n{body.strip()}\n```" if title == "Example" else _table(_COLUMNS[title], body))
    return "\n\n".join(block.strip() for block in blocks) + "\n"


def _signature(function: Any) -> inspect.Signature:
    """Without the types, which the tables give in words."""
    own = [parameter for name, parameter in inspect.signature(function).parameters.items() if name != "self"]
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in own])


def _table(column: str, body: str) -> str:
    entries = (" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body.strip()))
    return "\n".join([f"| {column} | Meaning |", "|---|---|", *(f"| `{name}` | {text} |" for name, _, text in entries)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
