"""Formulas over plain arrays, and the plugins that apply them to a run. Never imports torch."""

from cl_bench.metrics.base import History, Metric, Stage
from cl_bench.metrics.builtin import Accuracy, Cost, Forgetting
from cl_bench.metrics.continual import anytime_accuracy, min_accuracy
from cl_bench.metrics.fairness import Fairness
from cl_bench.metrics.groups import group_counts, group_gap, group_rates, parity_gaps, wilson_interval, worst_group
from cl_bench.metrics.matrix import (
    average_accuracy,
    average_incremental_accuracy,
    backward_transfer,
    final_accuracy,
    forgetting,
    forward_transfer,
    plasticity,
    stability,
)
from cl_bench.metrics.quantity import Quantity

__all__ = [
    "Accuracy",
    "Cost",
    "Fairness",
    "Forgetting",
    "History",
    "Metric",
    "Quantity",
    "Stage",
    "anytime_accuracy",
    "average_accuracy",
    "average_incremental_accuracy",
    "backward_transfer",
    "final_accuracy",
    "forgetting",
    "forward_transfer",
    "group_counts",
    "group_gap",
    "group_rates",
    "min_accuracy",
    "parity_gaps",
    "plasticity",
    "stability",
    "wilson_interval",
    "worst_group",
]
