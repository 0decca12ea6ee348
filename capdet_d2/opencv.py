"""OpenCV, for the few features that need it. Its packages overwrite each other, so installing us installs none."""

from typing import Any

from capdet_d2.errors import CapdetError


def opencv(feature: str, *, contrib: bool = False) -> Any:
    """The `cv2` module, or an error that tells how to get one with which `feature` works."""
    package = "opencv-contrib-python-headless"
    try:
        import cv2
    except ImportError as error:
        raise CapdetError(f"{feature} needs OpenCV ({error}). Install it with: pip install {package}") from error
    if contrib and not hasattr(getattr(cv2, "ximgproc", None), "createEdgeBoxes"):
        raise CapdetError(
            f"{feature} needs OpenCV's contrib modules. Uninstall your opencv-python or opencv-python-headless, "
            f"then: pip install '{package}=={cv2.__version__}.*'"
        )
    return cv2
