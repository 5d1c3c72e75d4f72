"""A layer with one low-rank update per task."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import linear

from cl_bench.models.dense import Dense
from cl_bench.models.expert_switch import ExpertSwitch
from cl_bench.models.layers import layers_of


class Adapter(nn.Module):
    """The update `up @ down`. Only `up` starts at zero: the update is nil at first, and yet has a gradient."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        fan_in = weight[0].numel()
        down = torch.empty(rank, fan_in, device="cpu").uniform_(-1, 1) / math.sqrt(fan_in)
        self.down = nn.Parameter(down.to(weight.device))
        self.up = nn.Parameter(weight.new_zeros(len(weight), rank))


class _Wrapper(nn.Module):
    """Stands in for the layer `base`, whose attributes its parent may read, such as `hidden_size`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "base":
                raise
            return getattr(self.base, name)


class LoRALayer(_Wrapper):
    """Computes with `W + scale * up @ down` of the active task's adapter, or with W if it has none."""

    def __init__(self, base: Any, tasks: range, rank: int, scale: float, switch: ExpertSwitch) -> None:
        super().__init__()
        self.base = base
        self.adapters = nn.ModuleDict({str(task): Adapter(base.weight, rank) for task in tasks})
        self.scale = scale
        self.switch = switch
        self.avoided: tuple[Tensor, Tensor] | None = None

    @torch.no_grad()
    def avoid_earlier(self, task: int) -> None:
        """Keep that task's `down` orthogonal to the earlier ones', now and at each call of `project`.

        Where they leave too few directions for that, it is free, as it could otherwise learn nothing.
        """
        self.avoided = None
        downs: dict[int, Tensor] = {int(name): cast(Adapter, adapter).down for name, adapter in self.adapters.items()}
        earlier = [down for other, down in downs.items() if other < task]
        if earlier and (len(earlier) + 1) * len(earlier[0]) <= earlier[0].shape[1]:
            self.avoided = downs[task], torch.linalg.qr(torch.cat(earlier).T).Q
            self.project()

    @torch.no_grad()
    def project(self) -> None:
        if self.avoided is not None:
            down, basis = self.avoided
            down -= down @ basis @ basis.T

    @property
    def adapter(self) -> Adapter | None:
        return getattr(self.adapters, str(self.switch.active), None)

    @property
    def weight(self) -> Tensor:
        """The adapted weight, which also serves parents that read it directly, as attention layers do."""
        if (adapter := self.adapter) is None:
            return self.base.weight
        return self.base.weight + self.scale * (adapter.up @ adapter.down).view_as(self.base.weight)

    @property
    def bias(self) -> Tensor | None:
        return self.base.bias

    def forward(self, x: Tensor) -> Tensor:
        if (adapter := self.adapter) is None:
            return self.base(x)
        if type(self.base) in (nn.Linear, Dense):
            return self.base(x).add(linear(linear(x, adapter.down), adapter.up), alpha=self.scale)
        if type(self.base) is nn.Conv2d:
            # A kernel is small beside its activations, so one convolution with the sum is the cheaper way.
            return self.base._conv_forward(x, self.weight, self.bias)
        # A subclass may pad its input or standardise its weight, so its own forward has to run.
        return functional_call(self.base, {"weight": self.weight}, x)


class RecurrentLoRA(_Wrapper):
    """An LSTM, GRU or RNN with an update for each of its weight matrices."""

    def __init__(self, base: nn.RNNBase, tasks: range, rank: int, scale: float, switch: ExpertSwitch) -> None:
        super().__init__()
        self.base = base
        self.matrices = nn.ModuleDict()
        for name, weight in base.named_parameters():
            if weight.ndim == 2:
                holder = nn.Module()
                holder.weight = weight
                self.matrices[name] = LoRALayer(holder, tasks, rank, scale, switch)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        adapted = {name: cast(LoRALayer, layer).weight for name, layer in self.matrices.items()}
        return functional_call(self.base, adapted, args, kwargs)


def adaptable_layers(module: nn.Module) -> dict[str, nn.Module]:
    return layers_of(module, (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Embedding, nn.RNNBase))


def with_adapters(layer: Any, tasks: range, rank: int, scale: float, switch: ExpertSwitch) -> nn.Module:
    """What takes the layer's place: a `LoRALayer`, or a module that holds several."""
    wrapper = RecurrentLoRA if isinstance(layer, nn.RNNBase) else LoRALayer
    return wrapper(layer, tasks, rank, scale, switch)
