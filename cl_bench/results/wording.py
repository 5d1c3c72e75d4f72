"""How settings and numbers are put to a reader."""

SETTINGS = {
    "task": "Task-incremental: at test time the model is told which task a sample is from, "
    "and chooses among that task's classes.",
    "domain": "Domain-incremental: all tasks share one set of outputs, "
    "and the model is not told which task a sample is from.",
    "class": "Class-incremental: the model is not told the task, and chooses among all classes seen so far. "
    "This is the hardest setting: penalty methods such as EWC are expected to keep only the last task.",
}
UNDEFINED = "n/a"

_RATE_WORDS = ("accuracy", "forgetting", "transfer", "gap", "plasticity", "stability", "rate", "intransigence")
_COST_WORDS = (
    "forgetting",
    "gap",
    "intransigence",
    "regret",
    "loss",
    "seconds",
    "bytes",
    "parameters",
    "delay",
    "cost",
    "error",
    "risk",
    "miss",
    "time",
    "exponent",
    "alarms",
    "retrainings",
    "steps",
    "gini",
    "nll",
    "ece",
)


def is_rate(metric: str) -> bool:
    return any(word in metric.split("_") for word in _RATE_WORDS)


def lower_is_better(metric: str) -> bool:
    return any(word in metric.split("_") for word in _COST_WORDS)


def percent(rate: float | None, digits: int = 2) -> str:
    return UNDEFINED if rate is None else f"{100 * rate:z.{digits}f}"


def quantity(metric: str, value: float | None) -> str:
    """A metric's value with its unit.

    >>> quantity("forgetting", 0.175), quantity("memory_bytes", 3827280), quantity("steps", 12000)
    ('17.50%', '3.83 MB', '12,000')
    """
    if value is None:
        return UNDEFINED
    if is_rate(metric):
        return f"{percent(value)}%"
    if metric.endswith("bytes"):
        return f"{value / 1e6:.2f} MB"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
