import copy
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Adam

from cl_bench.errors import ConfigError
from cl_bench.models import MASKED, Classifier, Output
from cl_bench.models.scaling import as_float
from cl_bench.models.vae import VAE
from cl_bench.options import checked
from cl_bench.scenarios import Samples, Spec
from cl_bench.scenarios.samples import on_device
from cl_bench.strategies.base import Phase, Step, Task
from cl_bench.strategies.parts.distillation import Distilling

_ROWS_CHECKED = 256
# Interpolation may overshoot black and white.
_SLACK = 0.25
_STEPS_PER_MODEL_STEP = 5
_ENOUGH_STEPS = 500


class GenerativeReplay(Distilling):
    """Replays made-up inputs in place of stored ones: the last task's generator draws them, and its model labels them.

    Shin et al. 2017, "Continual learning with deep generative replay". In task t, both the model and the generator
    give the new batch the weight 1/t, and a generated one of the same size the rest.

    The generator trains after the model, under an Adam of its own at the rate `generator_lr`. By default it takes five
    times the model's steps up to 500, and never fewer than the model.

    Departs from the paper, as van de Ven et al. 2022 do: the generator is a VAE and not a GAN. Unlike there, its Adam
    starts afresh in each task, and the two batches share one forward pass, which matters only to BatchNorm.
    """

    name = "generative_replay"
    settings = ("domain", "class")
    roles = frozenset({"rehearses", "replaces_loss"})
    generator: VAE
    old_decoder: nn.Module
    """The generator's, as the last task left it."""
    model_steps: int = 0
    """The budget of the model's latest phase."""

    @checked
    def __init__(
        self,
        hidden: Sequence[PositiveInt] = (200,),
        latents: PositiveInt = 20,
        generator_steps: PositiveInt | None = None,
        generator_lr: PositiveFloat = 0.003,
    ) -> None:
        self.hidden = list(hidden)
        self.latents = latents
        self.generator_steps = generator_steps
        self.generator_lr = generator_lr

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

    def phases(self, model: Classifier, task: Task, data: Samples) -> Iterator[Phase]:
        yield Phase(data, parameters=model.parameters())
        enough = min(_STEPS_PER_MODEL_STEP * self.model_steps, _ENOUGH_STEPS)
        yield Phase(
            data,
            name="generator",
            parameters=self.generator.parameters(),
            optimizer=partial(Adam, lr=self.generator_lr, fused=True),
            steps=self.generator_steps or max(enough, self.model_steps),
            alone=True,
        )

    def forward(self, model: Classifier, step: Step) -> Output:
        if step.phase == "generator":
            no_columns = torch.empty(len(step.batch), 0, device=step.x.device)
            return Output(no_columns, no_columns)
        self.model_steps = step.total
        if self.teacher is None:
            return super().forward(model, step)
        generated = self._generate(step)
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
            return {"task": self._generator_losses(as_float(step.x))} if step.phase == "generator" else {}
        if step.phase == "generator":
            losses = self._generator_losses(torch.cat([as_float(step.x), self._generate(step)]))
            on_real, on_generated = losses.tensor_split([len(step.batch)])
        else:
            extras = step.output.extras
            on_real = self.spec.objective.loss(step.logits, step.batch.y, reduction="none")
            on_generated = self.spec.objective.loss(extras["generated_logits"], extras["generated_labels"])
        new_share = 1 / (step.task.index + 1)
        return {"task": new_share * on_real, "replay": (1 - new_share) * on_generated.mean()}

    def end_task(self, model: Classifier, task: Task) -> None:
        super().end_task(model, task)
        self.old_decoder.load_state_dict(self.generator.decoder.state_dict())

    def _generate(self, step: Step) -> Tensor:
        return self.old_decoder(self._noise(len(step.fresh))).float().sigmoid().view(-1, *step.x.shape[1:])

    def _label(self, teacher: Classifier, x: Tensor) -> Tensor:
        logits = teacher(x).masked_fill(~self.spec.seen_mask[teacher.stage], MASKED)
        return self.spec.objective.predict(logits, torch.arange(self.spec.n_outputs, device=x.device))

    def _generator_losses(self, x: Tensor) -> Tensor:
        return self.generator.loss(x.flatten(1).clamp(0, 1), self._noise(len(x)))

    def _noise(self, rows: int) -> Tensor:
        return on_device(self.rng.standard_normal((rows, self.latents), dtype=np.float32), self.spec.device)
