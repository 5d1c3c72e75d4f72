"""A backbone per task, on its own or reading from the earlier ones."""

import copy

import torch
from torch import Tensor, nn

from cl_bench.models.classifier import weight_layers
from cl_bench.models.dense import Dense


class Columns(nn.Module):
    """Copies of one backbone, of which the one numbered `active` computes the features."""

    def __init__(self, backbone: nn.Module, count: int) -> None:
        super().__init__()
        self.columns = nn.ModuleList(copy.deepcopy(backbone) for _ in range(count))
        self.active = 0

    def forward(self, x: Tensor) -> Tensor:
        return self.columns[self.active](x)


class LateralColumns(Columns):
    """Each layer after the first also reads what the same layer of every earlier column was given."""

    def __init__(self, backbone: nn.Module, count: int) -> None:
        super().__init__(backbone, count)
        for name, layer in list(weight_layers(backbone).items())[1:]:
            if getattr(layer, "groups", 1) == 1:
                earlier: list[_Lateral] = []
                for column in self.columns:
                    earlier.append(_Lateral(weight_layers(column)[name], list(earlier)))
                    column.set_submodule(name, earlier[-1])

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            for task in range(self.active):
                self.columns[task](x)
        return super().forward(x)


class _Lateral(nn.Module):
    def __init__(self, own: nn.Linear | nn.Conv2d, earlier: list["_Lateral"]) -> None:
        super().__init__()
        self.own = own
        self.earlier = earlier
        self.given = torch.empty(0)
        self.channel_axis = 1 if isinstance(own, nn.Conv2d) else -1
        self.lateral: nn.Module | None = None
        if earlier:
            shape = (own.weight.shape[1] * len(earlier), own.weight.shape[0])
            if isinstance(own, nn.Linear):
                self.lateral = Dense(*shape, bias=False)
            else:
                geometry = {name: getattr(own, name) for name in ("kernel_size", "stride", "padding", "dilation")}
                self.lateral = nn.Conv2d(*shape, bias=False, **geometry)

    def forward(self, x: Tensor) -> Tensor:
        self.given = x.detach()
        if self.lateral is None:
            return self.own(x)
        return self.own(x) + self.lateral(torch.cat([layer.given for layer in self.earlier], self.channel_axis))
