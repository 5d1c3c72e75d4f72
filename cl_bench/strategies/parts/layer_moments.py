"""One layer's sum of per-sample gradients to a power, from its inputs and its output gradients."""

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap
from torch.nn.functional import batch_norm, pad

from cl_bench.models.dense import Dense, product

# Per-sample gradients are made a few samples at a time, so that they are summed while still in the cache.
_FLOATS_AT_ONCE = {"cpu": 2**20}


def own_weights(layer: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in layer.named_parameters(recurse=False) if weight.requires_grad}


class LayerMoment:
    """Any layer, through vmap. `add` takes the output gradients of one backward pass."""

    def __init__(self, layer: nn.Module, x: Tensor, power: int) -> None:
        self.layer, self.x, self.power = layer, x, power
        self.weights = {name: weight.detach() for name, weight in own_weights(layer).items()}
        self.sums = {name: torch.zeros_like(weight) for name, weight in self.weights.items()}
        size = sum(weight.numel() for weight in self.weights.values())
        self.rows = max(1, _FLOATS_AT_ONCE.get(x.device.type, 2**26) // size)

    def raised(self, values: Tensor) -> Tensor:
        return values * values if self.power == 2 else values.abs().pow_(self.power)

    def per_sample(self, x: Tensor, gradient: Tensor) -> dict[str, Tensor]:
        def one(x: Tensor, gradient: Tensor) -> dict[str, Tensor]:
            pull_back = vjp(lambda weights: functional_call(self.layer, weights, x[None]), self.weights)[1]
            return pull_back(gradient[None])[0]

        return vmap(one)(x, gradient)

    @torch.no_grad()
    def add(self, gradient: Tensor) -> None:
        for rows in zip(self.x.split(self.rows), gradient.split(self.rows), strict=True):
            per_sample = self.per_sample(*rows)
            for name, total in self.sums.items():
                total += self.raised(per_sample[name]).sum(0)

    def total(self) -> dict[str, Tensor]:
        return self.sums


class DenseMoment(LayerMoment):
    """A dense layer's gradient is an outer product, so its power is the outer product of the powers."""

    outputs: Tensor | None = None

    def add(self, gradient: Tensor) -> None:
        if self.outputs is None:
            self.outputs = self.raised(gradient)
        elif self.power == 2:
            self.outputs.addcmul_(gradient, gradient)
        else:
            self.outputs += self.raised(gradient)

    def total(self) -> dict[str, Tensor]:
        if (outputs := self.outputs) is None:
            return self.sums
        return {
            name: product(outputs.T, self.raised(self.x)) if name == "weight" else outputs.sum(0) for name in self.sums
        }


class ConvolutionMoment(LayerMoment):
    """A convolution is a dense layer on patches; a product per sample beats vmap's grouped convolution."""

    def __init__(self, layer: nn.Conv2d, x: Tensor, power: int, padding: tuple[int, ...]) -> None:
        patches = pad(x.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0]))
        for axis in (0, 1):
            patches = patches.unfold(axis + 1, layer.kernel_size[axis], layer.stride[axis])
        # Copied out once, for all the backward passes: (samples, positions, kernel height, kernel width, channels).
        super().__init__(layer, patches.permute(0, 1, 2, 4, 5, 3).flatten(1, 2).contiguous(), power)
        # Summed in the layout in which the products come, which is several times quicker.
        self.sums = {name: total.flatten(1) if name == "weight" else total for name, total in self.sums.items()}

    def per_sample(self, x: Tensor, gradient: Tensor) -> dict[str, Tensor]:
        gradient = gradient.flatten(2)
        return {name: gradient @ x.flatten(2) if name == "weight" else gradient.sum(2) for name in self.sums}

    def total(self) -> dict[str, Tensor]:
        return {
            name: total.unflatten(1, self.x.shape[2:]).permute(0, 3, 1, 2) if name == "weight" else total
            for name, total in self.sums.items()
        }


class BatchNormMoment(LayerMoment):
    """With fixed statistics, the layer scales and shifts each channel of its normalised input."""

    def __init__(self, layer: nn.BatchNorm2d, x: Tensor, power: int) -> None:
        super().__init__(layer, batch_norm(x, layer.running_mean, layer.running_var, eps=layer.eps), power)

    def per_sample(self, x: Tensor, gradient: Tensor) -> dict[str, Tensor]:
        return {"weight": (gradient * x).sum((2, 3)), "bias": gradient.sum((2, 3))}


def layer_moment(layer: nn.Module, x: Tensor, power: int) -> LayerMoment:
    if type(layer) in (nn.Linear, Dense) and x.ndim == 2:
        return DenseMoment(layer, x, power)
    if type(layer) is nn.BatchNorm2d and layer.track_running_stats:
        return BatchNormMoment(layer, x, power)
    if type(layer) is nn.Conv2d and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros"):
        return (
            LayerMoment(layer, x, power)
            if isinstance(layer.padding, str)
            else ConvolutionMoment(layer, x, power, layer.padding)
        )
    return LayerMoment(layer, x, power)
