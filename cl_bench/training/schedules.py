"""The learning rate within a phase."""

import math
import warnings

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from cl_bench.training.settings import TrainSettings

DEFAULT_GAMMA = 0.1


def new_scheduler(
    settings: TrainSettings, optimizer: Optimizer, steps: int, steps_per_epoch: int
) -> LRScheduler | None:
    """`train.schedule` after a linear warm-up, or None if the rate is constant. It is stepped after every step."""
    warmup = settings.warmup_steps or round((settings.warmup_epochs or 0) * steps_per_epoch)
    if settings.schedule == "constant" and not warmup:
        return None

    def factor(step: int) -> float:
        if step < warmup:
            return (step + 1) / warmup * after_milestones(step)
        if settings.schedule == "cosine":
            return (1 + math.cos(math.pi * (step - warmup) / max(steps - warmup, 1))) / 2
        return after_milestones(step)

    def after_milestones(step: int) -> float:
        if settings.schedule != "milestones":
            return 1.0
        passed = sum(epoch <= step // steps_per_epoch for epoch in settings.milestones or ())
        return (settings.gamma or DEFAULT_GAMMA) ** passed

    return LambdaLR(optimizer, factor)


def fast_forward(scheduler: LRScheduler, steps: int) -> None:
    """Bring a new scheduler to where an interrupted one stood."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*`lr_scheduler.step")
        for _ in range(steps):
            scheduler.step()
