"""The optimizers that Detectron2 lacks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import get_default_optimizer_params, maybe_add_gradient_clipping
from torch import nn
from torch.overrides import TorchFunctionMode

from capdet_d2.encoders.hub import choose_dtype
from capdet_d2.errors import CapdetError

# Muon evens out a matrix's directions, which suits hidden layers. These layers' rows or columns have their own scales.
_NOT_HIDDEN = ("outputs", "linear_classes", "cues", "cls_score", "bbox_pred", "objectness_logits", "anchor_deltas")


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    kind, solver = cfg.CAPDET.TRAIN.OPTIMIZER, cfg.SOLVER
    if kind == "AdamW":
        groups = get_default_optimizer_params(model, weight_decay_norm=solver.WEIGHT_DECAY_NORM)
        adamw = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)
        # AMP leaves it to a fused optimizer to undo the loss's scale, which would come after the clipping.
        is_fused = not (solver.AMP.ENABLED and solver.CLIP_GRADIENTS.ENABLED)
        return adamw(groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=is_fused)
    if kind != "Muon":
        raise CapdetError(f"CAPDET.TRAIN.OPTIMIZER must be AdamW, Muon or SGD, not {kind!r}.")
    hidden: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_hidden = weight.ndim > 1 and not set(name.split(".")) & set(_NOT_HIDDEN)
            (hidden if is_hidden else others).append(weight)
    groups = [{"params": hidden}, {"params": others, "use_fallback": True, "lr": solver.BASE_LR / 2}]
    muon = maybe_add_gradient_clipping(cfg, _muon(choose_dtype(cfg.CAPDET.PRECISION, hidden[0].device)))
    return muon(
        groups, solver.BASE_LR, solver.WEIGHT_DECAY, momentum=0.9, nesterov=True, adjust_lr_fn="match_rms_adamw"
    )


def _muon(dtype: torch.dtype) -> Any:
    """timm's always multiplies in bfloat16, which takes four to ten times as long on a processor that lacks it."""
    from timm.optim import Muon

    class Float32Muon(Muon):
        def step(self, closure: Any = None) -> Any:
            with _Float32ForBfloat16():
                return super().step(closure)

    return Muon if dtype == torch.bfloat16 else Float32Muon


class _Float32ForBfloat16(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = kwargs or {}
        return func(*args, **options | ({"dtype": torch.float32} if options.get("dtype") == torch.bfloat16 else {}))
