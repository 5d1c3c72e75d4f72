"""One checkpoint on disk: tensors and plain values, which open without running any code."""

import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor, UntypedStorage

from cl_bench.doubles import device_for_doubles
from cl_bench.errors import DataError
from cl_bench.files import replacing
from cl_bench.training.format_1 import from_format_1
from cl_bench.training.nested import is_tensor, replace_parts

FORMAT = 2


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save({"format": FORMAT, **state}, file)
        except RuntimeError as error:
            # After a full disk or a signal, torch's writer fails an assertion as it closes, and hides the cause.
            raise (error.__context__ or error) from None


def read_checkpoint(path: Path, device: torch.device) -> dict[str, Any]:
    """Read on the CPU first, so that a fault of the device is not taken for one of the file."""
    try:
        # torch.load does not verify the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
        if damaged is not None:
            raise zipfile.BadZipFile(damaged)
        state, from_device = _load_on_cpu(path)
        version = state["format"]
    except (zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError, EOFError, KeyError) as error:
        raise DataError(
            f"{path} is truncated or damaged. Nothing was changed. Restore it from a copy, "
            "or delete it to repeat the work that it held."
        ) from error
    if version not in (1, FORMAT):
        raise DataError(f"{path} has format {version}, and this cl_bench reads up to {FORMAT}. Upgrade cl_bench.")
    state = _place(state, from_device, device)
    return from_format_1(state) if version == 1 else state


def deserialise(file: Path | IO[bytes], device: torch.device) -> Any:
    """What `torch.save` wrote, for a run on that device."""
    return _place(*_load_on_cpu(file), device)


def _load_on_cpu(file: Path | IO[bytes]) -> tuple[Any, set[UntypedStorage]]:
    """The state, and those of its storages that were on a GPU when it was saved."""
    from_device = set()

    def note(storage: Any, location: str) -> Any:
        if location != "cpu":
            from_device.add(storage)
        return storage

    return torch.load(file, map_location=note, weights_only=True), from_device


def _place(state: Any, from_device: set[UntypedStorage], device: torch.device) -> Any:
    """Move what was on a GPU. A run on the CPU cannot tell what would have been, so all of its tensors move."""

    def move(tensor: Tensor) -> Tensor:
        if from_device and not tensor.is_sparse and tensor.untyped_storage() not in from_device:
            return tensor
        return tensor.to(device_for_doubles(device) if tensor.dtype == torch.float64 else device)

    return state if device.type == "cpu" else replace_parts(state, is_tensor, move)
