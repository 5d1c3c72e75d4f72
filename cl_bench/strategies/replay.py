from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.options import Share, checked
from cl_bench.scenarios import Batch, Spec
from cl_bench.scenarios.samples import on_device
from cl_bench.strategies.base import Step, Task
from cl_bench.strategies.parts.admission import Policy
from cl_bench.strategies.parts.herding import add_exemplars
from cl_bench.strategies.parts.rehearsal import Rehearsing

_CANDIDATES_PER_ROW = 4


class Replay(Rehearsing):
    """Experience replay: each batch is joined by samples from a small memory.

    Chaudhry et al. 2019, "On tiny episodic memories in continual learning".

    - `share` sizes the replayed part as a share of the joined batch, in place of `batch_size`.
    - `fill`: the memory is offered each `step`'s samples, or a whole task at `task_end`, or takes a fixed
      `quota` of each task at its end. A `herding` memory always chooses at the end.
    - `sampling=loss` favours the samples whose loss was highest when last seen (after Schaul et al. 2016).
    - `weighting=tasks` gives the replayed part the weight 1 - 1/t in task t (van de Ven et al. 2022).
    """

    @checked
    def __init__(
        self,
        capacity: PositiveInt = 500,
        batch_size: PositiveInt | None = None,
        share: Share | None = None,
        memory: Literal[Policy, "herding"] = "reservoir",
        fill: Literal["step", "task_end", "quota"] = "step",
        sampling: Literal["uniform", "loss"] = "uniform",
        weighting: Literal["samples", "tasks"] = "samples",
    ) -> None:
        if share is not None and batch_size is not None:
            raise ConfigError("Give replay's share or its batch_size, not both.")
        super().__init__(capacity, batch_size, "reservoir" if memory == "herding" else memory)
        self.share = share
        self.sampling = sampling
        self.weighting = weighting
        self.fill = "herding" if memory == "herding" else fill
        self.old_tasks = 0
        if memory == "task_balanced" or self.fill != "step" or weighting == "tasks":
            self.needs = frozenset({"boundaries"})

    def setup(self, model: Classifier, spec: Spec) -> None:
        if self.share is not None:
            self.batch_size = round(spec.batch_size * self.share / (1 - self.share))

    def prepare_batch(self, batch: Batch) -> Batch:
        if not self.memory or self.batch_size == 0:
            return batch
        slots = self._draw_by_loss() if self.sampling == "loss" else self.draw()
        return self.append(batch, slots, self.old_tasks * len(batch) / len(slots) if self.weighting == "tasks" else 1)

    def _draw_by_loss(self) -> Tensor:
        """In proportion to the loss, among a few uniform candidates: the cost does not grow with the memory."""
        count = min(self.batch_size or self.spec.batch_size, len(self.memory))
        candidates = self.memory.draw(_CANDIDATES_PER_ROW * count, self.rng)
        losses = self.memory.columns["loss"][candidates]
        times = self.rng.exponential(size=len(candidates)).astype("float32")
        race = (losses + 1e-3) / on_device(times, losses.device)
        return candidates[race.topk(count).indices]

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        if self.sampling == "loss" and self.memory and self.batch_size != 0:
            self.memory.columns["loss"][self.slots] = self._losses(step)[self.rows]
        return {}

    def after_update(self, model: Classifier, step: Step) -> None:
        if self.fill == "step" and step.first_pass:
            extras = {"loss": self._losses(step)[: len(step.fresh)]} if self.sampling == "loss" else {}
            self.memory.offer(step.fresh, self.rng, **extras)

    def _losses(self, step: Step) -> Tensor:
        return self.spec.objective.loss(step.logits.detach().float(), step.batch.y, reduction="none")

    def end_task(self, model: Classifier, task: Task) -> None:
        self.old_tasks += 1
        if self.fill == "step":
            return
        if self.fill == "herding":
            add_exemplars(self.memory, model, task.train)
        elif self.fill == "quota":
            self.memory.offer_quota(task.train, self.spec.n_tasks, self.rng)
        else:
            self.memory.offer_all(task.train, self.rng)
        if self.sampling == "loss":
            self.memory.columns["loss"] = torch.ones(len(self.memory), device=self.spec.device)
