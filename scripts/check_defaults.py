"""Runs every method at its defaults on a grid of data, models, optimisers and settings, on validation data.

It fails if a method diverges, if it does not learn some task, or if it rehearses and does not beat `naive`.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from cl_bench import strategies
from cl_bench.cli.catalog import read_catalog
from cl_bench.data.location import data_folder
from cl_bench.results.record import Record
from sweeping import CIFAR_SAMPLE, OPTIMIZERS, chance, least_learned, score, sweep

REHEARSING = {"replay", "der", "derpp", "er_ace", "agem", "gem", "gdumb", "icarl", "wa", "bic", "generative_replay"}
NO_BETTER_THAN_NAIVE = {
    ("agem", "class"),  # It only keeps the loss on old classes from rising at first order, and never lowers it.
    ("gdumb", "domain"),  # It learns from its memory alone, which can be less than what naive keeps.
}
DECLARED_SETTINGS = {kind.name: kind.settings for kind in (strategies.WA, strategies.BiC, strategies.GenerativeReplay)}
NEED_GROUPS = {"group_dro", "group_reweight"}
WITHOUT_BOUNDARIES = {
    "naive",
    "joint",
    "cumulative",
    "replay",
    "der",
    "derpp",
    "er_ace",
    "gdumb",
    "ncm",
    "slda",
    "ridge",
}
LEAST_SHARE = 0.25
"""On each task right after it, of the way from chance to the lower of naive and cumulative.

In the class setting naive's score is inflated, as it gives every sample one of the newest classes.
"""
LEAST_LEAD = 0.1
"""Of plain training over chance."""
LEAST_FORGETTING = 0.1
"""Where `naive` forgets less, rehearsal has nothing to win back."""

DIGITS = "dataset=mnist_5k"
CIFAR = f"scenario=split_cifar10 {CIFAR_SAMPLE}"
SETTINGS = ("task", "domain", "class")
PARTS = {
    "quick": [
        f"{DIGITS} scenario.tasks=[2,2,2] model.hidden=[100,100] scenario.setting=class {OPTIMIZERS[optimizer]}"
        for optimizer in ("adam", "momentum")
    ],
    "optimizers": [
        f"{DIGITS} scenario.setting={setting} {choice}" for choice in OPTIMIZERS.values() for setting in SETTINGS
    ],
    "scenarios": [
        f"{scenario} {OPTIMIZERS[optimizer]}"
        for scenario in (
            f"scenario=rotated_mnist {DIGITS}",
            f"scenario=permuted_mnist scenario.tasks=3 {DIGITS}",
            f"scenario=coloured_mnist {DIGITS} model.hidden=[100,100]",
            f"scenario=blurry {DIGITS}",
            "scenario=toy metrics=[accuracy,forgetting]",
            "scenario=synthetic_shift dataset.samples=10000",
            "scenario=adult_shift",
        )
        for optimizer in ("adam", "momentum")
    ],
    "models": [
        f"{DIGITS} model=linear scenario.setting=class",
        f"{DIGITS} model=linear scenario.setting=domain {OPTIMIZERS['sgd']}",
        f"{DIGITS} model=random_conv scenario.tasks=[2,2] train.batch_size=32 scenario.setting=class",
        f"{DIGITS} model=cnn scenario.tasks=[2,2] train.batch_size=32 scenario.setting=class {OPTIMIZERS['momentum']}",
        f"{CIFAR} model=mlp scenario.tasks=[2,2,2] scenario.setting=class",
        f"{CIFAR} model=cnn scenario.tasks=[2,2,2] scenario.setting=class",
        f"{CIFAR} model=cnn scenario.tasks=[2,2,2] scenario.setting=task {OPTIMIZERS['sgd']}",
    ],
    "resnet": [
        f"{CIFAR} scenario.tasks=[2,2] scenario.setting=class",
        f"{CIFAR} scenario.tasks=[2,2] scenario.setting=domain {OPTIMIZERS['momentum']}",
    ],
}


def methods_for(cell: str, setting: str) -> list[str]:
    methods = set(read_catalog({})["strategy"]) - {"avalanche"}
    methods -= {name for name, settings in DECLARED_SETTINGS.items() if setting not in settings}
    if "scenario=toy" in cell or "_shift" in cell:
        methods -= {"generative_replay"}  # The inputs do not lie between 0 and 1, and it says so.
    if "blurry" in cell:
        methods &= WITHOUT_BOUNDARIES
    if "model=linear" in cell or "_shift" in cell:
        methods -= {"lora"}  # It has no layer to adapt, and says so.
    return sorted(methods if "_shift" in cell or "coloured" in cell else methods - NEED_GROUPS)


def fault_of(record: Record, naive: Record, cumulative: Record) -> str | None:
    if record["status"] != "finished":
        return record["error"]
    if naive["status"] != "finished" or cumulative["status"] != "finished":
        return None
    if record is naive:
        lead = min(row[stage] - chance(record, stage) for stage, row in enumerate(record["accuracy_matrix"]))
        return f"on some task it is only {lead:.0%} above chance" if lead < LEAST_LEAD else None
    if (share := least_learned(record, naive, cumulative)) < LEAST_SHARE:
        return f"on some task it gets only {share:.0%} of the way from chance to plain training"
    own, plain = score(record), score(naive)
    rehearses = record["strategy"] in REHEARSING and (record["strategy"], record["setting"]) not in NO_BETTER_THAN_NAIVE
    if rehearses and naive["metrics"]["forgetting"] >= LEAST_FORGETTING and own <= plain:
        return f"it ends at {own:.1%}, and naive at {plain:.1%}"
    return None


def check(cell: str, output_dir: Path, methods: list[str] | None = None) -> dict[str, str | None]:
    """Each method's fault in one cell of the grid, or None."""
    job = f"{cell.format(data_dir=data_folder(None))} scenario.validation=0.2 seed=200"
    records = {record["strategy"]: record for record in sweep(f"{job} strategy=naive,cumulative", output_dir)}
    suited = methods_for(cell, records["naive"]["setting"])
    chosen = [name for name in suited if methods is None or name in (*records, *methods)]
    others = [name for name in chosen if name not in records]
    if others:
        records |= {record["strategy"]: record for record in sweep(f"{job} strategy={','.join(others)}", output_dir)}
    return {name: fault_of(records[name], records["naive"], records["cumulative"]) for name in chosen}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--cell", help="your own overrides, in place of the grid")
    parser.add_argument("--methods", nargs="+", help="just these")
    parser.add_argument("--output-dir", type=Path, help="keep the runs there, and skip those that are there")
    arguments = parser.parse_args()
    verdicts: list[str | None] = []
    for cell in [arguments.cell] if arguments.cell else [cell for part in arguments.parts for cell in PARTS[part]]:
        with tempfile.TemporaryDirectory() as scratch:
            faults = check(cell, arguments.output_dir or Path(scratch), arguments.methods)
        print(cell, *(f"  {name}: {fault}" for name, fault in faults.items() if fault), sep="\n", flush=True)
        verdicts += faults.values()
    print(f"{verdicts.count(None)} of {len(verdicts)} runs pass.")
    sys.exit(any(verdicts))


if __name__ == "__main__":
    main()
