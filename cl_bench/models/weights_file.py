"""Loads a file of weights into a timm network: all of the backbone's, or none."""

import sys
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cl_bench.errors import DataError

Weights = dict[str, Tensor]


class _Inert:
    """Stands for any object in a checkpoint that is not a weight, so that none of its code is imported or run."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_weights(timm: Any, network: Any, path: Path, prefix: str | None) -> None:
    """The file may hold the network under any wrappers and prefix, beside a head and anything else."""
    if path.suffix.lower() == ".npz":
        # JAX's layout, which the network reads weight by weight, and fails if one is absent.
        timm.models.load_checkpoint(network, str(path))
        return
    stored = _read(timm, path)
    needed = {key: value for key, value in network.state_dict().items() if not key.endswith("num_batches_tracked")}
    prefixes = _prefixes(stored, len(needed)) if prefix is None else [f"{prefix.rstrip('.')}.".lstrip(".")]
    groups = {start: {k.removeprefix(start): v for k, v in stored.items() if k.startswith(start)} for start in prefixes}
    fitting = {start: weights for start, weights in groups.items() if not _misfits(network, needed, weights)}
    if not fitting:
        converted = {start: _converted(network, weights) for start, weights in groups.items()}
        fitting = {start: weights for start, weights in converted.items() if not _misfits(network, needed, weights)}
    if not fitting:
        closest = min((_misfits(network, needed, weights) for weights in groups.values()), key=len)
        raise DataError(
            f"model.checkpoint={path} does not fit {network.pretrained_cfg['architecture']}: {closest[0]}, "
            f"and {len(closest) - 1} more weights differ. Set model.name to the architecture that it was saved from."
        )
    first, *others = fitting.values()
    if any(not torch.equal(first[key], other[key]) for other in others for key in needed):
        raise DataError(
            f"model.checkpoint={path} holds several such networks. "
            f"Set model.checkpoint_prefix to one of {', '.join(start.rstrip('.') or '.' for start in fitting)}."
        )
    network.load_state_dict({key: first[key] for key in network.state_dict() if key in first}, strict=False)


def _read(timm: Any, path: Path) -> Weights:
    try:
        archived = zipfile.is_zipfile(path)
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if archived else []
        # A class for each, as torch's list of allowed ones is a set.
        with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in foreign]):
            if path.suffix == ".safetensors":
                content = timm.models.load_state_dict(str(path))
            else:
                content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Each format has errors of its own.
        raise DataError(
            f"model.checkpoint={path} is damaged, or holds more than tensors and plain values "
            f"({type(error).__name__}). Save the weights alone: torch.save(model.state_dict(), FILE)."
        ) from error
    if isinstance(content, Mapping):
        # As in timm, averaged weights are the ones to use.
        content = content.get("state_dict_ema") or content.get("model_ema") or content
    if not (weights := dict(_flatten(content))):
        raise DataError(
            f"model.checkpoint={path} holds no state dict, and pickled modules are never loaded. "
            "Save the weights alone: torch.save(model.state_dict(), FILE)."
        )
    return weights


def _flatten(content: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items() if isinstance(content, Mapping) else ():
        # torch.compile adds this to the names of whichever part it wraps.
        name = f"{prefix}{key}".replace("_orig_mod.", "")
        if isinstance(value, Tensor):
            yield name, value
        else:
            yield from _flatten(value, f"{name}.")


def _prefixes(stored: Weights, n_needed: int) -> list[str]:
    """Those with enough weights under them to be the network."""
    counts = Counter(key[: end + 1] for key in stored for end, letter in enumerate(key) if letter == ".")
    return ["", *(prefix for prefix, count in counts.items() if 2 * count >= n_needed)]


def _converted(network: nn.Module, weights: Weights) -> Weights:
    """By timm's own converter, which renames the original authors' weights and resizes position embeddings."""
    convert = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    try:
        return weights if convert is None else convert(dict(weights), network)
    except Exception:  # A converter may fail in any way on weights of another kind.
        return weights


def _misfits(network: Any, needed: Weights, weights: Weights) -> list[str]:
    """The weights that are absent or of another shape, and those of layers that a larger network would have."""
    problems = []
    for key, value in needed.items():
        if key not in weights:
            problems.append(f"it lacks {key}")
        elif weights[key].shape != value.shape:
            problems.append(f"its {key} has the shape {tuple(weights[key].shape)}, not {tuple(value.shape)}")
    classifiers = network.pretrained_cfg.get("classifier") or ()
    heads = {name.partition(".")[0] for name in ([classifiers] if isinstance(classifiers, str) else classifiers)}
    buffers = {name for name, _ in network.named_buffers()}
    for key in weights:
        part = key.partition(".")[0]
        spare = part in heads or part.startswith("head") or "aux" in part.lower() or not hasattr(network, part)
        if key not in needed and key not in buffers and not spare:
            problems.append(f"it has {key}, which the network does not")
    return problems
