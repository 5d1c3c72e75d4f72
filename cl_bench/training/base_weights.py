"""Keeps a pretrained base out of the checkpoints, which name its weights by their content instead.

Weights that the hub has are not stored. Any others are written once, to a file in the run's folder. A checkpoint's
`base` says where they are: the `hub` files, the `file`, and the `keys` of all that those are known to have.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor

from cl_bench.errors import DataError
from cl_bench.models.given_weights import GivenWeights
from cl_bench.models.pretrained import fetch_weights
from cl_bench.models.weights import content_key
from cl_bench.strategies.state import tensors_in
from cl_bench.training.checkpoint_file import read_checkpoint, write_checkpoint
from cl_bench.training.nested import is_tensor, replace_parts

FILE_PATTERN = "base-*.pt"
# Less is not worth a checkpoint that depends on something else.
_FEWEST_BYTES = 2**20
_CPU = torch.device("cpu")


class BaseWeights:
    """The base is what the run's first checkpoint finds unchanged. A weight that changes later is stored as usual."""

    folder: Path
    given: GivenWeights
    device: torch.device
    places: dict[str, Any] | None
    """The checkpoints' `base`, once it is settled."""

    def __init__(self, folder: Path, given: GivenWeights, device: torch.device) -> None:
        self.folder = folder
        self.given = given
        self.device = device
        self.places = None

    def continue_from(self, checkpoint: dict[str, Any]) -> None:
        self.places = checkpoint.get("base", self.places)

    def left_out_of(self, state: dict[str, Any]) -> dict[str, Any]:
        """The state, with a reference in the place of each tensor that equals a weight of the base."""
        if not self.given.keys:
            return state
        # A plugin's tensors on another device stay, as references all come back on the run's.
        tensors = [tensor for tensor in tensors_in(state) if tensor.device.type == self.device.type]
        keys = {tensor: self.given.key_of(tensor) for tensor in tensors}
        unchanged = {key: tensor for tensor, key in keys.items() if key is not None}
        if _n_bytes(unchanged.values()) < _FEWEST_BYTES:
            self.given = GivenWeights()  # The base has been trained, so later checkpoints need not look.
            return state
        self.places = self.places or self._store(unchanged)
        stored = set(self.places["keys"])

        def reference(tensor: Tensor) -> Any:
            if keys.get(tensor) not in stored:
                return tensor
            # The layout in memory decides how sums are rounded.
            return {"base_weight": keys[tensor], "stride": torch.empty_like(tensor, device="meta").stride()}

        return replace_parts(state, is_tensor, reference) | {"base": self.places}

    def _store(self, weights: dict[str, Tensor]) -> dict[str, Any]:
        hub_files = []
        on_hub: set[str] = set()
        for hub_file in self.given.hub_files:
            with suppress(DataError):  # What cannot be fetched now is better kept.
                # Not all of a network is as the hub has it: timm resizes position embeddings, for one.
                found = weights.keys() & _by_key(fetch_weights(*hub_file))
                if found:
                    hub_files.append(hub_file)
                    on_hub |= found
        others = {key: weights[key] for key in sorted(weights.keys() - on_hub)}
        if _n_bytes(others.values()) < _FEWEST_BYTES:
            return {"hub": hub_files, "file": None, "keys": sorted(on_hub)}
        name = FILE_PATTERN.replace("*", xxhash.xxh3_64_hexdigest(" ".join(others).encode()))
        if not self._link_to_a_copy(name, others.keys()):
            write_checkpoint(self.folder / name, {"weights": {key: one.cpu() for key, one in others.items()}})
        return {"hub": hub_files, "file": name, "keys": sorted(weights)}

    def _link_to_a_copy(self, name: str, keys: Iterable[str]) -> bool:
        """Whether the folder now shares the bytes of another run's file, once that has proved whole."""
        for other in self.folder.parent.glob(f"*/{name}"):
            try:
                if _read_file(other).keys() == set(keys):
                    os.link(other, self.folder / name)
                    return True
            except DataError:
                continue
            except OSError:  # Not every file system has hard links.
                break
        return False


def with_base_weights(state: dict[str, Any], path: Path, device: torch.device) -> dict[str, Any]:
    """The state of the checkpoint at `path`, with the weights that it refers to."""
    if "base" not in state:
        return state
    places = state["base"]
    weights: dict[str, Tensor] = {}
    sources = []
    try:
        for repository, filename in places["hub"]:
            sources.append(f"{repository} on the Hugging Face hub")
            weights |= _by_key(fetch_weights(repository, filename))
        if places["file"] is not None:
            sources.append(places["file"])
            weights |= _read_file(path.parent / places["file"])
    except DataError as error:
        raise DataError(f"{path} leaves out the pretrained weights that did not change. {error}") from error

    def weight(reference: dict[str, Any]) -> Tensor:
        found = weights.get(reference["base_weight"])
        if found is None:
            raise DataError(
                f"{path} leaves out the pretrained weights that did not change, and those of {' and '.join(sources)} "
                "are no longer the ones that the run began with. Nothing was changed. Restore the earlier weights; "
                "for the hub's, use a cache that has them (HF_HOME) with HF_HUB_OFFLINE=1."
            )
        if found.stride() != reference["stride"]:
            found = found.new_empty_strided(found.shape, reference["stride"]).copy_(found)
        return found.to(device)

    return state | {"learner": replace_parts(state["learner"], _is_reference, weight)}


def _is_reference(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() == {"base_weight", "stride"}


def _read_file(path: Path) -> dict[str, Tensor]:
    try:
        return _by_key(read_checkpoint(path, _CPU)["weights"])
    except (DataError, OSError, KeyError) as error:
        raise DataError(
            f"They are in {path}, which is missing or damaged. Nothing was changed. "
            "Restore it from a copy, or from another run that has a file of that name."
        ) from error


def _by_key(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {content_key(tensor): tensor for tensor in weights.values() if isinstance(tensor, Tensor)}


def _n_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
