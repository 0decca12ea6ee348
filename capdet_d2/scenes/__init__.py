"""Drawn scenes with captions and true boxes, for the demo and for tests."""

from capdet_d2.scenes.dataset import write_scenes

__all__ = ["write_scenes"]
