"""Checks that a change leaves every strategy's weights and accuracies as they were, bit for bit.

    git worktree add ../before HEAD
    PYTHONPATH=../before python scripts/same_bits.py record before.json
    python scripts/same_bits.py compare before.json

Rounding depends on the machine and on PyTorch's version, so record and compare on the same one.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cl_bench import load_run
from cl_bench.cli.catalog import read_catalog
from cl_bench.cli.main import dispatch
from cl_bench.errors import UserError

QUIET = "threads=1 quiet=true figures=false wandb.mode=disabled"
DIGITS = "dataset=mnist_5k scenario.tasks=[2,2,2] train.steps=12"
MLP = f"{DIGITS} model.hidden=[24,16] model.dropout=0.1"
RESNET = (
    f"{DIGITS} model=slim_resnet18 model.width=2 scenario.augment=true train.batch_size=8 "
    "scenario.samples_per_task=41 train.schedule=cosine optimizer=sgd optimizer.lr=0.01 optimizer.momentum=0.9"
)
FAIRNESS = "scenario=synthetic_shift train.steps=12"
VARIANTS = [
    "strategy=[replay,ewc] scenario.setting=class",
    "strategy=[lora,lwf] scenario.setting=domain",
    "strategy=[separate,lwf]",
    "strategy=lora strategy.lora.orthogonal=true",
    "strategy=replay strategy.replay.sampling=loss strategy.replay.weighting=tasks",
    "strategy=replay strategy.replay.memory=herding train.eval_every=5",
    "strategy=ewc strategy.ewc.fisher=sampled train.keep_optimizer=false",
    "strategy=derpp scenario.setting=class train.outputs=all trainer.gradient_clip_val=0.5",
    "strategy=[derpp,si] scenario.setting=class trainer.precision=bf16-mixed",
    "strategy=naive scenario.validation=0.2 optimizer=adamw train.schedule=cosine",
]


def commands() -> Iterator[str]:
    for strategy in sorted(read_catalog({})["strategy"]):
        if strategy.startswith("group_"):
            yield f"{FAIRNESS} strategy={strategy}"
            continue
        for setting in ("task", "domain", "class"):
            yield f"{MLP} strategy={strategy} scenario.setting={setting}"
        yield f"{RESNET} strategy={strategy} scenario.setting=class"
    yield from (f"{MLP} {variant}" for variant in VARIANTS)
    yield "scenario=rotated_mnist dataset=mnist_5k scenario.angles=[0,30,60] train.steps=12 strategy=cumulative"
    yield "scenario=blurry dataset=mnist_5k train.epochs=1 strategy=er_ace"


def outcome(command: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as output_dir:
        try:
            dispatch([*command.split(), *QUIET.split(), f"output_dir={output_dir}"])
        except UserError as error:
            return {"refused": type(error).__name__}
        [folder] = Path(output_dir).iterdir()
        result = load_run(folder)
        weights = hashlib.sha256()
        for tensor in result.model.state_dict().values():
            weights.update(tensor.contiguous().numpy().tobytes())
    record = result.record
    matrix = record["accuracy_matrix"]
    if record["setting"] == "class" and record["scenario"] != "blurry":
        matrix = [row[task:] for task, row in enumerate(matrix)]
    losses = [point["loss"] for point in record["curves"]["train"]]
    return {"weights": weights.hexdigest(), "matrix": matrix, "losses": losses}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", default="", help="run just the commands that contain this text")
    arguments = parser.parse_args()
    if arguments.action == "record":
        outcomes = {command: outcome(command) for command in commands() if arguments.only in command}
        arguments.file.write_text(json.dumps(outcomes))
        return 0
    recorded = {key: value for key, value in json.loads(arguments.file.read_text()).items() if arguments.only in key}
    changed = 0
    for command, before in recorded.items():
        after = outcome(command)
        if after != before:
            changed += 1
            print(f"{', '.join(key for key in before | after if before.get(key) != after.get(key))}: {command}")
    print(f"{len(recorded) - changed} of {len(recorded)} runs are the same.")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
