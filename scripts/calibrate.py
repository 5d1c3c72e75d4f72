"""Measures each drift detector at its defaults: false alarms on stationary streams, and detection of real changes."""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from tabulate import tabulate

from cl_bench import run_online
from cl_bench.errors import ConfigError
from cl_bench.online import detectors, learners, scoring, streams
from cl_bench.seeding import generator

Pair = Callable[[int], tuple[streams.Stream, learners.Learner]]
STREAMS: dict[str, Pair] = {
    "concept_drift": lambda changes: (streams.ConceptDrift(changes=changes), learners.Logistic()),
    "covariate_shift": lambda changes: (streams.CovariateShift(changes=changes), learners.Logistic()),
    "quadratic": lambda changes: (streams.Quadratic("jumping", changes=changes), learners.OGD()),
    "guessing_game": lambda _: (streams.GuessingGame(), learners.FTL()),
    "experts": lambda changes: (streams.Experts(changes=changes), learners.Hedge()),
    "bandit": lambda changes: (streams.Bandit(changes=changes, drift=0), learners.Thompson()),
}
ROUNDS = 1000
_TIMES = np.arange(ROUNDS)
# The chance of an error in each round.
STEADY_RATES: dict[str, Any] = {
    **{f"{100 * rate:g}%": rate for rate in (0.001, 0.01, 0.05, 0.2, 0.45, 0.99)},
    "improving": 0.01 + 0.4 / (1 + _TIMES / 10),
}
RISING_RATES = {
    f"{100 * before:g}% to {100 * after:g}%": np.where(_TIMES < ROUNDS // 2, before, after)
    for before, after in [(0.001, 0.1), (0.01, 0.1), (0.01, 0.2), (0.01, 0.5), (0.2, 0.5)]
}
REAL_LOSSES: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "normal": lambda rng: rng.normal(100, 10, ROUNDS),
    "exponential": lambda rng: rng.exponential(size=ROUNDS),
    "log-normal": lambda rng: rng.lognormal(0, 1.5, ROUNDS),
    "Pareto": lambda rng: rng.pareto(1.5, ROUNDS),
    "mostly 0": lambda rng: (rng.random(ROUNDS) < 0.03) * rng.exponential(size=ROUNDS),
}
ON_THE_LOSS: list[type[detectors.Detector]] = [
    detectors.EMA,
    detectors.MovingWindow,
    detectors.CUSUM,
    detectors.PageHinkley,
    detectors.ADWIN,
    detectors.DDM,
]
DETECTORS: list[type[detectors.Detector]] = [
    *ON_THE_LOSS,
    detectors.KolmogorovSmirnov,
    detectors.MMD,
    detectors.ClassifierTest,
]


def measure(detector: detectors.Detector, stream: str, changes: int, **settings: Any) -> dict[str, Any]:
    """Empty if the detector cannot watch that stream."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"output_dir": folder, "quiet": True, "figures": False, "wandb": {"mode": "disabled"}, **settings}
        try:
            return run_online(*STREAMS[stream](changes), detector, **options).metrics
        except ConfigError:
            return {}


def draw_losses(name: str, repeats: int, seed: int) -> np.ndarray:
    """A row of losses for each repeat."""
    rng = generator(seed, name)
    if name in REAL_LOSSES:
        return np.array([REAL_LOSSES[name](rng) for _ in range(repeats)])
    return (rng.random((repeats, ROUNDS)) < (STEADY_RATES | RISING_RATES)[name]).astype(float)


def raised(detector: detectors.Detector, losses: np.ndarray) -> list[list[int]]:
    """The rounds of each repeat's alarms."""
    alarms = []
    for row in losses.tolist():
        detector.start()
        alarms.append(detector.alarms(row))
    return alarms


def alarmed_percent(detector: detectors.Detector, name: str, repeats: int, seed: int) -> float | None:
    """None if the detector cannot watch such losses."""
    if detector.watches == "errors" and name in REAL_LOSSES:
        return None
    return 100 * sum(map(bool, raised(detector, draw_losses(name, repeats, seed)))) / repeats


def detection(detector: detectors.Detector, name: str, repeats: int, seed: int) -> dict[str, Any]:
    return scoring.detection_scores(raised(detector, draw_losses(name, repeats, seed)), [ROUNDS // 2], ROUNDS)


def print_by_loss(repeats: int, seed: int) -> None:
    quiet, rising = [], []
    for kind in ON_THE_LOSS:
        row = {"detector": kind.default_name()}
        quiet.append(row | {name: alarmed_percent(kind(), name, repeats, seed) for name in STEADY_RATES | REAL_LOSSES})
        found = {name: detection(kind(), name, 100, seed) for name in RISING_RATES}
        cell = "{detection_delay:.0f} ({miss_rate:.0%})"
        rising.append(row | {name: cell.format(**scores) for name, scores in found.items()})
    print("Stationary losses of 1,000 rounds that raised an alarm, in %, by error rate or distribution\n")
    print(tabulate(quiet, "keys", "github", floatfmt=".1f"), end="\n\n")
    print(f"A rise in the error rate at round 500 of 1,000: delay (misses)\n\n{tabulate(rising, 'keys', 'github')}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_by_loss(arguments.repeats, arguments.seed)
    quiet, changing = [], []
    for kind in DETECTORS:
        name, settings = kind.default_name(), {"repeats": arguments.repeats, "seed": arguments.seed}
        rates = {
            stream: measure(kind(), stream, 0, rounds=ROUNDS, **settings).get("alarmed_rate") for stream in STREAMS
        }
        quiet.append({"detector": name, **{stream: rate and 100 * rate for stream, rate in rates.items()}})
        stream = "covariate_shift" if kind.watches == "inputs" else "concept_drift"
        found = measure(kind(), stream, 3, rounds=2100, repeats=100, seed=arguments.seed)
        scores = [
            prefix + score for prefix in ("", "periodic_") for score in ("detection_delay", "miss_rate", "false_alarms")
        ]
        changing.append({"detector": name, "stream": stream, **{score: found[score] for score in scores}})
    print("Stationary streams of 1,000 rounds that raised an alarm, in %\n")
    print(tabulate(quiet, "keys", "github", floatfmt=".1f"), end="\n\n")
    print(f"Three changes in 2,100 rounds\n\n{tabulate(changing, 'keys', 'github', floatfmt='.2f')}")


if __name__ == "__main__":
    main()
