"""What a run measures: the matrix's columns and the metric plugins' numbers, all of which go into its history."""

import copy
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from cl_bench.errors import ConfigError
from cl_bench.metrics import History, Metric, Stage
from cl_bench.models.sharding import sharding
from cl_bench.plain import plain
from cl_bench.scenarios import TaskSequence
from cl_bench.training.evaluation import Evaluator, Predictions
from cl_bench.training.learner import Learner
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.ranks import Ranks


class Measurer:
    """Every process takes part in an evaluation. The first alone applies the metric plugins."""

    sequence: TaskSequence
    evaluator: Evaluator
    learner: Learner
    metrics: Mapping[str, Metric]
    ranks: Ranks
    seed: int
    groups: list[np.ndarray]
    history: History

    def __init__(
        self, sequence: TaskSequence, evaluator: Evaluator, metrics: Mapping[str, Metric], ranks: Ranks, seed: int
    ) -> None:
        self.sequence = sequence
        self.evaluator = evaluator
        self.learner = evaluator.learner
        self.metrics = metrics if ranks.is_first else {}
        self.ranks = ranks
        self.seed = seed
        self.groups = [test.group.numpy(force=True) for test in sequence.test]
        self.history = History(
            setting=sequence.spec.setting,
            group_names=list(sequence.spec.group_names),
            binary_groups=sequence.spec.own_groups and sequence.positive_class is not None,
            test_sizes=[len(test) for test in sequence.test],
        )
        self._weights_before: dict[str, Tensor] = {}

    def evaluate(self, n_tasks: int) -> tuple[list[np.ndarray], list[float]]:
        """The predictions and the score of each of the first `n_tasks` tasks."""
        started = time.perf_counter()
        with sharding(self.ranks.shards(self.seed)):
            predictions = self.evaluator.predict(range(n_tasks))
        scores = self.evaluator.score(predictions)
        self.history.eval_seconds += time.perf_counter() - started
        return predictions, scores

    def before_training(self) -> None:
        spec = self.sequence.spec
        if self.history.untrained is None and spec.setting != "class":
            _, self.history.untrained = self.evaluate(spec.n_tasks)

    def before_task(self) -> None:
        if any(metric.needs_weights_before for metric in self.metrics.values()):
            self._weights_before = copy.deepcopy(self.learner.model.state_dict())

    def within_task(self, task: int, step: int) -> None:
        _, scores = self.evaluate(task + 1)
        self.history.evaluations.append({"step": step, "accuracies": scores})

    def after_task(self, task: int, continual: bool) -> None:
        """With `continual`, the evaluation is also a point among those within the tasks."""
        history = self.history
        measured = dict.fromkeys(self.metrics)
        scores: list[float] = []
        if not self.learner.skipped:
            predictions, scores = self.evaluate(self.evaluator.tasks_to_score())
            if continual:
                history.evaluations.append({"step": self.learner.steps, "accuracies": scores[: task + 1]})
            measured = self._apply_metrics(task, predictions)
        history.accuracies.append([*scores, *[None] * (self.sequence.spec.n_tasks - len(scores))])
        for name, measurement in measured.items():
            history.measurements.setdefault(name, []).append(measurement)
        self.summarise()

    def _apply_metrics(self, task: int, predictions: list[np.ndarray]) -> dict[str, Any]:
        learner = self.learner
        stage = Stage(
            index=task,
            targets=self.evaluator.targets,
            predictions=Predictions(self.evaluator, predictions),
            groups=self.groups,
            model=learner.model,
            strategy=learner.strategy,
            sequence=self.sequence,
            scores=learner.scores,
            weights_before=self._weights_before,
        )
        with learner.model.evaluating(), globals_preserved(learner.spec.device):
            return {
                name: plain(metric.measure(replace(stage, earlier=self.history.measurements.get(name, []))))
                for name, metric in self.metrics.items()
            }

    def summarise(self) -> None:
        """State the metrics as they stand after the latest stage, in place of any earlier statement of them."""
        history = self.history
        n_stages = len(history.accuracies)
        del history.summaries[n_stages - 1 :]
        summary: dict[str, Any] = {}
        measured_by: dict[str, str] = {}
        for name, metric in () if history.was_skipped(-1) else self.metrics.items():
            entries = plain(metric.summarise(history, history.measurements[name]))
            _require_new_numbers(name, entries, summary)
            summary |= entries
            measured_by |= dict.fromkeys(entries, name)
        history.summaries.append({"step": n_stages, **summary})
        history.measured_by = measured_by


def _require_new_numbers(metric: str, entries: dict[str, Any], others: dict[str, Any]) -> None:
    taken = entries.keys() & others.keys()
    if taken:
        raise ConfigError(f"The metric {metric} reports {min(taken)}, which another metric reports too.")
    for key, value in entries.items():
        if not isinstance(value, int | float | None):
            raise ConfigError(f"The metric {metric} reports {key}={value!r}, which is not a number or None.")
