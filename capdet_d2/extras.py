"""Packages that only some features need, and that installing us does not bring."""

import importlib
import sys
from typing import Any

from capdet_d2.errors import CapdetError

_TELEMETRY = "openvino_telemetry"


def optional(module: str, feature: str, package: str = "") -> Any:
    """The module, or an error that tells how to get it."""
    # OpenVINO reports each import to its maker, unless it finds that the package for this is missing.
    is_silenced = module == "openvino" and module not in sys.modules and _TELEMETRY not in sys.modules
    if is_silenced:
        sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"Install it with: pip install {package or module}"
        raise CapdetError(f"{feature} needs {module} ({error}). {advice}") from error
    finally:
        if is_silenced:
            sys.modules.pop(_TELEMETRY, None)
