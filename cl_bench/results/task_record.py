"""Turns the task loop's history into the sections of the record, and into points of curves."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from cl_bench.errors import ConfigError
from cl_bench.metrics import History, Metric, Quantity
from cl_bench.metrics.progress import Listener, Progress
from cl_bench.plain import plain
from cl_bench.results.headline import headline_curve, headline_first
from cl_bench.results.older import restate_stages
from cl_bench.results.run_log import RunLog, StageResult

if TYPE_CHECKING:
    from cl_bench.scenarios import TaskSequence


def task_rows(sequence: TaskSequence, steps: list[int]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "classes": sequence.task_classes[task],
            "train_samples": len(sequence.train[task]),
            "test_samples": len(sequence.test[task]),
            "steps": steps[task] if task < len(steps) else None,
        }
        for task, name in enumerate(sequence.task_names)
    ]


class TaskRecorder(Listener):
    """Reads the history, and never changes it. The views hear of every stage, whether or not it is written."""

    log: RunLog
    sequence: TaskSequence
    metrics: Mapping[str, Metric]
    points_sent: dict[str, int]
    stages_sent: int
    restated: list[dict[str, Any]] | None
    """The summaries from before a resume, as today's version gives them. An older one may have begun the run."""

    def __init__(self, log: RunLog, sequence: TaskSequence, metrics: Mapping[str, Metric]) -> None:
        self.log = log
        self.sequence = sequence
        self.metrics = metrics
        self.points_sent = {}
        self.stages_sent = 0
        self.restated = None

    def on_steps(self, history: History, progress: Progress) -> None:
        self._send_steps(history)
        label = f"task {progress.task + 1}/{self.sequence.spec.n_tasks} {progress.phase_name or ''}".strip()
        note = f"epoch {progress.epoch + 1}/{progress.epochs}"
        if progress.loss is not None:
            note += f", loss {progress.loss:.3g}"
        self.log.tell(lambda view: view.progress(label, progress.step, progress.steps, note))

    def on_record(self, history: History) -> None:
        sections = {"accuracy_matrix": history.matrix, **self._sections(history)}
        if self.restated is None:
            earlier = history.summaries[:-1] if "final_accuracy" in history.measured_by else []
            self.restated = restate_stages(earlier, self.log.record | sections) if earlier else []
        self.log.update(
            tasks=task_rows(self.sequence, history.steps),
            untrained_accuracy=history.untrained,
            metrics=self._latest_metrics(history),
            **sections,
            seconds={"total": None, "train": history.train_seconds, "eval": history.eval_seconds},
            curves={"train": history.losses, "stage": self._summaries(history)},
            evaluations=history.evaluations,
        )

    def on_stage(self, history: History) -> None:
        if not self.log.views:
            return
        task = len(history.steps) - 1
        result = StageResult(
            task=task,
            name=self.sequence.task_names[task],
            steps=sum(history.steps),
            accuracies=plain(history.accuracies[task]),
            so_far=headline_curve(self.log.record | {"accuracy_matrix": history.matrix})[-1],
            metrics=self._latest_metrics(history),
        )
        self.log.tell(lambda view: view.stage(result))
        self._send_steps(history)
        self._send("stage", self._summaries(history))
        for stage in range(self.stages_sent, task + 1):
            for curve, values in self._points(history, stage).items():
                self.log.send(curve, [plain({**values, "step": stage + 1})])
        self.stages_sent = task + 1

    def _latest_metrics(self, history: History) -> dict[str, Any]:
        return headline_first({name: history.summaries[-1][name] for name in history.measured_by}, self.log.record)

    def _summaries(self, history: History) -> list[dict[str, Any]]:
        restated = self.restated or []
        return restated + history.summaries[len(restated) :]

    def _sections(self, history: History) -> dict[str, Any]:
        """Those that the metric plugins declare and describe."""
        sections: dict[str, Any] = {"quantities": {}, "measured_by": history.measured_by}
        for name, metric in () if history.was_skipped(-1) else self.metrics.items():
            reported = [entry for entry, plugin in history.measured_by.items() if plugin == name]
            sections["quantities"] |= _declarations(name, metric.declare(history), reported)
            sections |= metric.describe(history, history.measurements[name])
        return sections

    def _points(self, history: History, stage: int) -> dict[str, dict[str, Any]]:
        points = {"task_accuracy": _by_task(history.accuracies[stage])}
        for name, metric in () if history.was_skipped(stage) else self.metrics.items():
            points |= metric.curve_points(history, history.measurements[name][stage])
        return points

    def _send_steps(self, history: History) -> None:
        self._send("train", history.losses)
        self._send("continual", history.evaluations, _evaluation_point)

    def _send(self, curve: str, points: Sequence[Any], convert: Callable[[Any], dict[str, Any]] = dict) -> None:
        self.log.send(curve, map(convert, points[self.points_sent.get(curve, 0) :]))
        self.points_sent[curve] = len(points)


def _declarations(metric: str, declared: Mapping[str, Quantity], entries: list[str]) -> dict[str, Any]:
    if not isinstance(declared, Mapping) or not all(isinstance(one, Quantity) for one in declared.values()):
        raise ConfigError(f"The metric {metric} must declare a dict of cl_bench.metrics.Quantity, not {declared!r}.")
    return {name: asdict(declared[name]) for name in entries if name in declared}


def _by_task(accuracies: Sequence[float | None]) -> dict[str, Any]:
    return {f"task_{task + 1}": accuracy for task, accuracy in enumerate(accuracies)}


def _evaluation_point(evaluation: dict[str, Any]) -> dict[str, Any]:
    accuracies = evaluation["accuracies"]
    return {"step": evaluation["step"], "average_accuracy": sum(accuracies) / len(accuracies), **_by_task(accuracies)}
