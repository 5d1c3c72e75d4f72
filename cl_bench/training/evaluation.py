"""Predictions on test data, which leave no trace on the learner."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cl_bench.errors import DivergedError
from cl_bench.models.sharding import sharded
from cl_bench.models.weights import tensor_fingerprint
from cl_bench.scenarios import Samples
from cl_bench.training.learner import Learner
from cl_bench.training.randomness import globals_preserved

# With more tasks than this, the number of passes can cost more than their rows.
_MOST_TASKS_APART = 20


class Evaluator:
    """Scores a learner on the tasks' test data. A task is not predicted again while all that it depends on stays."""

    learner: Learner
    tests: Sequence[Samples]
    batch_size: int
    precision: Callable[[], AbstractContextManager[Any]]
    targets: list[np.ndarray]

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
        with self._evaluating():
            if self.learner.spec.setting == "task":
                fingerprints = _Fingerprints(self.learner.model)
                return [self._predict_unless_known(task, fingerprints) for task in tasks]
            return [predicted for together in self._sharing_a_pass(tasks) for predicted in self._predict(together)]

    def score(self, predictions: Sequence[np.ndarray]) -> list[float]:
        objective = self.learner.spec.objective
        return [objective.score(predicted, self.targets[task]) for task, predicted in enumerate(predictions)]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        learner = self.learner
        with learner.model.evaluating(), torch.no_grad(), self.precision(), globals_preserved(learner.spec.device):
            yield

    def _sharing_a_pass(self, tasks: range) -> Iterator[list[int]]:
        """The tasks in order, with as many together as fit one batch."""
        # Cached features keep the rounding of the batch that they were first in, which a resume must not change.
        may_share = len(self.tests) > _MOST_TASKS_APART and self.learner.model.cache is None
        together: list[int] = []
        rows = 0
        for task in tasks:
            rows += len(self.targets[task])
            if together and (rows > self.batch_size or not may_share):
                yield together
                together = []
                rows = len(self.targets[task])
            together.append(task)
        yield together

    def _predict_unless_known(self, task: int, fingerprints: "_Fingerprints") -> np.ndarray:
        tensors = self.learner.strategy.depends_on(self.learner.model, task)
        if tensors is None:
            return self._predict([task])[0]
        # By content, as a callback or another strategy may write to an expert that its own has frozen.
        content = [fingerprints.of(tensor) for tensor in tensors]
        if task not in self._latest or self._latest[task][0] != content:
            self._latest[task] = content, self._predict([task])[0]
        return self._latest[task][1]

    def _inputs(self, tasks: list[int]) -> Iterable[Tensor]:
        batches = (batch.x for task in tasks for batch in self.tests[task].batches(self.batch_size))
        return batches if len(tasks) == 1 else [torch.cat(list(batches))]

    def _predict(self, tasks: list[int]) -> list[np.ndarray]:
        """For one task, or for several that fit one batch and whose identity is no input."""
        learner = self.learner
        offered = learner.offered(tasks[0]).nonzero().flatten()

        def offered_scores(x: Tensor, task: int) -> Tensor:
            return learner.all_scores(x, task).index_select(1, offered)

        predictions = []
        undefined = []
        for x in self._inputs(tasks):
            scores = sharded(offered_scores, x, tasks[0])
            predictions.append(learner.spec.objective.predict(scores, offered))
            undefined.append(scores.isnan().any())
        if torch.stack(undefined).any():
            raise DivergedError(
                f"The predictions are NaN after the last step of task {learner.stage + 1}. "
                "Lower optimizer.lr or the strategy's strength."
            )
        joined = torch.cat(predictions).numpy(force=True)
        bounds = accumulate((len(self.targets[task]) for task in tasks), initial=0)
        return [joined[start:end] for start, end in pairwise(bounds)]


class _Fingerprints:
    """Hashes each of the model's own tensors once, however many tasks read it. Others may be made anew for each."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.known: dict[int, str] = {}

    @cached_property
    def own(self) -> set[int]:
        return {id(tensor) for tensor in (*self.model.parameters(), *self.model.buffers())}

    def of(self, tensor: Tensor) -> str:
        fingerprint = self.known.get(id(tensor)) or tensor_fingerprint({"": tensor})
        if id(tensor) in self.own:
            self.known[id(tensor)] = fingerprint
        return fingerprint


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
