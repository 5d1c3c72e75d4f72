"""The task loop: train on a task, measure, save, and go on."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytorch_lightning.utilities.exceptions import SIGTERMException

from cl_bench.metrics import History, Metric
from cl_bench.metrics.progress import Listener, Progress
from cl_bench.models.sharding import copy_from_first, sharding
from cl_bench.scenarios import TaskSequence
from cl_bench.seeding import derived_seed
from cl_bench.threads import threads
from cl_bench.training.clock import TrainingClock
from cl_bench.training.data_module import ContinualDataModule
from cl_bench.training.evaluation import Evaluator
from cl_bench.training.fit import Fit
from cl_bench.training.learner import Learner
from cl_bench.training.measuring import Measurer
from cl_bench.training.module import ContinualModule
from cl_bench.training.optimizers import OptimizerFactory
from cl_bench.training.overheads import threads_for_steps
from cl_bench.training.ranks import Ranks
from cl_bench.training.saving import Saver
from cl_bench.training.settings import TrainSettings
from cl_bench.training.signals import StopSignals
from cl_bench.training.supervisor import StoppedError, Supervisor
from cl_bench.training.trainers import RunTrainer


class TaskLoop:
    """Takes a learner through a sequence of tasks. Every process of a run has one."""

    sequence: TaskSequence
    learner: Learner
    settings: TrainSettings
    seed: int
    trainer: RunTrainer
    ranks: Ranks
    module: ContinualModule
    data: ContinualDataModule
    measurer: Measurer
    history: History
    clock: TrainingClock
    saver: Saver
    listener: Listener
    signals: StopSignals

    def __init__(
        self,
        sequence: TaskSequence,
        learner: Learner,
        optimizer: OptimizerFactory,
        settings: TrainSettings,
        trainer: RunTrainer,
        metrics: Mapping[str, Metric],
        seed: int,
        folder: Path,
    ) -> None:
        batch_size = settings.eval_batch_size or learner.model.rows_per_pass
        evaluator = Evaluator(learner, sequence.test, batch_size, trainer.precision.forward_context)
        self.sequence = sequence
        self.learner = learner
        self.settings = settings
        self.seed = seed
        self.trainer = trainer
        self.trainer.folder = str(folder)
        self.ranks = trainer.ranks
        self.module = trainer.new_module(learner, optimizer, settings, seed)
        self.data = ContinualDataModule(sequence, batch_size, trainer.accumulate)
        self.measurer = Measurer(sequence, evaluator, metrics, self.ranks, seed)
        self.history = self.measurer.history
        self.clock = TrainingClock(self.history)
        self.saver = Saver(learner, self.clock, trainer, folder, settings.checkpoint_seconds)
        self.listener = Listener()
        self.signals = StopSignals(patient=not self.ranks.is_first)

    def restore(self) -> None:
        """Make `run` go on from the checkpoints in the run's folder."""
        self.saver.restore()

    def run(self, listener: Listener) -> None:
        self.listener = listener
        self.saver.listener = listener
        with self.signals.installed(), self.saver.losing_nothing():
            self._share_learner()
            self.measurer.before_training()
            if self.history.steps:  # The run was resumed.
                self.measurer.summarise()
                self._report(with_record=True)
            for task in range(len(self.history.steps), self.sequence.spec.n_tasks):
                self.measurer.before_task()
                self._train(task)
                self._share_learner()
                self.measurer.after_task(task, continual=bool(self.settings.eval_every))
                due = self.saver.is_due()
                self._report(with_record=due)
                self.saver.after_task(write=due)
                if self._any_signalled():
                    self.signals.raise_if_received()

    def _train(self, task: int) -> None:
        self.clock.start()
        with sharding(self.ranks.shards(derived_seed(self.seed, "task", task))):
            for fit in self.module.learn(self.data, task):
                if not self.saver.resume(fit):
                    self._fit(fit)
        self.history.steps.append(self.learner.steps - sum(self.history.steps))
        self.history.trained_parameters.append(sum(self.learner.trained.values()))
        self.clock.read()

    def _fit(self, fit: Fit) -> None:
        count = threads_for_steps(self.learner.model, fit.order.batch_size)
        with self.signals.deferred(), threads(count), sharding(None), suppress(StoppedError, SIGTERMException):
            self.trainer.fit(self.module, self.data, Supervisor(self, fit))
        signalled = self._any_signalled()
        if fit.finished:
            self.note_steps(fit, ended=True)
            self.listener.on_steps(self.history, self.progress(fit, None))
            # What a strategy does next may depend on the weights as this phase leaves them.
            if signalled or self.learner.strategy.hooks["phases"]:
                self.saver.after_phase(fit)
        if signalled:
            self.signals.raise_if_received()

    def _any_signalled(self) -> bool:
        """Whether any process has had a signal. If so, all now count as having had it."""
        [signal] = self.ranks.highest(self.signals.received or 0)
        if signal:
            self.signals.received = signal
        return bool(signal)

    def _report(self, with_record: bool) -> None:
        if with_record:
            self.listener.on_record(self.history)
        self.listener.on_stage(self.history)

    def _share_learner(self) -> None:
        """GPUs may round differently, which must not grow into another choice of exemplars, say."""
        if self.ranks.size > 1:
            state = self.ranks.state_from_first(self.learner.state_dict(), self.learner.spec.device)
            if state is not None and not self.ranks.is_first:
                self.learner.load_state_dict(state)
            copy_from_first(self.learner.model.buffers())  # Some may not be in its state.

    # What the supervisor calls between two steps

    def note_steps(self, fit: Fit, ended: bool = False) -> None:
        """Move the values of the fit's logged steps into the history."""
        first_step = self.learner.steps - fit.step * ended
        place = {"task": fit.task.index + 1, **({"phase": fit.number + 1} if fit.number else {})}
        self.history.losses += [{"step": first_step + n, **place, **log} for n, log in fit.take_logs().items()]

    def evaluate_within(self, fit: Fit) -> None:
        self.measurer.within_task(fit.task.index, self.learner.steps + fit.step)

    def save_within(self, fit: Fit) -> None:
        self.saver.within_phase(fit)

    def progress(self, fit: Fit, loss: float | None) -> Progress:
        return Progress(
            task=fit.task.index,
            phase=fit.number,
            phase_name=fit.phase.name if self.learner.strategy.hooks["phases"] else None,
            step=fit.step,
            steps=fit.total,
            epoch=max(fit.step - 1, 0) // fit.order.steps_per_epoch,
            epochs=fit.epochs,
            loss=loss,
        )
