"""The `train` block of the config."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cl_bench.errors import ConfigError
from cl_bench.options import Section, Share

MIN_STEPS = 100
"""The fewest steps per task under a default budget: one epoch of a small data set is too few to learn it."""

Schedule = Literal["constant", "cosine", "milestones"]
_OF_THE_OPTIMIZER = ("lr", "momentum", "weight_decay")
# Of each pair, a user gives one at most.
_ALTERNATIVES = (("epochs", "steps"), ("warmup_epochs", "warmup_steps"))


class _FitSettings(Section):
    """The keys that the first task may have values of its own for."""

    epochs: PositiveInt | None = None
    steps: PositiveInt | None = None
    milestones: list[PositiveInt] | None = None
    gamma: PositiveFloat | None = None
    warmup_epochs: NonNegativeFloat | None = None
    warmup_steps: NonNegativeInt | None = None

    def refuse_both(self) -> None:
        for one, other in _ALTERNATIVES:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ConfigError(f"Give {self.prefix}{one} or {self.prefix}{other}, not both.")


class FirstTask(_FitSettings):
    """What differs in the first task, which often starts from scratch. None means as in the other tasks."""

    prefix: ClassVar[str] = "train.first."

    batch_size: PositiveInt | None = None
    schedule: Schedule | None = None
    lr: NonNegativeFloat | None = None
    momentum: Share | None = None
    weight_decay: NonNegativeFloat | None = None


class TrainSettings(_FitSettings):
    """The budget is per task: `epochs` or `steps`, and one epoch if neither is given, but at least `min_steps`."""

    prefix: ClassVar[str] = "train."

    min_steps: NonNegativeInt | None = None
    batch_size: PositiveInt = 128
    eval_batch_size: PositiveInt | None = None
    eval_every: PositiveInt | None = None
    keep_optimizer: bool = True
    schedule: Schedule = "constant"
    first: FirstTask | None = None
    validation: Share | None = None
    outputs: Literal["all", "seen"] | None = None
    head: Literal["linear", "cosine", "growing"] | None = None
    init: Literal["default", "xavier"] = "default"
    classifier: Literal["none", "legacy"] | None = None
    checkpoint_seconds: NonNegativeFloat = 60.0

    @classmethod
    def parse(cls, values: object) -> Self:
        if isinstance(values, Mapping) and isinstance(values.get("first"), Mapping):
            FirstTask.parse(values["first"]).refuse_both()  # On its own, so that an error names the key in full.
        settings = super().parse(values)
        settings.refuse_both()
        settings._check_milestones()
        if settings.head == "growing" and settings.outputs == "all":
            raise ConfigError("train.head=growing has no outputs for classes yet to come. Leave train.outputs null.")
        return settings

    def _check_milestones(self) -> None:
        schedules = {"train.": self.for_task(1), "train.first.": self.for_task(0)}
        for prefix, task in schedules.items():
            if task.schedule == "milestones" and task.milestones is None:
                raise ConfigError(f"{prefix}schedule=milestones needs {prefix}milestones=[...], in epochs.")
        for given, readers in [(self, schedules.values()), (self.first, [schedules["train.first."]])]:
            for key in ("milestones", "gamma"):
                idle = all(task.schedule != "milestones" for task in readers)
                if given is not None and getattr(given, key) is not None and idle:
                    raise ConfigError(f"{given.prefix}{key} has no effect without {given.prefix}schedule=milestones.")

    def for_task(self, index: int) -> Self:
        """These settings, with those of `first` in force if the task is the first."""
        if index > 0 or self.first is None:
            return self
        changes = self.first.model_dump(exclude_none=True, exclude=set(_OF_THE_OPTIMIZER))
        for pair in _ALTERNATIVES:
            if changes.keys() & pair:
                changes = dict.fromkeys(pair) | changes
        if changes.keys() & {"epochs", "steps"}:
            changes["min_steps"] = None
        return self.model_copy(update=changes)

    def optimizer_options(self, index: int) -> dict[str, Any]:
        """What takes the place of the optimiser's own options in that task."""
        if index > 0 or self.first is None:
            return {}
        return self.first.model_dump(exclude_none=True, include=set(_OF_THE_OPTIMIZER))
