"""A run's two checkpoints: the last task boundary, and the latest point within the task after it."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from cl_bench.errors import DataError
from cl_bench.files import replacing

FORMAT = 1


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.boundary = folder / "checkpoint.pt"
        self.within = folder / "checkpoint-within-task.pt"

    def save(self, path: Path, state: dict[str, Any]) -> None:
        with replacing(path) as file:
            try:
                torch.save({"format": FORMAT, **state}, file)
            except RuntimeError as error:
                # After a full disk or a signal, torch's writer fails an assertion as it closes, and hides the cause.
                raise (error.__context__ or error) from None
        if path == self.boundary:
            self.within.unlink(missing_ok=True)

    def load(self, path: Path, device: torch.device) -> dict[str, Any] | None:
        if not path.exists():
            return None
        try:
            # torch.load does not verify the archive's checksums.
            with zipfile.ZipFile(path) as archive:
                if (damaged := archive.testzip()) is not None:
                    raise zipfile.BadZipFile(damaged)
            state = torch.load(path, map_location=device, weights_only=True)
            version = state["format"]
        except (zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError, EOFError, KeyError) as error:
            raise DataError(
                f"{path} is truncated or damaged. Nothing was changed. Restore it from a copy, "
                "or delete it to repeat the work that it held."
            ) from error
        if version != FORMAT:
            raise DataError(f"{path} has format {version}, and this cl_bench reads format {FORMAT}. Upgrade cl_bench.")
        return state
