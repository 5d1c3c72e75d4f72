"""Measures each drift detector at its defaults: false alarms on stationary streams, and detection of real changes."""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from cl_bench import run_online
from cl_bench.errors import ConfigError
from cl_bench.online import detectors, learners, streams

Pair = Callable[[int], tuple[streams.Stream, learners.Learner]]
STREAMS: dict[str, Pair] = {
    "concept_drift": lambda changes: (streams.ConceptDrift(changes=changes), learners.Logistic()),
    "covariate_shift": lambda changes: (streams.CovariateShift(changes=changes), learners.Logistic()),
    "quadratic": lambda changes: (streams.Quadratic("jumping", changes=changes), learners.OGD()),
    "guessing_game": lambda _: (streams.GuessingGame(), learners.FTL()),
    "experts": lambda changes: (streams.Experts(changes=changes), learners.Hedge()),
    "bandit": lambda changes: (streams.Bandit(changes=changes, drift=0), learners.Thompson()),
}
DETECTORS: list[type[detectors.Detector]] = [
    detectors.EMA,
    detectors.MovingWindow,
    detectors.CUSUM,
    detectors.PageHinkley,
    detectors.ADWIN,
    detectors.DDM,
]
DETECTORS += [detectors.KolmogorovSmirnov, detectors.MMD, detectors.ClassifierTest]


def measure(detector: detectors.Detector, stream: str, changes: int, **settings: Any) -> dict[str, Any]:
    """Empty if the detector cannot watch that stream."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"output_dir": folder, "quiet": True, "figures": False, "wandb": {"mode": "disabled"}, **settings}
        try:
            return run_online(*STREAMS[stream](changes), detector, **options).metrics
        except ConfigError:
            return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    quiet, changing = [], []
    for kind in DETECTORS:
        name, settings = kind.default_name(), {"repeats": arguments.repeats, "seed": arguments.seed}
        rates = {stream: measure(kind(), stream, 0, rounds=1000, **settings).get("alarmed_rate") for stream in STREAMS}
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
