"""Predictions on test data, which leave no trace on the learner."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_bench.errors import DivergedError
from cl_bench.models.sharding import sharded
from cl_bench.models.weights import tensor_fingerprint
from cl_bench.scenarios import Samples
from cl_bench.training.learner import Learner
from cl_bench.training.randomness import globals_preserved


class Evaluator:
    """Scores a learner on the tasks' test data. A task is not predicted again while all that it depends on stays."""

    def __init__(
        self,
        learner: Learner,
        tests: Sequence[Samples],
        batch_size: int,
        precision: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self.learner = learner
        self.tests = tests
        self.batch_size = batch_size
        self.precision = precision
        self.targets = [test.y.numpy(force=True) for test in tests]
        self._latest: dict[int, tuple[list[str], np.ndarray]] = {}
        """By task: the fingerprints of what its predictions depended on, and those predictions."""

    def tasks_to_score(self) -> int:
        """In the class setting a task yet to come scores 0 by construction, as its outputs are not on offer."""
        spec = self.learner.spec
        return self.learner.stage + 1 if spec.setting == "class" and spec.boundaries else spec.n_tasks

    def predict(self, tasks: range) -> list[np.ndarray]:
        """The prediction for every sample of each of those tasks."""
        fingerprints: dict[Tensor, str] = {}
        with self._evaluating():
            return [self._predict_unless_known(task, fingerprints) for task in tasks]

    def score(self, predictions: Sequence[np.ndarray]) -> list[float]:
        objective = self.learner.spec.objective
        return [objective.score(predicted, self.targets[task]) for task, predicted in enumerate(predictions)]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        learner = self.learner
        with learner.model.evaluating(), torch.no_grad(), self.precision(), globals_preserved(learner.spec.device):
            yield

    def _predict_unless_known(self, task: int, fingerprints: dict[Tensor, str]) -> np.ndarray:
        learner = self.learner
        tensors = learner.strategy.depends_on(learner.model, task) if learner.spec.setting == "task" else None
        if tensors is None:
            return self._predict(task)
        # By content, as a callback or another strategy may write to an expert that its own has frozen.
        content = []
        for tensor in tensors:
            fingerprint = fingerprints.get(tensor) or tensor_fingerprint({"": tensor})
            if isinstance(tensor, torch.nn.Parameter):  # Others may be made anew for each task.
                fingerprints[tensor] = fingerprint
            content.append(fingerprint)
        if task not in self._latest or self._latest[task][0] != content:
            self._latest[task] = content, self._predict(task)
        return self._latest[task][1]

    def _predict(self, task: int) -> np.ndarray:
        learner = self.learner
        offered = learner.offered(task).nonzero().flatten()

        def offered_scores(x: Tensor, task: int) -> Tensor:
            return learner.all_scores(x, task).index_select(1, offered)

        predictions = []
        undefined = []
        for batch in self.tests[task].batches(self.batch_size):
            scores = sharded(offered_scores, batch.x, task)
            predictions.append(learner.spec.objective.predict(scores, offered))
            undefined.append(scores.isnan().any())
        if torch.stack(undefined).any():
            raise DivergedError(
                f"The predictions are NaN after the last step of task {learner.stage + 1}. "
                "Lower optimizer.lr or the strategy's strength."
            )
        return torch.cat(predictions).numpy(force=True)


class Predictions(Sequence[np.ndarray]):
    """Each task's predictions, for a metric. Those of a task that was not scored are made if it asks for them."""

    def __init__(self, evaluator: Evaluator, known: Sequence[np.ndarray]) -> None:
        self.evaluator = evaluator
        self.known = dict(enumerate(known))

    def __len__(self) -> int:
        return len(self.evaluator.tests)

    def __getitem__(self, index: Any) -> Any:
        task = range(len(self))[index]
        if isinstance(task, range):
            return [self[one] for one in task]
        if task not in self.known:
            [self.known[task]] = self.evaluator.predict(range(task, task + 1))
        return self.known[task]
