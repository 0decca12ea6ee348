"""Packages that only some features need, and that installing us does not bring."""

import importlib
from typing import Any

from capdet_d2.errors import CapdetError


def optional(module: str, feature: str, package: str = "") -> Any:
    """The module, or an error that tells how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"Install it with: pip install {package or module}"
        raise CapdetError(f"{feature} needs {module} ({error}). {advice}") from error
