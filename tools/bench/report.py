"""Nested figures as text or JSON."""

import json
from collections.abc import Mapping
from typing import Any

import yaml


def show(figures: Mapping[str, Any], as_json: bool) -> None:
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(json.dumps(rounded, indent=1) if as_json else yaml.safe_dump(rounded, sort_keys=False), flush=True)
