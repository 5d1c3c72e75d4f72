"""The `train` block of the config."""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationInfo, field_validator

from cl_bench.options import Section

MIN_STEPS = 100
"""The fewest steps per task under a default budget: one epoch of a small data set is too few to learn it."""


class TrainSettings(Section):
    """The budget is per task: `epochs` or `steps`, and one epoch if neither is given, but at least `min_steps`."""

    prefix: ClassVar[str] = "train."

    epochs: PositiveInt | None = None
    steps: PositiveInt | None = None
    min_steps: NonNegativeInt | None = None
    batch_size: PositiveInt = 128
    eval_batch_size: PositiveInt | None = None
    eval_every: PositiveInt | None = None
    keep_optimizer: bool = True
    schedule: Literal["constant", "cosine"] = "constant"
    outputs: Literal["all", "seen"] | None = None
    init: Literal["default", "xavier"] = "default"
    classifier: Literal["none", "legacy"] | None = None
    checkpoint_seconds: NonNegativeFloat = 60.0

    @field_validator("steps")
    @classmethod
    def _one_budget(cls, steps: int | None, others: ValidationInfo) -> int | None:
        if steps is not None and others.data.get("epochs") is not None:
            raise ValueError("give train.epochs or train.steps, not both")
        return steps
