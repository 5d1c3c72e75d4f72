"""Dense layers that take the quickest matrix product on offer.

PyTorch multiplies through MKL, which does not use AVX-512 on AMD processors. There oneDNN, which PyTorch
also ships, is twice as fast at the same precision. Everywhere else this is `torch.nn.Linear`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def _onednn_is_quicker() -> bool:
    name = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
    return "AMD" in name and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _onednn_can_be_called() -> bool:
    """It takes two private functions, which any release of PyTorch may drop."""
    return (
        torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and hasattr(torch._C, "_are_functorch_transforms_active")
    )


_PREFERS_ONEDNN = _onednn_is_quicker() and _onednn_can_be_called()
# Below this, oneDNN's cost per call outweighs its speed.
_FEWEST_MULTIPLICATIONS = 2**23


def _use_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        _PREFERS_ONEDNN
        and x.shape[0] * weight.numel() >= _FEWEST_MULTIPLICATIONS
        and x.is_cpu
        and x.ndim == 2
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
    )


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x, of_weight, of_bias = ctx.needs_input_grad
        return (
            product(gradient, weight) if of_x else None,
            product(gradient.T, x) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`."""
    if not _use_onednn(x, weight):
        return linear(x, weight, bias)
    return _OneDnnLinear.apply(x, weight, bias) if torch.is_grad_enabled() else _onednn(x, weight, bias)


def product(first: Tensor, second: Tensor) -> Tensor:
    """`first @ second`, for matrices."""
    return dense(first, second.T)


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias)


class LazyDense(nn.LazyLinear):
    cls_to_become = Dense
