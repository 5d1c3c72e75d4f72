"""One checkpoint on disk: tensors and plain values, which open without running any code."""

import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import torch

from cl_bench.errors import DataError
from cl_bench.files import replacing
from cl_bench.training.format_1 import from_format_1

FORMAT = 2


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save({"format": FORMAT, **state}, file)
        except RuntimeError as error:
            # After a full disk or a signal, torch's writer fails an assertion as it closes, and hides the cause.
            raise (error.__context__ or error) from None


def read_checkpoint(path: Path, device: torch.device) -> dict[str, Any]:
    try:
        # torch.load does not verify the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
        if damaged is not None:
            raise zipfile.BadZipFile(damaged)
        state = deserialise(path, device)
        version = state["format"]
    except (zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError, EOFError, KeyError) as error:
        raise DataError(
            f"{path} is truncated or damaged. Nothing was changed. Restore it from a copy, "
            "or delete it to repeat the work that it held."
        ) from error
    if version not in (1, FORMAT):
        raise DataError(f"{path} has format {version}, and this cl_bench reads up to {FORMAT}. Upgrade cl_bench.")
    return from_format_1(state) if version == 1 else state


def deserialise(file: Path | IO[bytes], device: torch.device) -> Any:
    return torch.load(file, map_location=device, weights_only=True)
