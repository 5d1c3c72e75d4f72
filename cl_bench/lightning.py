"""cl_bench's LightningModule and LightningDataModule, for a loop and Trainers of your own."""

from collections.abc import Mapping
from typing import Any

import torch

from cl_bench.assembly import Parts, assemble
from cl_bench.models import MLP
from cl_bench.results.settings import RunSettings
from cl_bench.scenarios import Scenario
from cl_bench.strategies.composite import Strategies
from cl_bench.training.backbone import Backbone
from cl_bench.training.data_module import ContinualDataModule
from cl_bench.training.module import ContinualModule
from cl_bench.training.optimizers import DEFAULT_OPTIMIZER, OptimizerFactory
from cl_bench.training.settings import TrainSettings

__all__ = ["ContinualDataModule", "ContinualModule", "build"]


def build(
    scenario: Scenario,
    strategy: Strategies,
    model: Backbone = MLP,
    *,
    optimizer: OptimizerFactory = DEFAULT_OPTIMIZER,
    train: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    accumulate_grad_batches: int = 1,
) -> tuple[ContinualModule, ContinualDataModule]:
    """The module and the data that `run` would train with these arguments. Nothing is recorded."""
    settings = RunSettings.parse({"seed": seed})
    parts = Parts(scenario, strategy, model, optimizer, TrainSettings.parse(train), settings, torch.device(device))
    ready = assemble(parts)
    batch_size = ready.train.eval_batch_size or ready.learner.model.rows_per_pass
    module = ContinualModule(ready.learner, optimizer, ready.train, seed)
    module.next_task = 0
    return module, ContinualDataModule(ready.sequence, batch_size, accumulate_grad_batches)
