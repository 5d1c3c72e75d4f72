"""A weight tensor whose entries are shared out among the tasks."""

import torch
from torch import Tensor, nn

from cl_bench.models.expert_switch import ExpertSwitch

_FREE = torch.iinfo(torch.int16).max


class Packed(nn.Module):
    """A parametrisation. Finished tasks' entries live in a buffer, out of any optimiser's reach.

    `open` marks the entries that the latest task may change, and `owner` says whose the others are.
    """

    fixed: Tensor
    owner: Tensor
    open: Tensor

    def __init__(self, weight: Tensor, switch: ExpertSwitch) -> None:
        super().__init__()
        self.register_buffer("fixed", torch.zeros_like(weight))
        self.register_buffer("owner", torch.full_like(weight, _FREE, dtype=torch.int16))
        self.register_buffer("open", torch.ones_like(weight))
        self.switch = switch

    def forward(self, weight: Tensor) -> Tensor:
        return self.weight_for(self.switch.active, weight)

    def weight_for(self, task: int, weight: Tensor) -> Tensor:
        if task >= self.switch.stage:
            return torch.addcmul(self.fixed, weight, self.open)
        return self.fixed * (self.owner <= task)

    def open_free_entries(self) -> None:
        self.open.copy_(self.owner == _FREE)

    def prune(self, weight: Tensor, keep: float) -> None:
        """Leave open the largest share `keep` of the open entries."""
        magnitudes = weight.detach().abs().where(self.open > 0, -1).flatten()
        kept = magnitudes.topk(round(keep * int(self.open.count_nonzero())), sorted=False).indices
        self.open.copy_(torch.zeros_like(magnitudes).index_fill_(0, kept, 1).view_as(weight))

    @torch.no_grad()
    def close(self, weight: Tensor, task: int) -> None:
        """Give the open entries to `task` for good. The next task finds the free ones at zero."""
        self.fixed.addcmul_(weight, self.open)
        self.owner.masked_fill_(self.open > 0, task)
        self.open.zero_()
        weight.zero_()
