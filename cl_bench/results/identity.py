"""Which keys of a config make a run what it is."""

from typing import Any

from cl_bench.results.record import Record

# Where things are kept and how they are shown. The data itself is identified by its fingerprint.
_INCIDENTAL = {
    "data_dir",
    "dataset.data_dir",
    "dataset.download",
    "download",
    "figures",
    "objective",
    "output_dir",
    "quiet",
    "resume",
    "threads",
    "train.checkpoint_seconds",
    "wandb",
    "workers",
}
PATH_KEYS = ("dataset.path", "stream.path")
"""These tell two runs apart only if the data's fingerprints do too."""


def defining_keys(record: Record) -> dict[str, Any]:
    """The config as dotted keys, without those that cannot change what a run learns."""
    keys: dict[str, Any] = {}

    def walk(node: dict[str, Any], prefix: str) -> None:
        for name, value in node.items():
            if (key := prefix + name) in _INCIDENTAL:
                continue
            if isinstance(value, dict):
                walk(value, f"{key}.")
            # An option that a later version adds is null by default, and then changes nothing.
            elif value is not None:
                keys[key] = int(value) if isinstance(value, float) and value.is_integer() else value

    walk(record["config"], "")
    return keys


def differing_keys(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return sorted(key for key in first.keys() | second.keys() if first.get(key) != second.get(key))


def data_fingerprint(record: Record) -> str | None:
    return record.get("environment", {}).get("data_fingerprint")
