import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models import MASKED, Classifier, Output
from cl_bench.models.scaling import as_float
from cl_bench.models.vae import VAE
from cl_bench.options import checked
from cl_bench.scenarios import Samples, Spec
from cl_bench.scenarios.samples import on_device
from cl_bench.strategies.base import Step, Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.distillation import Distilling

_ROWS_CHECKED = 256
# Interpolation may overshoot black and white.
_SLACK = 0.25


class GenerativeReplay(Distilling):
    """Replays made-up inputs in place of stored ones: the last task's generator draws them, and its model labels them.

    Shin et al. 2017, "Continual learning with deep generative replay". In task t, both the model and the generator
    give the new batch the weight 1/t, and a generated one of the same size the rest.

    Departs from the paper, as van de Ven et al. 2022 do: the generator is a VAE and not a GAN, and it trains in the
    same steps as the model. Unlike there, the two batches share one forward pass, which matters only to BatchNorm,
    and the VAE's loss per pixel is multiplied by `generator_weight`, without which SGD barely moves it.
    """

    name = "generative_replay"
    settings = ("domain", "class")
    roles = frozenset({"rehearses", "replaces_loss"})
    generator_weight = Default(1.0)
    generator: VAE
    old_decoder: nn.Module
    """The generator's, as the last task left it."""

    @checked
    def __init__(
        self,
        hidden: Sequence[PositiveInt] = (400, 400),
        latents: PositiveInt = 100,
        generator_weight: PositiveFloat | None = None,
    ) -> None:
        self.hidden = list(hidden)
        self.latents = latents
        self.generator_weight = generator_weight

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.generator = VAE(math.prod(spec.model_input_shape), self.hidden, self.latents)
        self.old_decoder = copy.deepcopy(self.generator.decoder).requires_grad_(False)

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        x = as_float(self.spec.augment(data.sample(_ROWS_CHECKED, self.rng).load().x, self.rng))
        if x.min() < -_SLACK or x.max() > 1 + _SLACK:
            raise ConfigError(
                f"generative_replay can only generate values from 0 to 1, such as pixels, and the inputs of task "
                f"{task.index + 1} run from {x.min():.3g} to {x.max():.3g}. Scale them into that range and leave "
                "standardising to scenario.normalize, or use strategy=replay."
            )
        return data

    def forward(self, model: Classifier, step: Step) -> Output:
        if self.teacher is None:
            return super().forward(model, step)
        generated = self.old_decoder(self._noise(len(step.fresh))).float().sigmoid().view(-1, *step.x.shape[1:])
        output = model.output(torch.cat([as_float(step.x), generated]))
        n_real = len(step.batch)
        extras = {
            "generated": generated,
            "generated_labels": self._label(self.teacher, generated),
            "generated_logits": output.logits[n_real:],
        }
        return Output(output.features[:n_real], output.logits[:n_real], extras)

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        if self.teacher is None:
            return {"generator": self._generator_losses(as_float(step.x)).mean()}
        objective = self.spec.objective
        extras = step.output.extras
        new_share = 1 / (step.task.index + 1)
        losses = self._generator_losses(torch.cat([as_float(step.x), extras["generated"]]))
        on_real, on_generated = losses.tensor_split([len(step.batch)])
        return {
            "task": new_share * objective.loss(step.logits, step.batch.y, reduction="none"),
            "replay": (1 - new_share) * objective.loss(extras["generated_logits"], extras["generated_labels"]),
            "generator": new_share * on_real.mean() + (1 - new_share) * on_generated.mean(),
        }

    def end_task(self, model: Classifier, task: Task) -> None:
        super().end_task(model, task)
        self.old_decoder.load_state_dict(self.generator.decoder.state_dict())

    def _label(self, teacher: Classifier, x: Tensor) -> Tensor:
        logits = teacher(x).masked_fill(~self.spec.seen_mask[teacher.stage], MASKED)
        return self.spec.objective.predict(logits, torch.arange(self.spec.n_outputs, device=x.device))

    def _generator_losses(self, x: Tensor) -> Tensor:
        return self.generator_weight * self.generator.loss(x.flatten(1).clamp(0, 1), self._noise(len(x)))

    def _noise(self, rows: int) -> Tensor:
        return on_device(self.rng.standard_normal((rows, self.latents), dtype=np.float32), self.spec.device)
