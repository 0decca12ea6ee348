"""Models from the Hugging Face hub or a folder, pinned to a revision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError

from capdet_d2.errors import CapdetError
from capdet_d2.storage.files import digest

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the processor computes in it, since emulating it is slow."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise CapdetError(f"CAPDET.PRECISION must be auto, float32 or bfloat16, not {precision!r}.")
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError, huggingface_hub.errors.HfHubHTTPError) as error:
        reason = str(error).strip().splitlines()[0]
        raise CapdetError(
            f"Cannot load the model {name!r}: {reason}\nCheck its name and your connection to huggingface.co, "
            "or name a folder that holds it."
        ) from error


@dataclass(frozen=True)
class HubModel:
    """One exact set of weights. A pinned revision that is in the hub's cache loads without the network."""

    name: str
    revision: str

    @classmethod
    def find(cls, name: str, revision: str = "") -> "HubModel":
        if Path(name).is_dir():
            files = sorted(path for path in Path(name).iterdir() if path.is_file())
            return cls(name, digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]))
        with _explained(name):
            config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision or None)
            if not isinstance(config, str):
                config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision or None)
        return cls(name, Path(config).parent.name)

    def load(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        """Call a transformers loader on this revision, without its remarks on the weights that we leave out."""
        from transformers.utils import logging

        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            with _explained(self.name):
                return from_pretrained(self.name, revision=self.revision, **options)
        finally:
            logging.set_verbosity(verbosity)
