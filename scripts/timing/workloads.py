"""The work that every side is given: one epoch per task, and all test sets after each task."""

import json
from dataclasses import dataclass, replace

MEMORY = 500
ANGLES = (0, 90, 180)
EVAL_BATCH = 2048
# What Avalanche's MNIST and CIFAR-10 benchmarks do to each sample, and so what the other sides do too.
MNIST_STATISTICS = [[0.1307], [0.3081]]
CIFAR_STATISTICS = [[0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]]


@dataclass(frozen=True)
class Workload:
    """`options` make cl_bench's method do the passes that Avalanche's does."""

    strategy: str
    options: str = ""
    scenario: str = "split_mnist"
    setting: str = "class"
    batch_size: int = 128
    epochs: int = 1
    seeds: int = 1
    normalized: bool = True

    @property
    def statistics(self) -> list[list[float]] | None:
        if not self.normalized:
            return None
        return CIFAR_STATISTICS if self.scenario == "split_cifar10" else MNIST_STATISTICS

    @property
    def small(self) -> bool:
        """The single-pass protocol: MLP 100-100 and SGD, in place of MLP 400-400 and Adam."""
        return self.batch_size == 10

    @property
    def hidden(self) -> int:
        return 100 if self.small else 400

    def overrides(self) -> list[str]:
        words = [f"strategy={self.strategy}", f"scenario={self.scenario}", f"scenario.setting={self.setting}"]
        words += [f"train.epochs={self.epochs}", f"train.batch_size={self.batch_size}", "train.schedule=constant"]
        words += [f"strategy.{self.strategy}.{option}" for option in self.options.split()]
        words.append(f"scenario.normalize={json.dumps(self.statistics)}")
        if self.small:
            words += ["model.hidden=[100,100]", "optimizer=sgd", "optimizer.lr=0.1"]
        return words + (["-m", f"seed=range({self.seeds})"] if self.seeds > 1 else [])


# Avalanche fills its memory when a task ends.
CORE = {
    "naive": Workload("naive"),
    "ewc": Workload("ewc", "strength=100"),
    "replay": Workload("replay", "fill=task_end"),
    "replay_batch_10": Workload("replay", "fill=task_end", batch_size=10),
    "rotated": Workload("naive", scenario="rotated_mnist", setting="domain"),
}
METHODS = {
    **{name: Workload(name) for name in ("si", "mas", "lwf", "der", "er_ace", "agem", "gem", "icarl", "slda")},
    "derpp": Workload("derpp", "batch_size=64"),
    "gdumb": Workload("gdumb", "passes=1"),
    "joint": Workload("joint"),
    "cumulative": Workload("cumulative"),
    "progressive": Workload("progressive", setting="task"),
    "packnet": Workload("packnet", setting="task", epochs=2),
}
LARGE = {
    "cifar": Workload("replay", "fill=task_end", scenario="split_cifar10", batch_size=32),
    "ten_seeds": Workload("replay", "fill=task_end", batch_size=10, seeds=10),
}
# Avalanche at its quickest: with no transform at all, which its users have to ask for.
RAW = {f"{name}_raw": replace(work, normalized=False) for name, work in CORE.items() if name != "rotated"}
WORKLOADS = CORE | METHODS | LARGE | RAW
