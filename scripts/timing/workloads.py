"""The work that every side is given: one epoch per task, and all test sets after each task."""

from dataclasses import dataclass

MEMORY = 500
ANGLES = (0, 90, 180)
EVAL_BATCH = 2048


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
WORKLOADS = CORE | METHODS | LARGE
