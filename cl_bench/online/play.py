"""The loop: act, pay, and learn once the feedback has arrived."""

import copy
from collections import deque
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from cl_bench.errors import ConfigError, DivergedError
from cl_bench.online.adaptation import Adaptation
from cl_bench.online.detectors import Detector
from cl_bench.online.learners import Learner
from cl_bench.online.measures import Played
from cl_bench.online.streams import Block, Stream
from cl_bench.options import position_of
from cl_bench.seeding import generator


class Watchers:
    """A detector for each repeat. `raised` lists the rounds that made each fire, which is known `lag` rounds later."""

    def __init__(self, detector: Detector, stream: Stream, seed: int, delay: int) -> None:
        if detector.watches == "inputs" and stream.kind != "classification":
            raise ConfigError("This detector tests the inputs, which only the classification streams have.")
        if detector.watches == "errors" and stream.kind not in ("classification", "bandit"):
            raise ConfigError("This detector needs losses of 0 or 1, as the classification and bandit streams give.")
        self.group = None if detector.group is None else position_of(detector.group, stream.groups)
        if detector.group is not None and self.group is None:
            raise ConfigError(
                f"detector.group={detector.group} is not among this stream's groups: {list(stream.groups)}."
            )
        self.on_inputs = detector.watches == "inputs"
        self.lag = delay if detector.watches in ("loss", "errors") else 0
        self.detectors = [copy.deepcopy(detector) for _ in range(stream.repeats)]
        self.raised: list[list[int]] = [[] for _ in self.detectors]
        for index, own in enumerate(self.detectors):
            own.rng = generator(seed, "detector", index)
            own.start()

    def watch(self, start: int, block: Block, losses: np.ndarray) -> np.ndarray:
        """Which repeats these rounds made fire."""
        fired = np.zeros(len(self.detectors), dtype=bool)
        inputs = block.context if block.inputs is None else block.inputs
        columns = inputs.swapaxes(0, 1) if self.on_inputs else losses.T.tolist()
        for index, (detector, values) in enumerate(zip(self.detectors, columns, strict=True)):
            rounds: Any = range(len(block))
            if self.group is not None:
                rounds = np.flatnonzero(block.group[:, index] == self.group).tolist()
                values = [values[at] for at in rounds]
            for position in detector.alarms(values):
                self.raised[index].append(start + rounds[position])
                fired[index] = True
        return fired


class Game:
    """`note(feedback)`, if given, is called after each action, for the measures that need more than the losses."""

    def __init__(
        self,
        learner: Learner,
        delay: int,
        watchers: Watchers | None,
        adaptation: Adaptation | None,
        note: Callable[[np.ndarray], Any] | None,
    ) -> None:
        self.learner, self.stream, self.delay = learner, learner.stream, delay
        self.watchers, self.adaptation, self.note = watchers, adaptation, note
        self.in_the_post: deque[Any] = deque()
        self.alarms_in_the_post: deque[np.ndarray] = deque()

    def play(self, start: int, block: Block) -> Played:
        with np.errstate(over="ignore", invalid="ignore"):
            played = self._play_block(start, block)
        if not (finite := np.isfinite(played.losses).all(1)).all():
            raise DivergedError(
                f"The loss stopped being finite at round {start + finite.argmin() + 1}. Lower learner.step."
            )
        if self.watchers is not None and self.adaptation is None:
            self.watchers.watch(start, block, played.losses)
        return played

    def _play_block(self, start: int, block: Block) -> Played:
        stream, act, learn, respond = self.stream, self.learner.act, self.learner.learn, self.stream.respond
        note, waiting, at_once = self.note, self.in_the_post, not self.delay and self.adaptation is None
        actions, notes = [], []
        for context, truth in zip(repeat(None) if block.context is None else block.context, block.truth, strict=False):
            # A copy, in case the learner hands out its own state.
            actions.append(action := act(context).copy())
            feedback = respond(truth, action)
            if note is not None:
                notes.append(note(feedback))
            if at_once:
                learn(context, action, feedback)
                continue
            loss = None if self.adaptation is None else stream.loss(action, truth, context)
            waiting.append(((context, action, feedback), loss))
            arrived = waiting.popleft() if len(waiting) > self.delay else None
            if arrived is not None:
                learn(*arrived[0])
            if loss is not None:
                self._adapt(start + len(actions) - 1, block[len(actions) - 1 : len(actions)], loss, arrived)
        if actions[0].shape[:1] != (stream.repeats,):
            raise ConfigError(
                f"An action must have a row for each of the {stream.repeats} repeats, not shape {actions[0].shape}."
            )
        stacked = np.array(actions)
        return Played(block, stacked, stream.loss(stacked, block.truth, block.context), notes)

    def _adapt(self, now: int, this_round: Block, loss: np.ndarray, arrived: Any) -> None:
        assert self.adaptation is not None
        if arrived is not None:
            self.adaptation.observe(*arrived)
        due = np.zeros(self.stream.repeats, dtype=bool)
        if self.watchers is not None:
            self.alarms_in_the_post.append(self.watchers.watch(now, this_round, loss[None]))
            if len(self.alarms_in_the_post) > self.watchers.lag:
                due = self.alarms_in_the_post.popleft()
        self.adaptation.respond(now, due)
