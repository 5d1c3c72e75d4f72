"""The metric plugins for accuracy, forgetting and cost."""

from typing import Any

from cl_bench.metrics import matrix
from cl_bench.metrics.base import History, Metric, Stage
from cl_bench.metrics.continual import anytime_accuracy, min_accuracy


class Accuracy(Metric):
    """Average accuracy, and its parts on new tasks (plasticity) and old ones (stability)."""

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        points = [evaluation["accuracies"] for evaluation in history.evaluations]
        continual = {"anytime_accuracy": anytime_accuracy(points), "min_accuracy": min_accuracy(points)}
        return {
            "average_accuracy": matrix.average_accuracy(history.matrix),
            "plasticity": matrix.plasticity(history.matrix),
            "stability": matrix.stability(history.matrix),
            **(continual if points else {}),
        }


class Forgetting(Metric):
    """Forgetting, backward transfer and forward transfer."""

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        untrained = history.untrained
        return {
            "forgetting": matrix.forgetting(history.matrix),
            "backward_transfer": matrix.backward_transfer(history.matrix),
            "forward_transfer": None if untrained is None else matrix.forward_transfer(history.matrix, untrained),
        }


class Cost(Metric):
    """Seconds, steps, parameters, and the bytes that the strategy holds."""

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
