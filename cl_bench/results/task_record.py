"""Turns the task loop's history into the sections of the record, and into points of curves."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from cl_bench.errors import ConfigError
from cl_bench.metrics import History, Metric, Quantity
from cl_bench.metrics.progress import Listener, Progress
from cl_bench.plain import plain
from cl_bench.results.headline import headline_first
from cl_bench.results.older import restate_stages
from cl_bench.results.run_log import RunLog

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
    def __init__(self, log: RunLog, sequence: TaskSequence, metrics: Mapping[str, Metric]) -> None:
        self.log, self.sequence, self.metrics = log, sequence, metrics
        self.points_sent: dict[str, int] = {}
        self.first_stage = True

    def on_steps(self, history: History, progress: Progress) -> None:
        self._send_steps(history)
        label = f"task {progress.task + 1}/{self.sequence.spec.n_tasks} {progress.phase_name or ''}".strip()
        note = f"epoch {progress.epoch + 1}/{progress.epochs}"
        if progress.loss is not None:
            note += f", loss {progress.loss:.3g}"
        self.log.tell(lambda view: view.progress(label, progress.step, progress.steps, note))

    def on_stage(self, history: History) -> None:
        summary, sections = self._apply_metrics(history)
        del history.summaries[len(history.steps) - 1 :]
        if self.first_stage and history.summaries and "final_accuracy" in summary:
            # The run was resumed, and may have been begun by an older version.
            so_far = self.log.record | sections | {"accuracy_matrix": history.matrix}
            history.summaries = restate_stages(history.summaries, so_far)
        self.first_stage = False
        history.summaries.append(plain({"step": len(history.steps), **summary}))
        self.log.update(
            tasks=task_rows(self.sequence, history.steps),
            accuracy_matrix=history.matrix,
            untrained_accuracy=history.untrained,
            metrics=headline_first(summary, self.log.record),
            **sections,
            seconds={"total": None, "train": history.train_seconds, "eval": history.eval_seconds},
            curves={"train": history.losses, "stage": history.summaries},
            evaluations=history.evaluations,
        )
        self._send_steps(history)
        self._send_stages()

    def _apply_metrics(self, history: History) -> tuple[dict[str, Any], dict[str, Any]]:
        summary: dict[str, Any] = {}
        sections: dict[str, Any] = {"quantities": {}, "measured_by": {}}
        for name, metric in self.metrics.items() if history.accuracies[-1][0] is not None else ():
            entries = metric.summarise(history, history.measurements[name])
            if taken := entries.keys() & summary.keys():
                raise ConfigError(f"The metric {name} reports {min(taken)}, which another metric reports too.")
            for key, value in plain(entries).items():
                if not isinstance(value, int | float | None):
                    raise ConfigError(f"The metric {name} reports {key}={value!r}, which is not a number or None.")
            summary |= entries
            sections["quantities"] |= _declarations(name, metric.declare(history), entries)
            sections["measured_by"] |= dict.fromkeys(entries, name)
            sections |= metric.describe(history, history.measurements[name])
        return summary, sections

    def _send_steps(self, history: History) -> None:
        self._send("train", history.losses)
        self._send("continual", history.evaluations, _evaluation_point)

    def _send_stages(self) -> None:
        record = self.log.record
        stages = record["curves"]["stage"]
        self._send("stage", stages)
        by_task = {f"task_{task + 1}": row for task, row in enumerate(record["accuracy_matrix"])}
        by_group = {name: group["accuracy"] for name, group in record.get("groups", {}).items()}
        for curve, series in [("task_accuracy", by_task), ("group_accuracy", by_group)]:
            self._send(curve, range(len(stages) if series else 0), partial(_column_point, series))

    def _send(self, curve: str, points: Sequence[Any], convert: Callable[[Any], dict[str, Any]] = dict) -> None:
        self.log.send(curve, map(convert, points[self.points_sent.get(curve, 0) :]))
        self.points_sent[curve] = len(points)


def _declarations(metric: str, declared: Mapping[str, Quantity], entries: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(declared, Mapping) or not all(isinstance(one, Quantity) for one in declared.values()):
        raise ConfigError(f"The metric {metric} must declare a dict of cl_bench.metrics.Quantity, not {declared!r}.")
    return {name: asdict(declared[name]) for name in entries if name in declared}


def _column_point(series: dict[str, list[Any]], column: int) -> dict[str, Any]:
    return {**{name: row[column] for name, row in series.items()}, "step": column + 1}


def _evaluation_point(evaluation: dict[str, Any]) -> dict[str, Any]:
    accuracies = evaluation["accuracies"]
    by_task = {f"task_{task + 1}": accuracy for task, accuracy in enumerate(accuracies)}
    return {"step": evaluation["step"], "average_accuracy": sum(accuracies) / len(accuracies), **by_task}
