"""Names for an experiment and for each of its runs, which say what sets it apart."""

import functools
import inspect
import json
import pkgutil
from collections import Counter
from pathlib import PurePath
from typing import Any

from cl_bench.results.config_keys import METHOD_SECTIONS, NOT_IN_NAMES, PATH_KEYS, USUAL_VALUES
from cl_bench.results.identity import Keys, dotted, experiment_id, experiment_keys
from cl_bench.results.provenance import typed_values
from cl_bench.results.record import Record, method_name, problem_name

LONGEST_NAME = 128
_LONGEST_VALUE = 24


def group_name(record: Record) -> str:
    """The same for two runs exactly when they are one experiment, so it reads nothing but their identity."""
    return _cut(_label(record, _unusual(experiment_keys(record))), f"-{experiment_id(record)}")


def run_name(record: Record) -> str:
    """What was typed comes first, even at its default. What the run chose for itself is left out."""
    keys = experiment_keys(record)
    keys |= {key: PurePath(str(path)).name for key, path in dotted(record["config"]).items() if key in PATH_KEYS}
    typed = typed_values(record["environment"]["command"])
    shown = {key: keys[key] for key in typed if key in keys and key not in NOT_IN_NAMES}
    shown |= {key: value for key, value in _unusual(keys).items() if key not in record.get("defaults", ())}
    label, ending = _label(record, shown), f"-seed{record['seed']}"
    if len(f"{label}{ending}".encode()) > LONGEST_NAME:
        ending = f"-{experiment_id(record)}{ending}"
    return _cut(label, ending)


def _unusual(keys: Keys) -> Keys:
    """The main option of each method, and whatever else is not at its default."""
    shown: Keys = {}
    for key in sorted(keys, key=lambda key: (not key.startswith(METHOD_SECTIONS), key)):
        value = keys[key]
        owner, _, option = key.rpartition(".")
        if key in NOT_IN_NAMES:
            continue
        if option == "_target_":
            kind = value.rpartition(".")[2]
            if USUAL_VALUES.get(owner, kind) != kind:
                shown[owner] = kind
        elif option == "_code_" or key == "weights":
            shown[key] = value[:8]
        elif not option.startswith("_"):
            defaults = _defaults(keys.get(f"{owner}._target_", ""))
            default = USUAL_VALUES.get(key, defaults.get(option))
            is_main = key.startswith(METHOD_SECTIONS) and option == next(iter(defaults), None)
            if is_main or (value != default and (value or default is not None)):
                shown[key] = value
    return shown


@functools.cache
def _defaults(target: str) -> dict[str, Any]:
    """A constructor's options in order, with their defaults as a record would state them."""
    try:
        parameters = inspect.signature(pkgutil.resolve_name(target)).parameters
    except Exception:  # A local class has no path to import, and a failed job's plugin may raise anything.
        return {}
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in defaults.items()}


def _label(record: Record, shown: Keys) -> str:
    dataset = record.get("dataset")
    if dataset and dataset not in problem_name(record):
        shown = {**shown, "dataset": dataset}
    short = {key: key.rpartition(".")[2].strip("_") for key in shown}
    uses = Counter(short.values())
    words = [
        f"{short[key] if uses[short[key]] == 1 else key.removeprefix('strategy.')}={_text(value)}"
        for key, value in shown.items()
    ]
    return "-".join(filter(None, [method_name(record), problem_name(record), ",".join(words)]))


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
    return " ".join(text.split())[:_LONGEST_VALUE]


def _cut(label: str, ending: str) -> str:
    return label.encode()[: LONGEST_NAME - len(ending)].decode(errors="ignore") + ending
