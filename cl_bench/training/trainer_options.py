"""Which of the Trainer's options a run refuses, and why."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import GradientAccumulationScheduler, OnExceptionCheckpoint
from pytorch_lightning.plugins import Precision

from cl_bench.errors import ConfigError
from cl_bench.training.settings import TrainSettings

_BUDGET = "set the budget with train.epochs or train.steps"
_NOT_PASSED_ON = {
    **dict.fromkeys(["max_epochs", "min_epochs", "max_steps", "min_steps", "max_time"], _BUDGET),
    **dict.fromkeys(["limit_train_batches", "overfit_batches"], "use scenario.samples_per_task or train.steps"),
    "limit_test_batches": "use scenario.test_samples_per_task",
    "reload_dataloaders_every_n_epochs": "every epoch is drawn anew in any case",
    "use_distributed_sampler": "the devices share out each batch",
}
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true")
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


def check_options(options: Mapping[str, Any], train: TrainSettings) -> None:
    """The checks that come before Lightning's own."""
    for key in sorted(options.keys() & _NOT_PASSED_ON):
        raise ConfigError(f"trainer.{key} is not supported: {_NOT_PASSED_ON[key]}.")
    if options.get("strategy", "auto") not in _STRATEGIES:
        raise ConfigError(f"trainer.strategy={options['strategy']} is not supported: several devices use ddp.")
    if options.get("sync_batchnorm"):
        raise ConfigError("trainer.sync_batchnorm is not supported: it replaces layers that strategies may freeze.")
    for key in ("accumulate_grad_batches", "num_nodes"):
        if not (isinstance(options.get(key, 1), int) and options.get(key, 1) > 0):
            raise ConfigError(f"trainer.{key}={options[key]!r} is not a whole number above 0.")
    if not isinstance(options.get("fast_dev_run", 0), int):
        raise ConfigError(f"trainer.fast_dev_run={options['fast_dev_run']!r} is not true or a number of batches.")
    clip = options.get("gradient_clip_val")
    if clip is not None and not (isinstance(clip, int | float) and clip >= 0):
        raise ConfigError(f"trainer.gradient_clip_val={clip!r} is not a number of 0 or more.")
    callbacks = options.get("callbacks") or []
    for callback in callbacks if isinstance(callbacks, list | tuple) else [callbacks]:
        _check_callback(callback, train)


def _check_callback(callback: object, train: TrainSettings) -> None:
    if isinstance(callback, GradientAccumulationScheduler):
        raise ConfigError("A step has a fixed number of batches. Set trainer.accumulate_grad_batches instead.")
    if isinstance(callback, OnExceptionCheckpoint):
        raise ConfigError("OnExceptionCheckpoint is not supported: a run keeps its own checkpoint, for resume=true.")
    monitored = getattr(callback, "monitor", None)
    if isinstance(monitored, str) and monitored.startswith("val_") and not train.validation:
        raise ConfigError(
            f"{type(callback).__name__} watches {monitored}, and no rows are held out for it. Set train.validation=0.1."
        )


def checked_precision(trainer: Trainer) -> Precision:
    if trainer.precision not in _PRECISIONS:
        raise ConfigError(f"trainer.precision={trainer.precision} is not one of {', '.join(_PRECISIONS)}.")
    return trainer.precision_plugin
