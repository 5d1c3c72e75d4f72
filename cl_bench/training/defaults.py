"""The values that a run chooses for the keys that were left null, from Python and the command line alike."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import yaml
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from cl_bench.options import Setting
from cl_bench.scenarios import Scenario, Spec
from cl_bench.strategies.composite import Composite
from cl_bench.strategies.default import left_to_the_run
from cl_bench.training.settings import MIN_STEPS, TrainSettings

TUNED_FILE = Path(__file__).with_name("tuned.yaml")


@dataclass(frozen=True)
class Situation:
    """What the best value of an option depends on."""

    optimizer: Literal["adam", "sgd", "momentum"]
    """`adam` stands for any optimiser that scales each weight's step."""
    model: Literal["linear", "plain", "batch_norm", "pretrained"]
    setting: Setting
    shift: Literal["classes", "inputs"]
    """What a new task brings."""

    @classmethod
    def of(cls, scenario: Scenario, backbone: nn.Module, optimizer: torch.optim.Optimizer) -> "Situation":
        kind: Any = "adam"
        if isinstance(optimizer, torch.optim.SGD):
            kind = "momentum" if optimizer.param_groups[0]["momentum"] else "sgd"
        model: Any = "plain"
        if getattr(backbone, "pretrained", False):
            model = "pretrained"
        elif next(backbone.parameters(), None) is None:
            model = "linear"
        elif any(isinstance(layer, _BatchNorm) for layer in backbone.modules()):
            model = "batch_norm"
        return cls(kind, model, scenario.setting, "classes" if scenario.new_classes else "inputs")

    def likeness(self, other: "Situation") -> tuple[bool, ...]:
        """Higher for a situation whose values are more likely to suit this one."""
        # A pretrained network is deep and normalised, and diverges as readily as one with BatchNorm.
        deep = other.model == "batch_norm" and self.model == "pretrained"
        return (
            other.optimizer == self.optimizer,
            other.model == self.model,
            deep,
            other.model == "plain",
            other.setting == self.setting,
            other.shift == self.shift,
        )


@functools.cache
def read_tuned() -> dict[Situation, dict[str, Any]]:
    entries = yaml.load(TUNED_FILE.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {Situation(**entry["when"]): entry["values"] for entry in entries}


def tuned_value(key: str, situation: Situation) -> Any:
    """The value of an option, such as `ewc.strength`, from the nearest situation in which it was tuned."""
    tuned = {other: values[key] for other, values in read_tuned().items() if key in values}
    return tuned[max(tuned, key=situation.likeness)] if tuned else None


def option_defaults(strategy: Composite, spec: Spec, situation: Situation) -> dict[str, Any]:
    """By config key: a value for each of the strategies' options that has none."""
    chosen = {}
    for name, member in strategy.members.items():
        member.spec = spec
        for option in left_to_the_run(member):
            tuned = tuned_value(option.key, situation)
            chosen[f"strategy.{name}.{option.name}"] = getattr(member, option.name) if tuned is None else tuned
    return chosen


def training_defaults(strategy: Composite, spec: Spec, settings: TrainSettings) -> dict[str, Any]:
    """By config key: a value for each key of `train` that has none."""
    chosen: dict[str, Any] = {}
    if (settings.epochs, settings.steps, settings.min_steps) == (None, None, None):
        chosen["train.min_steps"] = MIN_STEPS
    if settings.outputs is None:
        # Outputs of classes yet to come are pushed down so far that the first step on them wrecks the features.
        outputs_to_come = spec.setting != "task" and not spec.seen_mask.all()
        masked = outputs_to_come and not all(member.trains_all_outputs for member in strategy.members.values())
        chosen["train.outputs"] = "seen" if masked or settings.head == "growing" else "all"
    return chosen


def set_attributes(part: object, place: str, values: dict[str, Any]) -> None:
    """Give a part the values whose config keys lie under its place, such as `strategy.ewc`."""
    for key, value in values.items():
        parent, _, option = key.rpartition(".")
        if parent == place:
            setattr(part, option, value)


def with_values(settings: TrainSettings, values: dict[str, Any]) -> TrainSettings:
    own = {key.removeprefix("train."): value for key, value in values.items() if key.startswith("train.")}
    return settings.model_copy(update=own)


def take_recorded_options(strategy: Composite, nodes: dict[str, dict[str, Any]]) -> None:
    """Give the options that have no value those that a run chose for them."""
    for name, member in strategy.members.items():
        for option in left_to_the_run(member):
            setattr(member, option.name, nodes.get(name, {}).get(option.name))
