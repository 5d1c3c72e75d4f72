"""The callback through which the task loop follows a fit: progress, evaluation, checkpoints and signals."""

import time
from typing import TYPE_CHECKING, Any

from pytorch_lightning import Callback

from cl_bench.training.blocks import BLOCK_SECONDS
from cl_bench.training.fit import Fit
from cl_bench.training.randomness import global_state, set_global_state

if TYPE_CHECKING:
    from cl_bench.training.loop import TaskLoop


class StoppedError(Exception):
    """Ends a fit after a signal. A KeyboardInterrupt would make Lightning end the process."""


class Supervisor(Callback):
    """Looks in between two steps, ten times a second and whenever `train.eval_every` is due."""

    def __init__(self, loop: "TaskLoop", fit: Fit) -> None:
        self.loop = loop
        self.fit = fit
        self.random_state = global_state(fit.learner.spec.device)
        self.seen_step = fit.step
        self.looked_at = self.saved_at = time.perf_counter()
        self.stopping = False

    def on_sanity_check_start(self, *_: Any) -> None:
        self.loop.signals.reclaim()

    def on_train_start(self, *_: Any) -> None:
        self.loop.signals.reclaim()
        # Lightning reseeds at each fit if anything ever called `seed_everything`.
        set_global_state(self.random_state, self.fit.learner.spec.device)

    def on_train_batch_end(self, *_: Any) -> None:
        loop = self.loop
        fit = self.fit
        if fit.step == self.seen_step:  # Gradients are still being accumulated.
            return
        self.seen_step = fit.step
        now = time.perf_counter()
        save_due = loop.ranks.is_first and now - self.saved_at >= loop.settings.checkpoint_seconds
        due_here = save_due or now - self.looked_at >= BLOCK_SECONDS
        signal, look_due = loop.ranks.highest(loop.signals.received or 0, due_here)
        unfinished = fit.step < fit.total
        evaluate = unfinished and loop.settings.eval_every and fit.step % loop.settings.eval_every == 0
        if not (signal or look_due or evaluate):
            return
        self.looked_at = now
        loss = fit.check_losses()
        loop.note_steps(fit)
        if evaluate:
            loop.evaluate_within(fit)
        # Callbacks hold state that a checkpoint lacks, so with them a phase starts over.
        if (signal or save_due) and unfinished and not loop.trainer.has_callbacks:
            loop.save_within(fit)
            self.saved_at = time.perf_counter()
        loop.listener.on_steps(loop.history, loop.progress(fit, loss))
        if signal:
            loop.signals.received = signal
            self.stopping = True

    def _stop_if_due(self, *_: Any, **__: Any) -> None:
        """A stop waits for Lightning's next move, by when the loggers have had the last step."""
        if self.stopping:
            raise StoppedError

    on_train_batch_start = on_validation_start = on_train_epoch_end = _stop_if_due
