"""A run's Lightning Trainer, from the `trainer` block of the config."""

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import repeat
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint

from cl_bench.errors import ConfigError
from cl_bench.training.blocks import BlockModule
from cl_bench.training.data_module import ContinualDataModule
from cl_bench.training.devices import choose_accelerator
from cl_bench.training.learner import Learner
from cl_bench.training.module import ContinualModule
from cl_bench.training.optimizers import OptimizerFactory
from cl_bench.training.ranks import LaunchedDDP, Ranks
from cl_bench.training.settings import TrainSettings
from cl_bench.training.trainer_options import check_options, checked_precision
from cl_bench.training.trainer_state import set_epochs

# With no others than these, nothing needs to see each step.
_FOR_BLOCKS = {"accelerator", "devices", "num_nodes", "strategy", "precision", "gradient_clip_val"}
_FOR_BLOCKS |= {"accumulate_grad_batches", "benchmark", "default_root_dir", "deterministic", "log_every_n_steps"}
_BANNERS = ("`Trainer.fit` stopped", "LOCAL_RANK", "Seed set to", "💡", "Your model can run with static graph")
_ON_PURPOSE = (
    "module.s. in eval mode",
    "available but not used",
    "LeafSpec",
    "but have no `val_dataloader`",
    "`srun` command",
    "`lr_scheduler.step",
    "overriding `LightningModule.optimizer_",
    "Checkpoint directory .* exists and is not empty",
    "is smaller than the logging interval",
    "Grad strides do not match bucket view",
)


class RunTrainer:
    """One Trainer for the whole run, which fits each phase with new copies of the callbacks."""

    options: dict[str, Any]
    ranks: Ranks
    devices_per_node: int
    n_nodes: int
    accumulate: int
    folder: str
    used_callbacks: list[list[Callback]]
    """The copies of each fit so far."""

    def __init__(self, options: Mapping[str, Any], train: TrainSettings, ranks: Ranks | None = None) -> None:
        check_options(options, train)
        self.options = {"devices": 1, "logger": False, "enable_progress_bar": False, **options}
        self.options["accelerator"] = choose_accelerator(
            self.options.get("accelerator", "auto"), self.options["devices"]
        )
        self.validates = bool(train.validation)
        self.ranks = ranks or Ranks()
        self.folder = "."
        self.used_callbacks = []
        try:
            trial = self._build()
        except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(f"trainer: {error}") from error
        self.precision = checked_precision(trial)
        self.device = trial.strategy.root_device
        self.devices_per_node = trial.num_devices
        self.n_nodes = self.options.get("num_nodes", 1)
        self.accumulate = trial.accumulate_grad_batches
        self.has_callbacks = bool(trial.callbacks)
        self.is_watched = bool(trial.callbacks or trial.loggers or self.options.get("profiler"))
        others = {key for key, value in self.options.items() if value} - _FOR_BLOCKS
        plain = (trial.precision, self.accumulate, self.n_devices) == ("32-true", 1, 1)
        self.takes_blocks = plain and not others and not self.is_watched

    @property
    def n_devices(self) -> int:
        return self.devices_per_node * self.n_nodes

    @cached_property
    def trainer(self) -> Trainer:
        """Made on first use, when the run has its folder."""
        # Lightning clips only in steps that it takes itself.
        trainer = self._build(**{"gradient_clip_val": None} if self.takes_blocks else {})
        self._fresh_callbacks = trainer.callbacks
        if trainer.fast_dev_run:
            # Its limits are on the Trainer's whole life. The run has cut each phase's data and budget instead.
            trainer.fit_loop.epoch_loop.max_steps = -1
            trainer.limit_train_batches = 1.0
        if not self.validates or not self.is_watched:
            trainer.limit_val_batches = 0
        return trainer

    def _build(self, **changes: Any) -> Any:
        """A Trainer, which sets many of its attributes where a type checker does not look."""
        options = {"enable_model_summary": False, "default_root_dir": self.folder, **self.options, **changes}
        options["callbacks"] = _as_list(copy.deepcopy(options.get("callbacks")))
        options.setdefault("enable_checkpointing", any(isinstance(one, Checkpoint) for one in options["callbacks"]))
        # Left to detect SLURM, Lightning would take over its signals and load checkpoints of its own.
        options["plugins"] = [self.ranks.environment(), *_as_list(copy.deepcopy(options.get("plugins")))]
        options["strategy"] = LaunchedDDP() if self.ranks.size > 1 else "auto"
        with _without_banners(logging.WARNING):
            return Trainer(max_epochs=1, reload_dataloaders_every_n_epochs=1, use_distributed_sampler=False, **options)

    def new_module(
        self, learner: Learner, optimizer: OptimizerFactory, train: TrainSettings, seed: int
    ) -> ContinualModule:
        if self.takes_blocks:
            return BlockModule(learner, optimizer, train, seed, clip_norm=self.options.get("gradient_clip_val"))
        module = ContinualModule(learner, optimizer, train, seed)
        module.is_watched = self.is_watched
        return module

    def fit(self, module: ContinualModule, data: ContinualDataModule, supervisor: Callback) -> None:
        """Train the module's current phase, from the step that it has come to."""
        fit = module.fit
        trainer = self.trainer
        trainer.callbacks = [supervisor, *self._new_callbacks()]  # type: ignore[attr-defined]
        with _without_banners(), _explained():
            if isinstance(module, BlockModule):
                set_epochs(trainer, 0, 1)
                with closing(fit.order.remaining(fit.step, fit.total)) as batches:
                    trainer.fit(module, repeat(batches))
            else:
                set_epochs(trainer, fit.epoch, fit.epochs)
                trainer.fit(module, datamodule=data)

    def _new_callbacks(self) -> list[Callback]:
        callbacks = copy.deepcopy(self._fresh_callbacks)
        for new, old in zip(callbacks, self.used_callbacks[-1] if self.used_callbacks else (), strict=False):
            if isinstance(new, ModelCheckpoint) and isinstance(old, ModelCheckpoint):
                new.last_model_path = old.last_model_path  # Or last.ckpt would stay that of the first task.
        self.used_callbacks.append(callbacks)
        return callbacks


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] * (value is not None)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MisconfigurationException as error:
        raise ConfigError(f"trainer: {error}") from error
    except RuntimeError as error:
        if str(error).startswith("Early stopping conditioned on metric"):
            raise ConfigError(f"trainer: {error}") from error
        operation, refused, _ = str(error).partition(" does not have a deterministic implementation")
        if not refused:
            raise
        raise ConfigError(
            f"PyTorch has no deterministic {operation} on this device. "
            "Set trainer.deterministic=warn to allow it, or do without the layer that uses it."
        ) from error


@contextmanager
def _without_banners(level: int = logging.NOTSET) -> Iterator[None]:
    """Hide what Lightning would say at every fit, and its warnings about what is done here on purpose."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno >= level and not any(text in record.getMessage() for text in _BANNERS)

    names = [name for name in logging.root.manager.loggerDict if "lightning" in name.partition(".")[0]]
    loggers = [logging.getLogger(name) for name in names]
    for logger in loggers:
        logger.addFilter(is_news)
    try:
        with warnings.catch_warnings():
            for text in _ON_PURPOSE:
                warnings.filterwarnings("ignore", message=f".*{text}")
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_news)
