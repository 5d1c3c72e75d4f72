"""The metric plugins for accuracy, forgetting and cost."""

from collections.abc import Mapping
from typing import Any

from cl_bench.metrics import matrix
from cl_bench.metrics.base import History, Metric, Stage
from cl_bench.metrics.continual import anytime_accuracy, min_accuracy
from cl_bench.metrics.quantity import HIGHER_RATE, LOWER_RATE, Quantity


class Accuracy(Metric):
    """Accuracy over the test samples and over the tasks, and on new tasks (plasticity) and old ones (stability)."""

    quantities: Mapping[str, Quantity] = {
        "final_accuracy": HIGHER_RATE,
        "average_accuracy": HIGHER_RATE,
        "average_incremental_accuracy": HIGHER_RATE,
        "plasticity": HIGHER_RATE,
        "stability": HIGHER_RATE,
        "anytime_accuracy": HIGHER_RATE,
        "min_accuracy": HIGHER_RATE,
    }

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        accuracies = history.matrix
        points = [evaluation["accuracies"] for evaluation in history.evaluations]
        continual = {"anytime_accuracy": anytime_accuracy(points), "min_accuracy": min_accuracy(points)}
        return {
            "final_accuracy": matrix.final_accuracy(accuracies, history.test_sizes),
            "average_accuracy": matrix.average_accuracy(accuracies),
            "average_incremental_accuracy": matrix.average_incremental_accuracy(accuracies, history.test_sizes),
            "plasticity": matrix.plasticity(accuracies),
            "stability": matrix.stability(accuracies),
            **(continual if points else {}),
        }


class Forgetting(Metric):
    """Forgetting, backward transfer and forward transfer."""

    quantities: Mapping[str, Quantity] = {
        "forgetting": LOWER_RATE,
        "backward_transfer": HIGHER_RATE,
        "forward_transfer": HIGHER_RATE,
    }

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        untrained = history.untrained
        return {
            "forgetting": matrix.forgetting(history.matrix),
            "backward_transfer": matrix.backward_transfer(history.matrix),
            "forward_transfer": None if untrained is None else matrix.forward_transfer(history.matrix, untrained),
        }


class Cost(Metric):
    """Seconds, steps, parameters, and the bytes that the strategy holds."""

    quantities: Mapping[str, Quantity] = {
        "train_seconds": Quantity("lower", "seconds"),
        "steps": Quantity("lower"),
        "trainable_parameters": Quantity("lower"),
        "parameters": Quantity("lower"),
        "memory_bytes": Quantity("lower", "bytes"),
    }

    def measure(self, stage: Stage) -> dict[str, int | None]:
        held = stage.strategy.memory_bytes()
        # What a strategy adds to the model, such as adapters, is memory that it holds.
        added = stage.model.n_bytes() - stage.model.initial_bytes
        return {
            "parameters": sum(parameter.numel() for parameter in stage.model.parameters()),
            "memory_bytes": None if held is None else held + max(added, 0),
        }

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        return {
            "train_seconds": history.train_seconds,
            "steps": sum(history.steps),
            "trainable_parameters": history.trained_parameters[-1],
            **measurements[-1],
        }
