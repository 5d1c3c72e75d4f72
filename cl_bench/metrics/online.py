"""The direction and the unit of each of the online track's metrics."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from cl_bench.metrics.quantity import HIGHER_RATE, LOWER_RATE, Quantity

QUANTITIES = {
    "total_loss": Quantity("lower"),
    "total_cost": Quantity("lower"),
    "static_regret": Quantity("lower"),
    "dynamic_regret": Quantity("lower"),
    "pseudo_regret": Quantity("lower"),
    "regret_bound": Quantity("lower"),
    "dynamic_regret_bound": Quantity("lower"),
    "regret_exponent": Quantity("lower"),
    "averaged_excess_risk": Quantity("lower"),
    "last_excess_risk": Quantity("lower"),
    "accuracy": HIGHER_RATE,
    "recovery_time": Quantity("lower", "rounds"),
    "detection_delay": Quantity("lower", "rounds"),
    "miss_rate": LOWER_RATE,
    "false_alarms": Quantity("lower"),
    "retrainings": Quantity("lower"),
    "exposure_gini": Quantity("lower"),
    "naive_error": Quantity("lower"),
    "ips_error": Quantity("lower"),
    "doubly_robust_error": Quantity("lower"),
    "unweighted_estimate_error": Quantity("lower"),
    "weighted_estimate_error": Quantity("lower"),
    "effective_sample_size": Quantity("higher"),
    # An alarm is good or bad according to whether the stream changed.
    "alarms": Quantity(None),
    "alarmed_rate": Quantity(None, "rate"),
    # These describe the stream or a baseline, and not the method.
    "path_length": Quantity(None),
    "majority_accuracy": Quantity(None, "rate"),
    "no_change_accuracy": Quantity(None, "rate"),
    "periodic_detection_delay": Quantity(None, "rounds"),
    "periodic_miss_rate": Quantity(None, "rate"),
    "periodic_false_alarms": Quantity(None),
}


def declarations(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The record's `quantities`, for a run that reports these metrics."""
    return {name: asdict(QUANTITIES[name]) for name in names if name in QUANTITIES}
