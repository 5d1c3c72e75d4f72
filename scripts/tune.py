"""Tunes the strategies' defaults on validation data, and writes them to conf/tuned.yaml.

Each option is searched on its own, with everything else at its default, and the value with the best mean
validation accuracy wins. Finished runs are skipped, so the script can be stopped and started again.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import cast

import torch
import yaml
from tabulate import tabulate

from cl_bench import run
from cl_bench.cli.resolvers import TUNED_FILE
from cl_bench.data import mnist, mnist_5k
from cl_bench.models import RandomConv
from cl_bench.results.record import read_record
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import SLDA, Ridge
from cl_bench.strategies.parts.statistics import features_of

GRIDS: dict[str, list[float]] = {
    "ewc.strength": [1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7],
    "lora.scale": [1.0, 4.0, 16.0],
    "l2.strength": [0.01, 0.1, 1.0, 10.0],
    "si.strength": [1.0, 10.0, 100.0, 1e3, 1e4, 1e5],
    "mas.strength": [1e-3, 0.01, 0.1, 1.0, 10.0],
    "lwf.strength": [0.1, 0.3, 1.0, 3.0, 10.0],
    "der.alpha": [0.03, 0.1, 0.3, 1.0, 3.0],
    "derpp.alpha": [0.03, 0.1, 0.3, 1.0, 3.0],
    "gem.margin": [0.0, 0.5, 1.0],
    "gdumb.passes": [10, 30, 100],
    "packnet.retrain": [0.25, 0.5, 0.75],
    "gpm.threshold": [0.7, 0.8, 0.9, 0.97, 0.99, 0.997],
}
# (scenario, setting): options, and the number of seeds.
PLAN = {
    ("split_mnist", "task"): (list(GRIDS), 2),
    ("split_mnist", "domain"): (list(GRIDS), 1),
    ("split_mnist", "class"): (list(GRIDS), 1),
    ("rotated_mnist", "domain"): (list(GRIDS), 1),
    ("permuted_mnist", "domain"): (["ewc.strength", "lora.scale"], 1),
    ("split_cifar10", "task"): (["ewc.strength", "lora.scale"], 1),
    ("pretrained", "task"): (["lora.scale"], 1),
}
PRETRAINED = [
    *["scenario=split_cifar10", "scenario.tasks=[2,2,2]", "scenario.validation=0.2", "train.epochs=1"],
    *["model=timm", "model.name=resnet18.a1_in1k", "model.size=64"],
]
HEADER = "# Written by scripts/tune.py, from validation data. By scenario and setting.\n"


def search(scenario: str, setting: str, option: str, seeds: int, extra: list[str], output_dir: Path) -> float:
    strategy, key = option.split(".")
    values = GRIDS[option]
    # A folder per set of overrides, so that the runs of another search are never counted.
    folder = output_dir / f"{scenario}-{setting}-{option}-{zlib.crc32(repr(extra).encode()):08x}"
    job = [f"scenario={scenario}", f"scenario.setting={setting}", "scenario.validation=0.1", f"strategy={strategy}"]
    job += PRETRAINED if scenario == "pretrained" else []
    grid = [f"strategy.{option}={','.join(map(str, values))}", f"seed=range(100,{100 + seeds})"]
    views = ["figures=false", "wandb.mode=disabled", "resume=true", f"output_dir='{folder}'"]
    # A value that diverges fails its job, and so cannot win.
    subprocess.run([sys.executable, "-m", "cl_bench", "-m", *job, *grid, *views, *extra], stdout=subprocess.DEVNULL)
    scores = defaultdict(list)
    for record in (read_record(path.parent) for path in folder.glob("*/results.json")):
        if record["status"] == "finished":
            scores[record["config"]["strategy"][strategy][key]].append(record["metrics"]["average_accuracy"])
    means = {value: statistics.mean(scores[value]) for value in values if len(scores[value]) == seeds}
    print(scenario, setting, option, {value: round(100 * mean, 2) for value, mean in means.items()}, flush=True)
    return max(means, key=means.__getitem__)


def search_closed_forms() -> None:
    """Their results do not depend on the tasks, so each has one default: the best over a large and a small set."""
    candidates = [*map(Ridge, [0.3, 1.0, 3.0, 10.0, 30.0, 100.0]), *map(SLDA, [1e-5, 1e-4, 1e-3, 0.01])]
    rows = [[f"{candidate.name} {candidate.options()}"] for candidate in candidates]
    for dataset in (mnist(), mnist_5k()):
        scenario = ClassSplit(dataset, tasks=1, setting="class", validation=0.2)
        with tempfile.TemporaryDirectory() as folder:
            fitted = run(
                scenario,
                Ridge(),
                RandomConv(),
                seed=100,
                output_dir=folder,
                quiet=True,
                figures=False,
                wandb={"mode": "disabled"},
            )
        sums, held_out = cast(Ridge, fitted.strategies["ridge"]).statistics, scenario.build(100).test[0]
        features = torch.cat([part for part, _ in features_of(fitted.model, held_out)])
        for row, candidate in zip(rows, candidates, strict=True):
            right = sums.scores(features, *candidate.solve(sums)).argmax(1) == held_out.y
            row.append(f"{dataset.name} {100 * right.double().mean():.2f}")
    print(tabulate(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=[*sorted({scenario for scenario, _ in PLAN}), "closed_forms"])
    parser.add_argument("overrides", nargs="*", help="for every run, such as another dataset")
    parser.add_argument("--output-dir", type=Path, default=Path("outputs/tuning"))
    arguments = parser.parse_args()
    if arguments.scenario == "closed_forms":
        search_closed_forms()
    for (scenario, setting), (options, seeds) in PLAN.items():
        if scenario == arguments.scenario:
            best = {
                option: search(scenario, setting, option, seeds, arguments.overrides, arguments.output_dir)
                for option in options
            }
            tuned = yaml.safe_load(TUNED_FILE.read_bytes())
            tuned.setdefault(scenario, {})[setting] = best
            TUNED_FILE.write_text(HEADER + yaml.safe_dump(tuned), encoding="utf-8")


if __name__ == "__main__":
    main()
