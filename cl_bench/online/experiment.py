"""One online run: from a stream and a learner to the sections of a record."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from cl_bench.errors import ConfigError
from cl_bench.metrics.matrix import defined_mean
from cl_bench.online import learners, measures, scoring
from cl_bench.online.adaptation import Adaptation
from cl_bench.online.checks import check_block, check_stream
from cl_bench.online.detectors import Detector
from cl_bench.online.learners import Learner
from cl_bench.online.play import Game, Watchers
from cl_bench.online.streams import Stream
from cl_bench.options import Section
from cl_bench.seeding import generator

DEFAULT_ROUNDS, DEFAULT_REPEATS = 2000, 20
_FLOATS_PER_BLOCK = 2**17
_MOST_PENDING_FLOATS = 10**8
_LOSS_BINS = 200
_MOST_ALARMS_KEPT = 2000
_CURVES = ("static_regret", "dynamic_regret", "pseudo_regret", "regret_bound", "dynamic_regret_bound", "accuracy")


class OnlineSettings(Section):
    """By default a table is read once, whole, and any other stream has 2,000 rounds and 20 repeats."""

    rounds: PositiveInt | None = None
    repeats: Annotated[int, Field(gt=0, le=100_000)] | None = None
    delay: NonNegativeInt = 0


def fitting_learners(stream: Stream) -> list[str]:
    definitions = (getattr(learners, name) for name in learners.__all__)
    return sorted(definition.default_name() for definition in definitions if stream.kind in definition.plays)


class Experiment:
    """Rounds whose feedback would arrive after the end do not count, and so are not played."""

    def __init__(
        self,
        stream: Stream,
        learner: Learner,
        detector: Detector | None,
        adaptation: Adaptation | None,
        settings: OnlineSettings,
        seed: int,
    ) -> None:
        check_stream(stream)
        if stream.kind not in learner.plays:
            raise ConfigError(
                f"{learner.default_name()} does not fit {stream.default_name()}. "
                f"These learners do: {', '.join(fitting_learners(stream))}."
            )
        rounds, delay = settings.rounds or stream.length or DEFAULT_ROUNDS, settings.delay
        repeats = settings.repeats or (1 if stream.length else DEFAULT_REPEATS)
        if rounds > (stream.length or rounds):
            raise ConfigError(f"rounds={rounds}, but the table has {stream.length:,} rows.")
        if delay >= rounds:
            raise ConfigError(f"With delay={delay}, no label arrives within rounds={rounds}.")
        if (delay + 1) * repeats * stream.width > _MOST_PENDING_FLOATS:
            raise ConfigError(f"delay x repeats x the stream's width passes the limit of {_MOST_PENDING_FLOATS:,}.")
        self.stream, self.rounds, self.adaptation = stream, rounds - delay, adaptation
        stream.setup(self.rounds, repeats, generator(seed, "stream"))
        learner.stream, learner.rng = stream, generator(seed, "learner")
        learner.start()
        if adaptation is not None:
            adaptation.start(learner)
        self.watchers = None if detector is None else Watchers(detector, stream, seed, delay)

        # The guarantees are for prompt feedback, and a learner that is left alone.
        self.regret = measures.Regret(learner, with_bounds=not delay and not (adaptation and detector))
        self.measures: list[measures.Measure] = [self.regret]
        note: Callable[[np.ndarray], Any] | None = None
        if stream.kind == "classification":
            self.measures.append(measures.Accuracy(learner, delay))
        if stream.kind == "slate":
            self.measures.append(measures.Exposure(learner))
            note = lambda feedback: (feedback, getattr(learner, "propensity", None))  # noqa: E731
        elif hasattr(learner, "forecasts"):
            self.measures.append(measures.Forecasts(learner))
            note = lambda _: learner.forecasts  # noqa: E731
        self.game = Game(learner, delay, self.watchers, adaptation, note)

    def run(self, on_block: Callable[[int, dict[str, Any] | None], None]) -> dict[str, Any]:
        """`on_block` hears how many rounds are done, and any new point of the curves."""
        stream, rounds = self.stream, self.rounds
        stops = np.unique(np.r_[np.geomspace(1, rounds, 40), np.linspace(0, rounds, 41)].round().astype(int))
        size = max(1, _FLOATS_PER_BLOCK // (stream.repeats * stream.width))
        bin_width = max(min(10, rounds), -(-rounds // _LOSS_BINS))
        changes = None if stream.changes is None else stream.change_points.tolist()
        drawn = measures.BinnedLoss(np.r_[bin_width:rounds:bin_width, rounds])
        since_changes = measures.BinnedLoss(scoring.recovery_bins(changes or [], rounds))
        points, series, weights = [], [], []
        for first, stop in pairwise(stops.tolist()):
            for start in range(first, stop, size):
                times = np.arange(start, min(start + size, stop))
                check_block(stream, block := stream.draw(times), len(times))
                played = self.game.play(start, block)
                drawn.add(times, played.losses)
                since_changes.add(times, played.losses)
                for measure in self.measures:
                    measure.rounds = start + len(times)
                    measure.add(played)
                on_block(start + len(times), None)
            values = self._values()
            series.append(values.get("static_regret", values.get("dynamic_regret")))
            points.append({"step": stop, **_summary({name: values[name] for name in _CURVES if name in values})})
            if stream.kind == "experts":
                weights.append(played.actions[-1].mean(0))
            on_block(stop, points[-1])

        growth = None if series[0] is None else scoring.growth_exponent(stops[1:], np.array(series))
        metrics = {name: np.mean(value) for name, value in values.items()}
        if series[0] is not None:
            metrics["regret_exponent"] = growth and growth["exponent"]
        recoveries = scoring.recovery_times(since_changes.ends, since_changes.means(), changes or [])
        if recoveries:
            metrics["recovery_time"] = defined_mean(recoveries)
        return {
            "rounds_counted": rounds,
            "repeats": stream.repeats,
            "metrics": metrics | self._alarm_metrics(changes, metrics["total_loss"]),
            "regret_measured": series[0] is not None,
            "growth": growth,
            "changes": changes,
            "recovery_times": recoveries,
            "alarms": self.watchers and self._first_alarms(self.watchers),
            "averaged_iterate": np.divide(self.regret.action_sum, rounds)[0] if stream.kind == "convex" else None,
            "expert_weights": weights,
            "curves": {
                "round": points,
                "loss": [{"step": end, "loss": loss} for end, loss in zip(drawn.ends, drawn.means(), strict=True)],
            },
        }

    def _values(self) -> dict[str, Any]:
        found = {name: value for measure in self.measures for name, value in measure.values().items()}
        return {name: value for name, value in found.items() if value is not None and np.isfinite(value).all()}

    def _first_alarms(self, watchers: Watchers) -> list[list[int]]:
        """For the figure: when those of the first repeats were heard."""
        return [
            [at + watchers.lag for at in raised[:_MOST_ALARMS_KEPT]] for raised in watchers.raised[:DEFAULT_REPEATS]
        ]

    def _alarm_metrics(self, changes: list[int] | None, total_loss: float) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        if self.watchers is not None:
            alarms = self.watchers.raised
            metrics = {"alarms": np.mean(list(map(len, alarms))), "alarmed_rate": np.mean(list(map(bool, alarms)))}
            if changes is not None:
                baseline = scoring.detection_scores(scoring.periodic_alarms(alarms, self.rounds), changes, self.rounds)
                metrics |= scoring.detection_scores(alarms, changes, self.rounds, self.watchers.lag)
                metrics |= {f"periodic_{name}": value for name, value in baseline.items()}
        if self.adaptation is None:
            return metrics | {"total_cost": total_loss}
        retrainings = self.adaptation.retrainings.mean()
        return metrics | {"retrainings": retrainings, "total_cost": total_loss + self.adaptation.cost * retrainings}


def _summary(values: dict[str, Any]) -> dict[str, float]:
    """The mean over repeats, and for what varies among them, its standard deviation."""
    deviations = {
        f"{name}_std": np.std(value, ddof=1)
        for name, value in values.items()
        if np.size(value) > 1 and "bound" not in name
    }
    return {name: float(np.mean(value)) for name, value in (values | deviations).items()}
