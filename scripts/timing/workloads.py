"""The work that every side is given: one epoch per task, and then the test sets; in the class setting, those so far."""

import json
from dataclasses import dataclass, replace

MEMORY = 500
ANGLES = (0, 90, 180)
# What Avalanche's benchmarks do to each sample, and so what the other sides do too.
STATISTICS = {
    "mnist": [[0.1307], [0.3081]],
    "fashion_mnist": [[0.2860], [0.3530]],
    "cifar10": [[0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]],
}


@dataclass(frozen=True)
class Workload:
    """`options` make cl_bench's method do the passes that Avalanche's does."""

    strategy: str
    options: str = ""
    scenario: str = "split_mnist"
    setting: str = "class"
    dataset: str = "mnist"
    model: str = "mlp"
    batch_size: int = 128
    epochs: int = 1
    seeds: int = 1
    normalized: bool = True

    @property
    def statistics(self) -> list[list[float]] | None:
        return STATISTICS[self.dataset] if self.normalized else None

    @property
    def eval_batch(self) -> int:
        """For the other sides: the size at which each model is fastest."""
        return 2048 if self.model == "mlp" else 128

    @property
    def small(self) -> bool:
        """The single-pass protocol: MLP 100-100 and SGD, in place of MLP 400-400 and Adam."""
        return self.batch_size == 10

    @property
    def hidden(self) -> int:
        return 100 if self.small else 400

    def overrides(self) -> list[str]:
        words = [f"strategy={self.strategy}", f"scenario={self.scenario}", f"scenario.setting={self.setting}"]
        words += [f"dataset={self.dataset}", f"model={self.model}"]
        words += [f"train.epochs={self.epochs}", f"train.batch_size={self.batch_size}", "train.schedule=constant"]
        words.append("train.outputs=all")  # As in Avalanche and the bare loop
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
    **{name: Workload(name) for name in ("er_ace", "agem", "icarl", "slda")},
    "si": Workload("si", "strength=1e5"),
    "mas": Workload("mas", "strength=10"),
    "lwf": Workload("lwf", "strength=0.3"),
    "gem": Workload("gem", "margin=1"),
    "der": Workload("der", "alpha=1"),
    "derpp": Workload("derpp", "alpha=1 batch_size=64"),
    "gdumb": Workload("gdumb", "passes=1"),
    "joint": Workload("joint"),
    "cumulative": Workload("cumulative"),
    "progressive": Workload("progressive", setting="task"),
    "packnet": Workload("packnet", "retrain=0.5", setting="task", epochs=2),
}
FASHION = {
    **{f"fashion_{name}": replace(CORE[name], dataset="fashion_mnist") for name in ("ewc", "replay_batch_10")},
    "fashion_cnn": replace(CORE["replay"], dataset="fashion_mnist", model="cnn"),
}
LARGE = {
    "cifar": Workload(
        "replay", "fill=task_end", scenario="split_cifar10", dataset="cifar10", model="slim_resnet18", batch_size=32
    ),
    "ten_seeds": Workload("replay", "fill=task_end", batch_size=10, seeds=10),
}
# Avalanche at its quickest: with no transform at all, which its users have to ask for.
RAW = {f"{name}_raw": replace(work, normalized=False) for name, work in CORE.items() if name != "rotated"}
WORKLOADS = CORE | METHODS | FASHION | LARGE | RAW
