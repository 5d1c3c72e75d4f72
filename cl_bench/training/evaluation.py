"""Predictions on test data, which leave no trace on the learner."""

from collections.abc import Sequence

import numpy as np
import torch

from cl_bench.errors import DivergedError
from cl_bench.scenarios import Samples
from cl_bench.training.learner import Learner
from cl_bench.training.randomness import globals_preserved


def predict_tasks(learner: Learner, tasks: Sequence[Samples], batch_size: int | None) -> list[np.ndarray]:
    """The chosen output for every sample of each task."""
    predictions = []
    with learner.model.evaluating(), torch.no_grad(), globals_preserved(learner.spec.device):
        for task, data in enumerate(tasks):
            best = [learner.choose(batch.x, task) for batch in data.batches(batch_size or learner.model.rows_per_pass)]
            if torch.cat([score for score, _ in best]).isnan().any():
                raise DivergedError(
                    f"The predictions are NaN after the last step of task {learner.stage + 1}. "
                    "Lower optimizer.lr or the strategy's strength."
                )
            predictions.append(torch.cat([output for _, output in best]).cpu().numpy())
    return predictions
