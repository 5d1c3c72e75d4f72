"""`python -m timing.passes`: each strategy's training time over the time of its own passes.

Both are taken in one run, with clocks around the model's forward passes, autograd's backward passes, and
the optimiser's step. What remains is the loop, the loss, and the method's own arithmetic.
"""

import functools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from cl_bench.cli.catalog import read_catalog
from cl_bench.cli.main import dispatch
from cl_bench.models import Classifier
from cl_bench.models.heads import SharedHead, TaskHeads
from cl_bench.results.record import read_record
from cl_bench.strategies.parts.layer_moments import DenseMoment
from cl_bench.training.loop import TaskLoop


class Stopwatch:
    seconds = 0.0
    running = False

    def around(self, owner: Any, name: str, counted: bool = True) -> None:
        inner = getattr(owner, name)

        @functools.wraps(inner)
        def timed(*args: Any, **kwargs: Any) -> Any:
            outermost, self.running, started = not self.running, True, time.perf_counter()
            try:
                return inner(*args, **kwargs)
            finally:
                if outermost:
                    self.running = False
                    self.seconds += counted * (time.perf_counter() - started)

        setattr(owner, name, timed)


def main(*strategies: str) -> None:
    watch, ratios = Stopwatch(), {}
    forward = [(Classifier, "features"), (SharedHead, "forward"), (TaskHeads, "forward")]
    forward += [(TaskHeads, "own_logits"), (TaskHeads, "by_task")]
    # The loop calls Adam's step unwrapped, so the clock goes round the function that the step calls.
    for owner, name in [
        *forward,
        (torch.autograd, "backward"),
        (torch.autograd, "grad"),
        (sys.modules["torch.optim.adam"], "adam"),
    ]:
        watch.around(owner, name)
    watch.around(DenseMoment, "total")  # The half of an importance's backward pass that reaches the weights.
    watch.around(TaskLoop, "_evaluate", counted=False)
    # The first run only warms the process up.
    for strategy in ["naive", *(strategies or sorted(read_catalog({})["strategy"].keys() - {"avalanche"}))]:
        with tempfile.TemporaryDirectory() as folder:
            watch.seconds, scenario = 0, "coloured_mnist" if strategy.startswith("group") else "split_mnist"
            dispatch(
                [
                    f"strategy={strategy}",
                    "train.epochs=1",
                    f"scenario={scenario}",
                    f"output_dir={folder}",
                    "quiet=true",
                    "figures=false",
                    "wandb.mode=disabled",
                ]
            )
            ratios[strategy] = [read_record(next(Path(folder).iterdir()))["seconds"]["train"], watch.seconds]
    print(json.dumps(ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
