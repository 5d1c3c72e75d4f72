"""Tunes the defaults on validation data, and writes the strategies' to cl_bench/training/tuned.yaml.

Each option is searched on its own, with everything else at its default. A value is eligible if the method learns
every task with it, and the next larger one does not diverge. Of those whose validation accuracy is all but the best,
the one that restrains learning least wins. Finished runs are skipped, so the script can be stopped and resumed.
"""

import argparse
import math
import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import torch
import yaml
from tabulate import tabulate

from cl_bench import run
from cl_bench.data import mnist, mnist_5k
from cl_bench.data.location import data_folder
from cl_bench.dotted import value_at
from cl_bench.models import RandomConv
from cl_bench.results.record import Record
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import SLDA, Ridge
from cl_bench.strategies.parts.statistics import features_of
from cl_bench.training.defaults import TUNED_FILE, Situation, read_tuned
from sweeping import CIFAR_SAMPLE, OPTIMIZERS, least_learned, score, sweep

GRIDS: dict[str, list[float]] = {
    "ewc.strength": [1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7],
    "lora.scale": [1.0, 2.0, 4.0, 8.0, 16.0],
    "l2.strength": [0.01, 0.1, 1.0, 10.0],
    "si.strength": [1.0, 10.0, 100.0, 1e3, 1e4, 1e5],
    "mas.strength": [1e-3, 0.01, 0.1, 1.0, 10.0],
    "lwf.strength": [0.1, 0.3, 1.0, 3.0, 10.0],
    "der.alpha": [0.03, 0.1, 0.3, 1.0, 3.0],
    "derpp.alpha": [0.03, 0.1, 0.3, 1.0, 3.0],
    "gem.margin": [0.0, 0.5, 1.0],
    "gdumb.passes": [10, 30, 100],
    "packnet.retrain": [0.25, 0.5, 0.75],
    "gpm.threshold": [0.5, 0.7, 0.8, 0.9, 0.97, 0.99, 0.997],
}
# Those whose best value depends on the size of a gradient, and so on the optimiser.
SCALED = ["ewc.strength", "lora.scale", "l2.strength", "si.strength", "mas.strength", "lwf.strength"]
SCALED += ["der.alpha", "derpp.alpha", "gpm.threshold"]
LEAST_SHARE = 0.6
"""Of the way from chance to plain training, on each task. Far above the check's, as other data may be harder."""
LEAST_SHARE_IF_LINEAR = 0.8
"""Such a model has no hidden layer in which to make up for a restraint."""
NEAR_TIE = 0.0025

CIFAR = f"scenario=split_cifar10 {CIFAR_SAMPLE} scenario.validation=0.1"
TWO_CIFAR_TASKS = f"{CIFAR} scenario.tasks=[2,2] scenario.setting=class"
PRETRAINED = f"{CIFAR} scenario.tasks=[2,2,2] train.epochs=1 model=timm model.name=resnet18.a1_in1k model.size=64"
# By name: the situation, the job that stands for it, and the options.
PLAN: dict[str, tuple[Situation, str, list[str]]] = {
    "cifar": (Situation("adam", "batch_norm", "task", "classes"), CIFAR, ["ewc.strength", "lora.scale"]),
    "cifar_class": (Situation("adam", "batch_norm", "class", "classes"), TWO_CIFAR_TASKS, ["gem.margin"]),
    "pretrained": (Situation("adam", "pretrained", "task", "classes"), PRETRAINED, ["ewc.strength", "lora.scale"]),
}
for _optimizer in cast(Any, ("adam", "sgd", "momentum")):
    _options = list(GRIDS) if _optimizer == "adam" else SCALED
    _linear = [option for option in SCALED if option != "lora.scale"]
    for _setting in cast(Any, ("task", "domain", "class")):
        _job = f"scenario.setting={_setting} scenario.validation=0.1 {OPTIMIZERS[_optimizer]}"
        PLAN[f"split_{_setting}_{_optimizer}"] = Situation(_optimizer, "plain", _setting, "classes"), _job, _options
        _situation = Situation(_optimizer, "linear", _setting, "classes")
        PLAN[f"linear_{_setting}_{_optimizer}"] = _situation, f"{_job} model=linear", _linear
    if _optimizer != "adam":
        _situation = Situation(_optimizer, "batch_norm", "class", "classes")
        PLAN[f"cifar_{_optimizer}"] = _situation, f"{TWO_CIFAR_TASKS} {OPTIMIZERS[_optimizer]}", ["lora.scale"]
    _job = f"scenario=synthetic_shift dataset.samples=20000 scenario.validation=0.5 {OPTIMIZERS[_optimizer]}"
    _situation = Situation(_optimizer, "linear", "domain", "inputs")
    PLAN[f"linear_shift_{_optimizer}"] = _situation, f"{_job} model=linear", _linear
    _job = f"scenario=rotated_mnist scenario.samples_per_task=20000 scenario.validation=0.1 {OPTIMIZERS[_optimizer]}"
    PLAN[f"rotated_{_optimizer}"] = Situation(_optimizer, "plain", "domain", "inputs"), _job, _options

TRAINING = {
    "train.outputs=all,seen": [
        "scenario.setting=class scenario.validation=0.1 strategy=replay,der,derpp,agem,gem,lwf,ewc",
        f"{CIFAR} scenario.setting=class model=cnn strategy=replay,der,derpp,agem",
    ],
    "train.min_steps=0,50,100,200,400": [
        "dataset=mnist_5k scenario.validation=0.2 scenario.setting=class strategy=replay,lora",
        "dataset=mnist_5k scenario.validation=0.2 scenario.setting=task strategy=ewc",
        f"{CIFAR} scenario.samples_per_task=100 scenario.setting=class model=cnn strategy=replay",
    ],
}
HEADER = "# Written by scripts/tune.py, from validation data.\n"


def runs(job: str, output_dir: Path) -> list[Record]:
    return sweep(f"{job.format(data_dir=data_folder(None))} seed=100", output_dir)


def search(job: str, option: str, output_dir: Path) -> float:
    [naive] = runs(f"{job} strategy=naive", output_dir)
    grid = f"strategy={option.partition('.')[0]} strategy.{option}={','.join(map(str, GRIDS[option]))}"
    finished = [record for record in runs(f"{job} {grid}", output_dir) if record["status"] == "finished"]
    by_value = dict(sorted((value_at(record["config"], f"strategy.{option}"), record) for record in finished))
    scores = {value: score(record) for value, record in by_value.items()}
    learned = {value: least_learned(record, naive) for value, record in by_value.items()}
    print(" ", option, *(f"{value:g}: {scores[value]:.2%} ({learned[value]:.0%})" for value in scores), flush=True)
    # Next to a value that diverges here lies one that will on other data.
    diverging = [value for value in GRIDS[option] if value not in scores]
    stable = [value for value in scores if value < min(diverging, default=math.inf)][: -1 if diverging else None]
    stable = stable or [min(scores)]
    enough = min(
        LEAST_SHARE_IF_LINEAR if "model=linear" in job else LEAST_SHARE, max(learned[value] for value in stable)
    )
    eligible = [value for value in stable if learned[value] >= enough]
    best = max(scores[value] for value in eligible)
    least_restraint = max if option == "lora.scale" else min
    return least_restraint(value for value in eligible if scores[value] >= best - NEAR_TIE)


def write_tuned(situation: Situation, values: dict[str, float]) -> None:
    read_tuned.cache_clear()
    tuned = {**read_tuned(), situation: values}
    entries = [{"when": asdict(when), "values": dict(sorted(found.items()))} for when, found in tuned.items()]
    TUNED_FILE.write_text(HEADER + yaml.safe_dump(entries, sort_keys=False, default_flow_style=None), encoding="utf-8")


def search_training(output_dir: Path) -> None:
    """The keys of `train` have one default for all, which is set in the code from these tables."""
    for grid, jobs in TRAINING.items():
        key = grid.partition("=")[0]
        rows: dict[tuple[str, ...], dict[Any, str]] = defaultdict(dict)
        for record in (record for job in jobs for record in runs(f"{job} {grid}", output_dir)):
            case = record["dataset"], record["setting"], record["strategy"]
            rows[case][value_at(record["config"], key)] = f"{100 * score(record):.1f}"
        print(tabulate([{key: " ".join(case), **dict(sorted(row.items()))} for case, row in rows.items()], "keys"))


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
    parser.add_argument("searches", nargs="+", choices=[*PLAN, "training", "closed_forms"])
    parser.add_argument("--output-dir", type=Path, default=Path("outputs/tuning"))
    arguments = parser.parse_args()
    for name in arguments.searches:
        print(name, flush=True)
        if name == "closed_forms":
            search_closed_forms()
        elif name == "training":
            search_training(arguments.output_dir)
        else:
            situation, job, options = PLAN[name]
            write_tuned(situation, {option: search(job, option, arguments.output_dir) for option in options})


if __name__ == "__main__":
    main()
