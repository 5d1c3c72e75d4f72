"""What is added up as the rounds go by, in memory that does not grow with them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cl_bench.online import scoring
from cl_bench.online.learners import Learner
from cl_bench.online.streams import Block


@dataclass
class Played:
    """A block after play. `notes` holds, for each round, what a measure asked to have noted."""

    block: Block
    actions: np.ndarray
    losses: np.ndarray
    notes: list[Any] = field(default_factory=list)


class BinnedLoss:
    """The mean loss over the repeats, in bins of rounds that end at `ends`."""

    def __init__(self, ends: np.ndarray) -> None:
        self.ends, self.sums = ends, np.zeros(len(ends))

    def add(self, times: np.ndarray, losses: np.ndarray) -> None:
        np.add.at(self.sums, np.searchsorted(self.ends, times, side="right"), losses.mean(1))

    def means(self) -> np.ndarray:
        return self.sums / np.diff(self.ends, prepend=0)


class Measure:
    """`values` are by repeat; they are read at each point of the curves, and at the end for the metrics."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.stream, self.rounds = learner, learner.stream, 0

    def add(self, played: Played) -> None:
        raise NotImplementedError

    def values(self) -> dict[str, Any]:
        raise NotImplementedError


class Regret(Measure):
    """On expected losses where the stream has them, which makes it pseudo-regret."""

    def __init__(self, learner: Learner, with_bounds: bool) -> None:
        super().__init__(learner)
        self.with_bounds, self.hindsight = with_bounds, self.stream.hindsight()
        self.paid, self.total, self.action_sum = 0.0, 0.0, 0.0
        self.dynamic: Any = None
        self.path: Any = None
        self.last_best: Any = None

    def add(self, played: Played) -> None:
        block, stream = played.block, self.stream
        truth = block.truth if block.expected is None else block.expected
        losses = played.losses if block.expected is None else stream.loss(played.actions, truth, block.context)
        self.paid, self.total = self.paid + played.losses.sum(0), self.total + losses.sum(0)
        if self.hindsight is not None:
            self.hindsight.add(truth, block.context)
        if stream.kind == "convex":
            self.action_sum, self.last_action = self.action_sum + played.actions.sum(0), played.actions[-1]
        if block.best is None:
            return
        if self.dynamic is None:
            self.dynamic, self.last_best = np.zeros(stream.repeats), block.best[:1]
            self.path = np.zeros(stream.repeats) if stream.kind in ("convex", "experts") else None
        self.dynamic = self.dynamic + scoring.regret(losses, stream.loss(block.best, truth, block.context))
        if self.path is not None:
            self.path = self.path + np.linalg.norm(np.diff(block.best, axis=0, prepend=self.last_best), axis=-1).sum(0)
            self.last_best = block.best[-1:]

    def values(self) -> dict[str, Any]:
        stream, bounds = self.stream, self.learner.bounds(self.rounds, self.path) if self.with_bounds else {}
        values = {
            "total_loss": self.paid,
            "static_regret": None if self.hindsight is None else self.total - self.hindsight.total_loss(),
            "regret_bound": bounds.get("static"),
            "dynamic_regret": self.dynamic,
            "dynamic_regret_bound": bounds.get("dynamic"),
            "path_length": self.path,
            "pseudo_regret": self.dynamic if stream.kind in ("bandit", "slate") else None,
        }
        if stream.kind == "convex":
            values["averaged_excess_risk"] = stream.excess_risk(np.divide(self.action_sum, self.rounds))
            values["last_excess_risk"] = stream.excess_risk(self.last_action)
        return values


class Accuracy(Measure):
    """Beside two baselines that wait for labels as long as the learner: the commonest label so far, and the last."""

    def __init__(self, learner: Learner, delay: int) -> None:
        super().__init__(learner)
        self.unheard = np.full((delay + 1, self.stream.repeats), -1)
        self.counts = np.zeros((1, self.stream.repeats, max(2, self.stream.outputs)))
        self.right = {
            name: np.zeros(self.stream.repeats) for name in ("accuracy", "majority_accuracy", "no_change_accuracy")
        }

    def add(self, played: Played) -> None:
        labels = self.stream.label(played.block.truth)
        last_heard, self.unheard = np.split(np.concatenate([self.unheard, labels]), [len(labels)])
        counts = self.counts + (last_heard[..., None] == np.arange(self.counts.shape[-1])).cumsum(0)
        self.counts = counts[-1:]
        self.right["accuracy"] += (1 - played.losses).sum(0)
        self.right["majority_accuracy"] += (counts.argmax(-1) == labels).sum(0)
        self.right["no_change_accuracy"] += (last_heard == labels).sum(0)

    def values(self) -> dict[str, Any]:
        return {name: right / self.rounds for name, right in self.right.items()}


class Exposure(Measure):
    """How unevenly items are shown, and how well the log tells each item's appeal: a mean absolute error.

    The naive estimate is clicks over showings. Inverse propensity divides each click by the chance that the
    item was looked at, and the doubly robust estimate does so only to what the estimate so far missed. Both need a
    learner that tells that chance, and never lets it be 0.
    """

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner)
        names = ("shown", "attention", "clicks", "appeal", "ips", "doubly_robust")
        self.sums = {name: np.zeros((self.stream.repeats, self.stream.width)) for name in names}
        self.correctable = True

    def add(self, played: Played) -> None:
        sums, (feedback, propensities) = self.sums, zip(*played.notes, strict=True)
        attention, clicks = np.zeros((2, *played.block.truth.shape))
        np.put_along_axis(attention, played.actions, self.stream.attention, -1)
        np.put_along_axis(clicks, played.actions, 1 - np.array(feedback), -1)
        self.correctable = self.correctable and propensities[0] is not None and np.min(propensities) > 0
        if self.correctable:
            # From earlier rounds only, which keeps the doubly robust estimate unbiased.
            clicks_before, attention_before = (
                sums[n] + v.cumsum(0) - v for n, v in [("clicks", clicks), ("attention", attention)]
            )
            model = (clicks_before + 0.5) / (attention_before + 1)
            sums["ips"] += (clicks / propensities).sum(0)
            sums["doubly_robust"] += (model + (clicks - attention * model) / propensities).sum(0)
        for name, value in [("shown", attention > 0), ("attention", attention), ("clicks", clicks)]:
            sums[name] += value.sum(0)
        sums["appeal"] += (1 - played.block.expected).sum(0)

    def values(self) -> dict[str, Any]:
        sums = self.sums
        estimates = {name: sums[name] / self.rounds for name in ("ips", "doubly_robust") if self.correctable}
        estimates = {"naive": sums["clicks"] / sums["shown"].clip(min=1), **estimates}
        errors = {
            f"{name}_error": np.abs(found - sums["appeal"] / self.rounds).mean(1) for name, found in estimates.items()
        }
        return {"exposure_gini": scoring.gini(sums["attention"]), **errors}


class Forecasts(Measure):
    """How far a learner's estimates of its error rate are from its errors while each stands, in the mean over repeats.

    The learner makes a new forecast by setting `forecasts` to a new dict.
    """

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner)
        self.settled: dict[str, float] = {}
        self.standing: dict[str, np.ndarray] = {}
        self.stood, self.errors, self.counted = 0, 0.0, 0

    def add(self, played: Played) -> None:
        for forecasts, errors in zip(played.notes, played.losses.mean(1).tolist(), strict=True):
            if not forecasts:
                continue
            if forecasts is not self.standing:
                self.settled, self.standing, self.stood, self.errors = self._sums(), forecasts, 0, 0.0
            self.stood, self.errors, self.counted = self.stood + 1, self.errors + errors, self.counted + 1

    def _sums(self) -> dict[str, float]:
        sums = dict(self.settled)
        for name, by_repeat in self.standing.items():
            total = self.stood * float(np.mean(by_repeat))
            if name.endswith("estimate"):
                name, total = f"{name}_error", abs(total - self.errors)
            sums[name] = sums.get(name, 0) + total
        return sums

    def values(self) -> dict[str, Any]:
        return {name: total / self.counted for name, total in self._sums().items()}
