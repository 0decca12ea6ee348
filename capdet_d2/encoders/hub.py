"""Models from the Hugging Face hub or a folder, pinned to a revision."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from capdet_d2.errors import CapdetError
from capdet_d2.storage.files import NO_ROOM, digest

OLDEST_TORCH = "2.6"  # Not in setup.py: pip would upgrade PyTorch under a Detectron2 that was compiled for another.
_OWN_CODE = "The model {!r} needs code of its own, which capdet never runs."
# A config can also name a repository of kernels for its attention, which transformers would download and import.
_NAMES_KERNELS = re.compile(r'_implementation\w*": ("[^"]*|\{[^}]*)/')
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto`, and the floats beside `int8`, are bfloat16 where the processor has it, since emulating it is slow."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision not in ("auto", "int8"):
        raise CapdetError(f"CAPDET.PRECISION must be int8, auto, float32 or bfloat16, not {precision!r}.")
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        native = native and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # ONEDNN_MAX_CPU_ISA can forbid it.
    return torch.bfloat16 if native else torch.float32


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError, huggingface_hub.errors.HfHubHTTPError) as error:
        if any(getattr(cause, "errno", None) in NO_ROOM for cause in (error, error.__cause__)):
            raise CapdetError(f"There is no room for {name!r} in {huggingface_hub.constants.HF_HUB_CACHE}.") from error
        if "trust_remote_code" in str(error):
            raise CapdetError(_OWN_CODE.format(name)) from None
        reason = str(error).strip().splitlines()[0]
        raise CapdetError(
            f"Cannot load the model {name!r}: {reason}\nCheck its name and your connection to huggingface.co, "
            "or name a folder that holds it."
        ) from error


def _check_connection(name: str, revision: str) -> None:
    """One try, since the hub's client repeats a request for half a minute where there is no network."""
    url = huggingface_hub.hf_hub_url(name, "config.json", revision=revision or None)
    try:
        huggingface_hub.get_hf_file_metadata(url)
    except huggingface_hub.errors.HfHubHTTPError:
        pass  # The hub answers, and the download will retry or explain.
    except Exception as error:  # Their base depends on the client's version.
        raise ConnectionError(f"it is not downloaded yet, and the hub cannot be reached ({error})") from error


def _is_blank_tokenizer(loaded: Any) -> bool:
    """transformers makes up a tokenizer of special tokens alone if the vocabulary is not downloaded yet."""
    return hasattr(loaded, "all_special_tokens") and len(loaded) <= len(loaded.all_special_tokens) + 1


@dataclass(frozen=True)
class HubModel:
    """One exact set of weights. A pinned revision that is in the hub's cache loads without the network."""

    name: str
    revision: str

    @classmethod
    def find(cls, name: str, revision: str = "") -> "HubModel":
        if torch.__version__ < OLDEST_TORCH:
            raise CapdetError(
                f"capdet-d2 needs PyTorch {OLDEST_TORCH} or later, and this is {torch.__version__}. "
                "Upgrade it, and Detectron2 with it."
            )
        if Path(name).is_dir():
            files = sorted(path for path in Path(name).iterdir() if path.is_file())
            return cls(name, digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]))
        with _explained(name):
            config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision or None)
            if not isinstance(config, str):
                _check_connection(name, revision)
                config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision or None)
        return cls(name, Path(config).parent.name)

    def file(self, name: str) -> Path | None:
        """One of the model's files, downloaded if need be, or None if it has no such file."""
        if Path(self.name).is_dir():
            return Path(self.name, name) if Path(self.name, name).is_file() else None
        with _explained(self.name), suppress(huggingface_hub.errors.RemoteEntryNotFoundError):
            known = huggingface_hub.try_to_load_from_cache(self.name, name, revision=self.revision)
            if known is not None:
                return Path(known) if isinstance(known, str) else None
            _check_connection(self.name, self.revision)
            return Path(huggingface_hub.hf_hub_download(self.name, name, revision=self.revision))
        return None

    def settings(self, name: str = "config.json") -> dict[str, Any]:
        """One of the model's JSON files, without the wait for transformers' import."""
        with _explained(self.name):
            if (path := self.file(name)) is None:
                raise FileNotFoundError(f"it has no {name}.")
            return json.loads(path.read_bytes())

    def weights(self) -> dict[str, torch.Tensor]:
        """In float32, by their names in the file. There are none unless they are all in model.safetensors."""
        with _explained(self.name):
            path = self.file("model.safetensors")
            return {name: value.float() for name, value in load_file(path).items()} if path else {}

    def load(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        """Call a transformers loader on this revision. It runs none of the model's code, and tries the disk first."""
        from transformers.utils import logging

        if _NAMES_KERNELS.search(json.dumps(self.settings())):
            raise CapdetError(_OWN_CODE.format(self.name))
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # Or else it remarks on the weights that we leave out.
        logging.disable_progress_bar()
        try:
            with _explained(self.name):
                load = partial(from_pretrained, self.name, revision=self.revision, trust_remote_code=False, **options)
                if not Path(self.name).is_dir():
                    with suppress(OSError, ValueError, TypeError):
                        if not _is_blank_tokenizer(loaded := load(local_files_only=True)):
                            return loaded
                    _check_connection(self.name, self.revision)
                return load()
        finally:
            logging.set_verbosity(verbosity)
