"""A backbone per task, on its own or reading from the earlier ones."""

import copy
import math

import torch
from torch import Tensor, nn

from cl_bench.data.arrays import MAX_BYTES
from cl_bench.errors import ConfigError
from cl_bench.models.dense import Dense
from cl_bench.models.expert_switch import ExpertSwitch
from cl_bench.models.layers import weight_layers


class Columns(nn.Module):
    """Copies of one backbone, of which the active task's computes the features."""

    def __init__(self, backbone: nn.Module, count: int, switch: ExpertSwitch) -> None:
        super().__init__()
        if (size := 4 * self.n_weights(backbone, count)) > MAX_BYTES:
            raise ConfigError(
                f"A model for each of {count} tasks would take {size / 1e9:.0f} GB, and the limit is "
                f"{MAX_BYTES / 1e9:.0f} GB. Use a smaller model or fewer tasks."
            )
        self.columns = nn.ModuleList(copy.deepcopy(backbone) for _ in range(count))
        self.switch = switch

    def n_weights(self, backbone: nn.Module, count: int) -> int:
        return count * sum(weight.numel() for weight in backbone.parameters())

    def read_by(self, task: int) -> nn.Module:
        """The columns that take part in a task's pass."""
        return self.columns[task]

    def forward(self, x: Tensor) -> Tensor:
        return self.columns[self.switch.active](x)


class LateralColumns(Columns):
    """Each layer after the first also reads what the same layer of every earlier column was given."""

    def __init__(self, backbone: nn.Module, count: int, switch: ExpertSwitch) -> None:
        super().__init__(backbone, count, switch)
        for name in _lateral_layers(backbone):
            earlier: list[_Lateral] = []
            for column in self.columns:
                earlier.append(_Lateral(weight_layers(column)[name], list(earlier)))
                column.set_submodule(name, earlier[-1])

    def n_weights(self, backbone: nn.Module, count: int) -> int:
        per_pair = sum(layer.weight.numel() for layer in _lateral_layers(backbone).values())
        return super().n_weights(backbone, count) + math.comb(count, 2) * per_pair

    def read_by(self, task: int) -> nn.Module:
        return self.columns[: task + 1]

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            for task in range(self.switch.active):
                self.columns[task](x)
        return super().forward(x)


def _lateral_layers(backbone: nn.Module) -> dict[str, nn.Linear | nn.Conv1d | nn.Conv2d]:
    after_the_first = list(weight_layers(backbone).items())[1:]
    return {name: layer for name, layer in after_the_first if getattr(layer, "groups", 1) == 1}


class _Lateral(nn.Module):
    def __init__(self, own: nn.Linear | nn.Conv1d | nn.Conv2d, earlier: list["_Lateral"]) -> None:
        super().__init__()
        self.own = own
        self.earlier = earlier
        self.given = torch.empty(0)
        self.channel_axis = -1 if isinstance(own, nn.Linear) else 1
        self.lateral: nn.Module | None = None
        if earlier:
            shape = (own.weight.shape[1] * len(earlier), own.weight.shape[0])
            if isinstance(own, nn.Linear):
                self.lateral = Dense(*shape, bias=False)
            else:
                geometry = {name: getattr(own, name) for name in ("kernel_size", "stride", "padding", "dilation")}
                convolution = nn.Conv1d if isinstance(own, nn.Conv1d) else nn.Conv2d
                self.lateral = convolution(*shape, bias=False, **geometry)

    def forward(self, x: Tensor) -> Tensor:
        self.given = x.detach()
        if self.lateral is None:
            return self.own(x)
        return self.own(x) + self.lateral(torch.cat([layer.given for layer in self.earlier], self.channel_axis))
