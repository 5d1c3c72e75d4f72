"""What sets each of several experiments, protocols or metrics apart from the others, as keys and in words."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from cl_bench.results.config_keys import DATA_SECTIONS, PATH_KEYS, section_of
from cl_bench.results.identity import Keys, dotted
from cl_bench.results.record import Record

_DIGEST_SHOWN = 8
_LONGEST_VALUE = 80


def with_paths(keys: Keys, record: Record) -> Keys:
    """The keys, and the path of each file that a fingerprint among them stands for."""
    config = dotted(record["config"])
    return keys | {path: config[path] for path, digest in PATH_KEYS.items() if path in config and digest in keys}


def differences(neighbours: Sequence[Keys]) -> list[Keys]:
    """For each, its keys on which the neighbours do not all agree.

    A path counts only if the files' contents differ, and a digest only where no other key tells of the difference.

    >>> differences([{"dataset.path": "a.csv", "data": "0" * 32}, {"dataset.path": "b.csv", "data": "1" * 32}])
    [{'dataset.path': 'a.csv'}, {'dataset.path': 'b.csv'}]
    >>> differences([{"dataset.path": "a.csv", "data": "0" * 32}, {"dataset.path": "a.csv", "data": "1" * 32}])
    [{'data': '00000000'}, {'data': '11111111'}]
    """
    varying = {key for key in set().union(*neighbours) if len({repr(keys.get(key)) for keys in neighbours}) > 1}
    varying -= {path for path, digest in PATH_KEYS.items() if digest not in varying and _anywhere(digest, neighbours)}
    found = [{key: keys[key] for key in keys.keys() & varying} for keys in neighbours]
    for key in varying:
        if not any(_is_digest(key, keys.get(key)) for keys in neighbours):
            continue
        sources = [_source(key, keys) for keys in neighbours]
        digests = defaultdict(set)
        for source, keys in zip(sources, neighbours, strict=True):
            digests[source].add(repr(keys.get(key)))
        for source, shown in zip(sources, found, strict=True):
            digest = shown.pop(key, None)
            if digest is not None and len(digests[source]) > 1:
                shown[key] = digest[:_DIGEST_SHOWN] if _is_digest(key, digest) else digest
    return [dict(sorted(shown.items())) for shown in found]


def differences_by_part(neighbours: Sequence[dict[Hashable, Keys]]) -> list[Keys]:
    """`differences`, where the keys of a part, such as a strategy, are set only against those that have the part."""
    owners = defaultdict(list)
    for index, parts in enumerate(neighbours):
        for part in parts:
            owners[part].append(index)
    found: list[Keys] = [{} for _ in neighbours]
    for part, indices in owners.items():
        for index, shown in zip(indices, differences([neighbours[index][part] for index in indices]), strict=True):
            found[index] |= shown
    return [dict(sorted(shown.items())) for shown in found]


def in_words(keys: Keys) -> str:
    """
    >>> in_words({"model.hidden": [8, 8], "strategy.mine._code_": "0a1b2c3d", "weights": "4e5f6a7b"})
    'model.hidden=[8,8] (code of strategy.mine: 0a1b2c3d) (starting weights: 4e5f6a7b)'
    """
    return " ".join(_phrase(key, value) for key, value in keys.items())


def _phrase(key: str, value: Any) -> str:
    owner, _, last = key.rpartition(".")
    if last == "_code_":
        return f"(code of {owner}: {value})" if owner else f"(code: {value})"
    if key == "weights":
        return f"(starting weights: {value})"
    if key == "data":
        return f"(data: {value})"
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    if key not in PATH_KEYS and (len(text) > _LONGEST_VALUE or "\n" in text):
        # The digest keeps apart two values that start alike.
        start = " ".join(text.split())[: _LONGEST_VALUE // 2]
        text = f"{start}...{hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_SHOWN]}"
    return f"{key}={text}"


def _anywhere(key: str, neighbours: Sequence[Keys]) -> bool:
    return any(key in keys for keys in neighbours)


def _is_digest(key: str, value: Any) -> bool:
    last = key.rpartition(".")[2]
    if key in PATH_KEYS.values() or last == "_code_":
        return isinstance(value, str)
    return last.startswith("_") and isinstance(value, str) and re.fullmatch(r"[0-9a-f]{12,}", value) is not None


def _source(digest: str, keys: Keys) -> str:
    """What the digest was taken of, as far as the config tells."""
    if digest == "data":
        names = sorted(key for key in keys if section_of(key) in DATA_SECTIONS)
    elif digest == "weights":
        names = ["model._target_", "model.name", "model.checkpoint"]
    else:
        owner, dot, _ = digest.rpartition(".")
        names = [f"{owner}{dot}_target_"]
    return repr([(name, keys.get(name)) for name in names])
