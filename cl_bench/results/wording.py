"""How settings and numbers are put to a reader."""

from cl_bench.metrics import Quantity
from cl_bench.results.record import Record

SETTINGS = {
    "task": "Task-incremental: at test time the model is told which task a sample is from, "
    "and chooses among that task's classes.",
    "domain": "Domain-incremental: all tasks share one set of outputs, "
    "and the model is not told which task a sample is from.",
    "class": "Class-incremental: the model is not told the task, and chooses among all classes seen so far. "
    "This is the hardest setting: penalty methods such as EWC are expected to keep only the last task.",
}
UNDEFINED = "n/a"

RATES = {
    "accuracy": "accuracy",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
    "precision": "precision",
    "selection_rate": "selected",
}
MIN_SAMPLES_KEY = "metrics.fairness.min_samples"


def declared(record: Record, metric: str) -> Quantity | None:
    """What the run declared about one of its metrics, if anything."""
    fields = record["quantities"].get(metric)
    return None if fields is None else Quantity(**fields)


def how_to_declare(metric: str) -> str:
    return f'A metric plugin declares one in its class: quantities = {{"{metric}": Quantity("lower")}}, or "higher".'


def percent(rate: float | None, digits: int = 2) -> str:
    return UNDEFINED if rate is None else f"{100 * rate:z.{digits}f}"


def with_unit(value: float | None, quantity: Quantity | None) -> str:
    """A metric's value with its unit. One that is not declared is a plain number.

    >>> with_unit(0.175, Quantity("lower", "rate")), with_unit(3827280, Quantity(None, "bytes")), with_unit(12000, None)
    ('17.50%', '3.83 MB', '12,000')
    """
    if value is None:
        return UNDEFINED
    unit = quantity.unit if quantity else ""
    if unit == "rate":
        return f"{percent(value)}%"
    if unit == "bytes":
        return f"{value / 1e6:.2f} MB"
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{number} {unit}".rstrip()


def positive_class_note(record: Record) -> str | None:
    """Names the class that the record's true and false positive rates are about, if it has such rates."""
    label = record.get("positive_class")
    has_rates = any("true_positive_rate" in group for group in record.get("groups", {}).values())
    return f"The positive class is '{label}'." if has_rates and label is not None else None


def too_small(record: Record) -> set[str]:
    """The groups whose final accuracy rests on too few samples to be judged."""
    return {name for name, rates in record.get("small_groups", {}).get("left_out", {}).items() if "accuracy" in rates}


def worst_groups(record: Record, most: int) -> list[str]:
    """The groups with the lowest final accuracy. Those too small to judge take only the places that are left."""
    groups = record["groups"]
    small = too_small(record)
    tested = [name for name, group in groups.items() if group["count"]]
    return sorted(tested, key=lambda name: (name in small, groups[name]["accuracy"][-1]))[:most]
