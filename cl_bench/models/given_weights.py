"""The pretrained weights that a backbone comes with, known by their content."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cl_bench.models.pretrained import HubFile, Timm
from cl_bench.models.weights import content_key, tensors_of


@dataclass(frozen=True)
class GivenWeights:
    """Tells whether a tensor still equals one of those weights, whatever has been done to the model since."""

    keys: frozenset[str] = frozenset()
    shapes: frozenset[torch.Size] = frozenset()
    hub_files: tuple[HubFile, ...] = ()
    """Where on the hub some of them may be."""

    @staticmethod
    def of(backbone: nn.Module) -> "GivenWeights":
        """None, unless a part of the backbone says that it is `pretrained` or comes frozen."""
        pretrained = any(getattr(part, "pretrained", False) is True for part in backbone.modules())
        if not pretrained and all(weight.requires_grad for weight in backbone.parameters()):
            return GivenWeights()
        tensors = tensors_of(backbone).values()
        files = [part.hub_file() for part in backbone.modules() if isinstance(part, Timm)]
        return GivenWeights(
            keys=frozenset(map(content_key, tensors)),
            shapes=frozenset(tensor.shape for tensor in tensors),
            hub_files=tuple(file for file in files if file is not None),
        )

    def key_of(self, tensor: Tensor) -> str | None:
        """The tensor's `content_key`, if it is that of a given weight."""
        if tensor.layout != torch.strided or tensor.shape not in self.shapes:
            return None
        key = content_key(tensor)
        return key if key in self.keys else None
