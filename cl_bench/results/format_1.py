"""What the first records of format 1 left unsaid: which values were defaults, and the options added since."""

from typing import Any

from cl_bench.dotted import set_value, value_at
from cl_bench.options import Configurable
from cl_bench.results.provenance import typed_values
from cl_bench.results.tracks import Record

# The defaults of runs made from Python. Those of the command line depended on the scenario.
_OPTION_DEFAULTS = {
    "DER": ("alpha", 0.5),
    "DERPP": ("alpha", 0.5),
    "EWC": ("strength", 1e4),
    "GDumb": ("passes", 30),
    "GEM": ("margin", 0.5),
    "GPM": ("threshold", 0.9),
    "ICaRL": ("capacity", 500),
    "L2": ("strength", 0.1),
    "LoRA": ("scale", 4.0),
    "LwF": ("strength", 1.0),
    "MAS": ("strength", 0.1),
    "PackNet": ("retrain", 0.5),
    "SI": ("strength", 1000.0),
}

READING_KEYS = ("dataset.pixel_range", "dataset.test_folder")
"""These may be needed to read an early run's data as it did. Its fingerprint tells whether they do."""


def is_early(record: Record) -> bool:
    """Such a record has no fingerprints of given weights or of plugins' code."""
    return "defaults" not in record


def state_added_options(record: Record) -> None:
    """Give an early record's config the options that did not exist yet, at the values that it ran with."""
    if is_early(record):
        for key, value in _added_options(record).items():
            set_value(record["config"], key, value)


def _added_options(record: Record) -> dict[str, Any]:
    config = record["config"]
    added: dict[str, Any] = {}
    if "train" not in config:
        is_cusum = record.get("detector") == "cusum" and config["detector"]["_target_"].startswith("cl_bench.")
        return {"detector.clip": 3.0} if is_cusum else {}
    model = config["model"].get("_target_", "")
    is_timm = model.startswith("cl_bench.") and model.endswith(".Timm")
    if is_timm:
        added["model.interpolation"] = "bilinear"
    if is_timm or not model.startswith("cl_bench."):
        added["train.classifier"] = "legacy"
    if config["train"]["outputs"] == "seen":
        for name, kind in _built_in_strategies(record).items():
            if kind in ("DER", "DERPP"):
                added[f"strategy.{name}.ignore_unseen"] = True
    return added


def _built_in_strategies(record: Record) -> dict[str, str]:
    targets = {name: node.get("_target_", "") for name, node in record["config"].get("strategy", {}).items()}
    return {name: target.rpartition(".")[2] for name, target in targets.items() if target.startswith("cl_bench.")}


def shared_defaults(early: Record, record: Record) -> set[str]:
    """The keys that an early run had at their defaults, and that a run of today leaves to theirs."""
    config = early["config"]
    if "train" not in config:
        return set()
    # By key: the early run's value, and the default from Python.
    values: dict[str, tuple[Any, Any]] = {
        "train.outputs": (config["train"]["outputs"], "all"),
        "train.min_steps": (None, None),
    }
    for name, kind in _built_in_strategies(early).items():
        if kind in _OPTION_DEFAULTS:
            option, default = _OPTION_DEFAULTS[kind]
            values[f"strategy.{name}.{option}"] = config["strategy"][name].get(option), default
    added = {key for key in _added_options(early) if value_at(record["config"], key) is None}
    unset = values.keys() & record["defaults"]
    if "workers" not in config:  # Made from Python
        return added | {key for key in unset if values[key][0] == values[key][1]}
    typed_then = typed_values(early["environment"]["command"])
    typed_now = typed_values(record["environment"]["command"])
    if typed_then.get("experiment") != typed_now.get("experiment"):  # Its file may have set any key.
        return added
    if early["scenario"].startswith("split_cifar") and "scenario.normalize" not in typed_now:
        unset.add("scenario.normalize")
    return added | (unset - typed_then.keys())


def kept_options(earlier: Record, section: str, part: Configurable) -> dict[str, Any]:
    """For the options that a built-in part has at today's defaults, the values of an early run with such a part."""
    then = earlier["config"].get(section) or {}
    if not is_early(earlier) or not then.get("_target_", "").endswith(f".{type(part).__name__}"):
        return {}
    defaults = type(part)().options()
    return {name: then.get(name) for name, value in part.options().items() if value == defaults[name]}
