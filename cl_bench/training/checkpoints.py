"""A run's checkpoints: the last task boundary and, in the task after it, each finished phase and the latest step."""

from pathlib import Path
from typing import Any

import torch

from cl_bench.training.base_weights import FILE_PATTERN, with_base_weights
from cl_bench.training.checkpoint_file import read_checkpoint, write_checkpoint


class Checkpoints:
    """The files in a run's folder. Saving one removes those that it makes needless."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.boundary = folder / "checkpoint.pt"
        self.within = folder / "checkpoint-within-task.pt"

    def after_phase(self, number: int) -> Path:
        return self.folder / f"checkpoint-phase-{number + 1}.pt"

    def save(self, path: Path, state: dict[str, Any]) -> None:
        write_checkpoint(path, state)
        if path != self.within:
            self.within.unlink(missing_ok=True)
        if path == self.boundary:
            for of_phase in self.folder.glob("checkpoint-phase-*.pt"):
                of_phase.unlink()
            if "base" not in state:
                for base in self.folder.glob(FILE_PATTERN):
                    base.unlink()

    def load(self, path: Path, device: torch.device) -> dict[str, Any] | None:
        if not path.exists():
            return None
        return with_base_weights(read_checkpoint(path, device), path, device)
