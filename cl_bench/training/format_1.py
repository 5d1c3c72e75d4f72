"""Reads a checkpoint of format 1 as one of today."""

from itertools import takewhile
from typing import Any


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one phase in a task, and left the learner's counts to be read from the history."""
    history = state["history"]
    skipped = takewhile(lambda column: column[0] is None, reversed(history["accuracies"]))
    learner = state["learner"] | {"steps": sum(history["steps"]), "skipped": len(list(skipped)), "trained": {}}
    if "step" not in state:
        return state | {"learner": learner}
    fit = {"phase": 0, "step": state["step"], "augmentation": state["augmentation"], "optimizer": learner["optimizer"]}
    return state | {"learner": learner | {"optimizer": {}}, "fit": fit}
