"""Most processors lack bfloat16, and multiply in it many times as slowly as in float32."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from capdet_d2.engine.optimizers import build_optimizer
from capdet_d2.engine.training import train


class Products(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("mm", "addmm", "bmm", "baddbmm", "convolution"):
            self.dtypes.add(args[1].dtype)
        return func(*args, **(kwargs or {}))


def test_a_training_in_float32_never_multiplies_in_bfloat16(tiny_config):
    with Products() as products:
        train(tiny_config("default", "CAPDET.PRECISION", "float32", "MODEL.DEVICE", "cpu"))
    assert torch.float32 in products.dtypes and torch.bfloat16 not in products.dtypes


def test_muon_makes_the_same_step_in_both_precisions(tiny_config):
    steps = []
    for precision in ("float32", "bfloat16"):
        layer = torch.nn.Linear(48, 16)
        layer.weight.data.zero_()
        layer.weight.grad = torch.randn(16, 48, generator=torch.Generator().manual_seed(0))
        build_optimizer(tiny_config("default", "CAPDET.PRECISION", precision), layer).step()
        steps.append(layer.weight.detach())
    assert 0 < (steps[0] - steps[1]).norm() < 0.05 * steps[0].norm()
