from dataclasses import replace

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from scipy.optimize import nnls

from cl_bench.models import Classifier
from cl_bench.options import checked
from cl_bench.scenarios import Samples
from cl_bench.strategies.base import Step, Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.projection import Projecting, add_to_gradients, dot, gram_matrix


class GEM(Projecting):
    """Gradient episodic memory: takes the nearest gradient that raises no old task's remembered loss.

    Lopez-Paz and Ranzato 2017, "Gradient episodic memory for continual learning". `margin` is their
    gamma: the least amount of each old task's gradient in a step that needed projecting.

    Departs from the paper: a task's memory is a class-balanced random sample, and not its last samples.
    """

    margin = Default(0.5)
    transient = ("episodes",)

    @checked
    def __init__(self, capacity: PositiveInt = 500, margin: NonNegativeFloat | None = None) -> None:
        super().__init__(capacity)
        self.margin = margin

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        self.episodes = []
        if self.memory:
            kept = self.memory.contents()
            self.episodes = [replace(kept[kept.task == old], only_task=old) for old in kept.task.unique().tolist()]
        return super().begin_task(model, task, data)

    def before_update(self, model: Classifier, step: Step) -> None:
        if not self.episodes:
            return
        old = [self.gradient_on(model, episode) for episode in self.episodes]
        proposed = self.proposed()
        agreement = torch.stack([dot(proposed, gradient) for gradient in old])
        if agreement.min() < 0:
            gram = gram_matrix(old).cpu().double().numpy(force=True)
            amounts = solve_dual(gram, agreement.cpu().double().numpy(force=True), self.margin)
            add_to_gradients(old, torch.from_numpy(amounts).to(agreement.dtype).to(agreement.device))


def solve_dual(gram: np.ndarray, agreement: np.ndarray, margin: float) -> np.ndarray:
    """The paper's equation 11: minimise `v.gram.v / 2 + agreement.v` over `v >= margin`."""
    if not (np.isfinite(gram).all() and np.isfinite(agreement).all()):
        return np.full(len(gram), np.nan)  # The loop reports the divergence.
    # Through the eigenvalues, as the gradients may be linearly dependent.
    values, vectors = np.linalg.eigh(gram)
    roots = np.sqrt(values.clip(min=1e-7 * values.max() + 1e-30))
    shifted = agreement + margin * gram.sum(axis=1)
    return margin + nnls(roots[:, None] * vectors.T, -(vectors.T @ shifted) / roots)[0]
