"""Which experiment a run is: its config, its data, its starting weights and its plugins' code.

Resume, `compare` and W&B's names all use this one definition.
"""

import hashlib
import json
from typing import Any

from cl_bench.results.config_keys import INCIDENTAL, PATH_KEYS, PROTOCOL_SECTIONS, TRAINERS_VIEWS, section_of
from cl_bench.results.record import Record, name_fields

Keys = dict[str, Any]

_BEYOND_OPTIONS = {"_code_", "_attributes_", "_variables_", "_edited_", "_layers_", "_order_", "_self_"}


def dotted(node: dict[str, Any], prefix: str = "") -> Keys:
    """Nested settings as dotted keys, without those that cannot change a result."""
    keys: Keys = {}
    for name, value in node.items():
        key = prefix + name
        # An option that a later version adds is null by default, and then changes nothing.
        if key in INCIDENTAL or key in TRAINERS_VIEWS or value is None:
            continue
        if isinstance(value, dict):
            keys |= dotted(value, f"{key}.")
        else:
            keys[key] = int(value) if isinstance(value, float) and value.is_integer() else value
    return keys


def run_keys(record: Record) -> Keys:
    """All that can change a run's record: its experiment, its seed, and the metrics that it takes.

    Beside the config's keys there are the fingerprints: `data`, `weights`, and one such as
    `strategy.mine._code_` for each part that is a plugin.
    """
    environment = record.get("environment", {})
    keys = dotted(record["config"])
    keys |= dotted({"data": environment.get("data_fingerprint"), "weights": environment.get("given_weights")})
    keys |= {f"{part}._code_": digest for part, digest in environment.get("code_fingerprints", {}).items()}
    if keys.get("scenario._target_", "").endswith(".Given") and "tasks" in record:
        keys["scenario._order_"] = [task["name"] for task in record["tasks"]]  # Read from the data, not the config
    return {key: value for key, value in keys.items() if PATH_KEYS.get(key) not in keys}


def experiment_keys(record: Record) -> Keys:
    """What can change what a run learns, but for its seed. Runs that agree on these are repeats of each other."""
    keys = run_keys(record)
    if "model._layers_" in keys:
        keys.pop("model.layers", None)  # It shows the strategy's adapters too, which do not make another model.
    return {key: value for key, value in keys.items() if section_of(key) not in ("seed", "metrics")}


def protocol_keys(record: Record) -> Keys:
    """The problem that was set. Only experiments that agree on these can be ranked together."""
    return {key: value for key, value in run_keys(record).items() if section_of(key) in PROTOCOL_SECTIONS}


def experiment_id(record: Record) -> str:
    """A short name for the experiment, which is the same for each of its seeds and on every machine."""
    text = json.dumps([name_fields(record), experiment_keys(record)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def differing_keys(first: Keys, second: Keys) -> list[str]:
    return sorted(key for key in first.keys() | second.keys() if first.get(key) != second.get(key))


def is_fingerprint(key: str) -> bool:
    """Whether a key stands for what the options of a config cannot say."""
    return key in ("data", "weights") or not _BEYOND_OPTIONS.isdisjoint(key.split("."))
