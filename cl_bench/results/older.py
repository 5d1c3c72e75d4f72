"""Derives what the records of version 0.1.0 lack, so that they are shown and compared as new ones are.

They have no `final_accuracy`, no `average_incremental_accuracy`, no minimum for a group, and no declarations.
"""

from dataclasses import asdict
from typing import Any

from cl_bench.metrics import Accuracy, Cost, Fairness, Forgetting, Quantity
from cl_bench.metrics.fairness import MIN_SAMPLES, judge_groups, small_groups, worst_forgetting
from cl_bench.metrics.matrix import defined_mean, stage_accuracies
from cl_bench.metrics.online import declarations
from cl_bench.results.headline import headline_first
from cl_bench.results.record import Record
from cl_bench.results.tracks import ONLINE, TASKS, track_of

_ADDED = ("final_accuracy", "average_incremental_accuracy")
_BUILT_IN = {
    **{metric.__name__: metric.quantities for metric in (Accuracy, Forgetting, Fairness, Cost)},
    "Flips": {"samples_lost": Quantity("lower")},  # Its class would import torch.
}


def up_to_date(record: Record) -> Record:
    """A finished record with all that today's have. The one that is given is not changed."""
    return record if "quantities" in record else _COMPLETE[track_of(record)](record)


def _complete_online(record: Record) -> Record:
    return record | {"quantities": declarations(record["metrics"])}


def _complete_tasks(record: Record) -> Record:
    plugins = _built_in_plugins(record["config"]["metrics"])
    stages = restate_stages(record["curves"]["stage"], record)
    metrics = {name: stages[-1][name] for name in _ADDED if name in stages[-1]} | record["metrics"]
    sections: dict[str, Any] = {"curves": record["curves"] | {"stage": stages}}
    if "Fairness" in plugins:
        groups = record["groups"]
        metrics |= judge_groups(groups, -1, MIN_SAMPLES)
        metrics["worst_group_forgetting"] = worst_forgetting(groups, MIN_SAMPLES)
        sections["small_groups"] = small_groups(groups, MIN_SAMPLES)
    metrics = headline_first(metrics, record)
    quantities: dict[str, Any] = {}
    measured_by: dict[str, str] = {}
    for kind, declared in _BUILT_IN.items():
        # An added name that the record has already is a plugin's own.
        names = (declared.keys() & metrics.keys()) - (record["metrics"].keys() & _ADDED)
        quantities |= {name: asdict(declared[name]) for name in names}
        if kind in plugins:
            measured_by |= dict.fromkeys(names, plugins[kind])
    return record | sections | {"metrics": metrics, "quantities": quantities, "measured_by": measured_by}


_COMPLETE = {TASKS: _complete_tasks, ONLINE: _complete_online}


def restate_stages(stages: list[dict[str, Any]], record: Record) -> list[dict[str, Any]]:
    """The metrics after each stage, as today's plugins give them from the record's matrix and groups."""
    plugins = _built_in_plugins(record["config"]["metrics"])
    minimum = record.get("small_groups", {}).get("minimum", MIN_SAMPLES)
    accuracies = stage_accuracies(record["accuracy_matrix"], [task["test_samples"] for task in record["tasks"]])
    restated = []
    for index, stage in enumerate(stages):
        if "average_accuracy" in stage:
            added = (accuracies[index], defined_mean(accuracies[: index + 1]))
            stage = dict(zip(_ADDED, added, strict=True)) | stage
        if "Fairness" in plugins and "worst_group_accuracy" in stage:
            stage = stage | judge_groups(record["groups"], index, minimum)
        restated.append(stage)
    return restated


def _built_in_plugins(nodes: dict[str, Any]) -> dict[str, str]:
    """The name in the config of each of cl_bench's own metrics, by its class."""
    targets = {name: node["_target_"] for name, node in nodes.items()}
    return {target.rpartition(".")[2]: name for name, target in targets.items() if target.startswith("cl_bench.")}
