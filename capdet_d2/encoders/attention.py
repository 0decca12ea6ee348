"""An attention function for transformers that is quick on CPUs and can hand out queries and keys."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

NAME = "capdet"
# All but cuDNN's, which plans for each new shape longer than a whole batch takes.
_UNPLANNED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# Not an argument, because only some versions and models of transformers pass extra arguments on to attention.
_RECORDED: ContextVar[list[tuple[Tensor, Tensor]] | None] = ContextVar("recorded", default=None)


@contextmanager
def recording(is_wanted: bool = True) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """A list that gets the (query, key) of each call of `attend` in this thread."""
    recorded: list[tuple[Tensor, Tensor]] = []
    token = _RECORDED.set(recorded if is_wanted else None)
    try:
        yield recorded
    finally:
        _RECORDED.reset(token)


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Attention on [B, heads, tokens, D]."""
    query = query * (scaling or query.shape[-1] ** -0.5)
    if (recorded := _RECORDED.get()) is not None:
        recorded.append((query, key))
    if attention_mask is not None or options.get("position_bias") is not None:  # BEiT's bias comes as a mask.
        from transformers.integrations.sdpa_attention import sdpa_attention_forward

        options["is_causal"] = False
        return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=1.0, **options)
    if query.is_cpu and query.dtype == torch.bfloat16:
        # One head's scores fit the cache, and these products reach oneDNN's bfloat16 kernels.
        heads = zip(query.unbind(1), key.unbind(1), value.unbind(1), strict=True)
        return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], dim=2), None
    with sdpa_kernel(_UNPLANNED) if query.is_cuda else nullcontext():
        return F.scaled_dot_product_attention(query, key, value, scale=1.0).transpose(1, 2).contiguous(), None


def use_for(model: Any) -> None:
    """Switch a vision transformer to `attend`. Models that do not take attention functions stay as they are."""
    from transformers import AttentionInterface

    if (
        model.is_backend_compatible()
        and hasattr(model.config, "patch_size")
        and not hasattr(model.config, "window_size")
    ):
        AttentionInterface.register(NAME, attend)
        model.set_attn_implementation(NAME)
