"""Lightning Trainers from the `trainer` block of the config."""

import copy
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from cl_bench.errors import ConfigError

_BUDGET = "set the budget with train.epochs or train.steps"
_NOT_PASSED_ON = {
    **dict.fromkeys(["max_epochs", "min_epochs", "max_steps", "min_steps", "max_time", "fast_dev_run"], _BUDGET),
    **dict.fromkeys(["limit_train_batches", "overfit_batches"], "use scenario.samples_per_task or train.steps"),
    "accumulate_grad_batches": "strategies act on every step's gradient; raise train.batch_size",
    "gradient_clip_algorithm": "trainer.gradient_clip_val clips by norm",
    "enable_checkpointing": "every run keeps its own checkpoint",
}
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_ONE_DEVICE = (
    "A run uses one device: several would each keep their own memory and importances. "
    "Set trainer.devices=1, and use the others for a sweep."
)


class Trainers:
    """Makes one Trainer per task: a used one skips further fits, and its callbacks keep their state."""

    def __init__(self, options: Mapping[str, Any], folder: str = ".") -> None:
        self.options = {"devices": 1, "logger": False, "enable_progress_bar": False, **options}
        self.folder = folder
        if refused := sorted(self.options.keys() & _NOT_PASSED_ON):
            raise ConfigError(f"trainer.{refused[0]} is not supported: {_NOT_PASSED_ON[refused[0]]}.")
        has_gpu = torch.cuda.is_available()
        if not has_gpu:
            # Adam asks for a GPU at every step. As Lightning sets things, each time is a search for the driver.
            os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
        if self.options.get("accelerator", "auto") == "auto":
            self.options["accelerator"] = "cuda" if has_gpu else "cpu"
        # Lightning clips only in loops that it steps itself.
        self.clip_norm = self.options.pop("gradient_clip_val", None)
        if self.clip_norm is not None and not (isinstance(self.clip_norm, int | float) and self.clip_norm >= 0):
            raise ConfigError(f"trainer.gradient_clip_val={self.clip_norm!r} is not a norm.")
        self.has_callbacks = bool(self.options.get("callbacks"))
        devices = self.options["devices"]
        if (isinstance(devices, int) and devices > 1) or self.options.get("num_nodes", 1) != 1:
            raise ConfigError(_ONE_DEVICE)
        try:
            trainer = self._build()
        except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(f"trainer: {error}") from error
        if trainer.num_devices > 1:
            raise ConfigError(_ONE_DEVICE)
        if trainer.precision not in _PRECISIONS:
            raise ConfigError(f"trainer.precision={trainer.precision} is not one of {', '.join(_PRECISIONS)}.")
        self.device = trainer.strategy.root_device
        self.precision = trainer.precision_plugin
        self.scaler: torch.amp.GradScaler | None = getattr(self.precision, "scaler", None)
        """One for the run, so that a task does not lose its first steps to finding the scale again."""

    def new(self, epochs: int) -> Trainer:
        # A copy, as building one searches all installed packages for callbacks.
        shared = [*self._unused.loggers, self.options.get("profiler")]
        memo = {id(part): part for part in shared} | {id(self._unused.scaler): self.scaler}
        trainer = copy.deepcopy(self._unused, memo)
        trainer.fit_loop.max_epochs = epochs
        return trainer

    @cached_property
    def _unused(self) -> Trainer:
        return self._build()

    def _build(self) -> Trainer:
        options: dict[str, Any] = {"enable_model_summary": False, "default_root_dir": self.folder, **self.options}
        options["callbacks"] = copy.deepcopy(options.get("callbacks"))
        # Left to detect SLURM, Lightning would take over its signals and load checkpoints of its own.
        options["plugins"] = [LightningEnvironment(), *copy.deepcopy(options.get("plugins") or [])]
        with quiet_lightning():
            return Trainer(max_epochs=1, enable_checkpointing=False, **options)

    def fit(self, module: LightningModule, batches: Iterable[Any], epochs: int) -> None:
        try:
            # Lightning answers SIGTERM with exit status 0. The caller has seen the signal too, and acts on it.
            with quiet_lightning(), suppress(SIGTERMException):
                self.new(epochs).fit(module, batches)
        except MisconfigurationException as error:
            raise ConfigError(f"trainer: {error}") from error
        except RuntimeError as error:
            operation, refused, _ = str(error).partition(" does not have a deterministic implementation")
            if not refused:
                raise
            raise ConfigError(
                f"PyTorch has no deterministic {operation} on this device. "
                "Set trainer.deterministic=warn to allow it, or do without the layer that uses it."
            ) from error


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Without the banner of each Trainer, and the warnings about what is done here on purpose."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ["pytorch_lightning", "lightning_fabric"])}
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for text in ("module.s. in eval mode", "available but not used", "LeafSpec", "`srun` command"):
                warnings.filterwarnings("ignore", message=f".*{text}")
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
