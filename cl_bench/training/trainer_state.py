"""What a Trainer must be like to fit a phase, and where its counters stand when it does."""

from pytorch_lightning import Trainer
from pytorch_lightning.trainer.states import TrainerFn

from cl_bench.errors import ConfigError
from cl_bench.training.data_module import ContinualDataModule
from cl_bench.training.learner import Learner


def check_trainer(trainer: Trainer, learner: Learner) -> None:
    """Refuse a Trainer that would train on another device, or for another budget, than the phase was planned for."""
    device = trainer.strategy.root_device
    planned = learner.spec.device
    if (device.type, device.index or 0) != (planned.type, planned.index or 0):
        raise ConfigError(f"The Trainer runs on {device}, and the data is on {planned}. Build it with device={device}.")
    if trainer.state.fn != TrainerFn.FITTING:
        return
    if not trainer.lightning_module.automatic_optimization:  # Blocks come without the data module.
        return
    data = trainer.datamodule  # type: ignore[attr-defined]
    if not isinstance(data, ContinualDataModule) or data.fit is None:
        raise ConfigError("Call Trainer.fit(module, data) within `for fit in module.learn(data, task)`.")
    if trainer.accumulate_grad_batches != data.accumulate:
        raise ConfigError(f"Build the data with accumulate_grad_batches={trainer.accumulate_grad_batches} too.")
    as_planned = (trainer.current_epoch, trainer.max_epochs, trainer.max_steps) == (data.fit.epoch, data.fit.epochs, -1)
    if not as_planned and not trainer.fast_dev_run:  # type: ignore[attr-defined]
        raise ConfigError(
            "The budget is train.epochs or train.steps. Give each phase a new Trainer(max_epochs=fit.epochs)."
        )


def set_global_step(trainer: Trainer, step: int) -> None:
    """Let `global_step` and the loggers' step run on from earlier phases. Lightning's own way is a whole checkpoint."""
    if trainer.max_steps != -1:  # Under fast_dev_run, it would be reached at once.
        return
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    loop.on_load_checkpoint({"_batches_that_stepped": step})


def set_epochs(trainer: Trainer, first: int, total: int) -> None:
    """Make a used Trainer ready for another fit, whose epochs count from `first`."""
    trainer.should_stop = False
    trainer.fit_loop.max_epochs = total
    trainer.fit_loop.epoch_progress.reset()
    trainer.fit_loop.epoch_progress.increment_by(first)
