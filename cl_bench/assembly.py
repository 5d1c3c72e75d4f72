"""Makes a run's parts ready to train: builds the tasks and the learner, chooses the defaults, and states it all."""

import copy
import functools
import inspect
from dataclasses import dataclass, replace
from typing import Any

import torch

from cl_bench.description import Description, Origin, describe_parts, digest
from cl_bench.dotted import set_value
from cl_bench.errors import ConfigError, DataError
from cl_bench.metrics import Metric
from cl_bench.models.weights import layer_settings, tensor_fingerprint, tensors_of
from cl_bench.plugin_code import is_built_in
from cl_bench.results.format_1 import is_early
from cl_bench.results.identity import TRAINERS_VIEWS
from cl_bench.results.provenance import environment
from cl_bench.results.record import Record, is_online, new_record
from cl_bench.results.settings import RunSettings
from cl_bench.results.task_record import task_rows
from cl_bench.scenarios import Scenario, TaskSequence
from cl_bench.scenarios.format_1 import as_stored
from cl_bench.strategies.composite import Composite, Strategies
from cl_bench.training.backbone import Backbone, given_weights, new_backbone
from cl_bench.training.defaults import Situation, option_defaults, set_attributes, training_defaults, with_values
from cl_bench.training.learner import Learner, OptimizerFactory
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.settings import TrainSettings


@dataclass(frozen=True)
class Parts:
    """What a run was given. Nothing changes them."""

    scenario: Scenario
    strategy: Strategies
    model: Backbone
    optimizer: OptimizerFactory
    train: TrainSettings
    trainer: dict[str, Any]
    metrics: dict[str, Metric]
    settings: RunSettings
    origin: Origin
    device: torch.device


@dataclass(frozen=True)
class Assembly:
    """A run before its first step."""

    sequence: TaskSequence
    learner: Learner
    train: TrainSettings
    record: Record


def assemble(parts: Parts, kept: dict[str, Any] | None = None) -> Assembly:
    """`kept` holds values, by config key, that take the place of today's defaults."""
    kept = kept or {}
    seed, device = parts.settings.seed, parts.device
    scenario = copy.copy(parts.scenario)
    set_attributes(scenario, "scenario", kept)
    strategy = Composite(copy.deepcopy(parts.strategy))
    sequence = scenario.build(seed, device, parts.train.batch_size)
    strategy.check_needs(sequence.spec, scenario.name)
    optimizer = _trial_optimizer(parts.optimizer, device)
    with globals_preserved(device):
        backbone = new_backbone(parts.model, seed, device)
        fingerprints: dict[str, Any] = {"given_weights": given_weights(parts.model, backbone, seed, device)}
        with globals_preserved(device):
            config, fingerprints["code_fingerprints"] = _config(parts, strategy, backbone, optimizer)
        defaults = training_defaults(strategy, sequence.spec, parts.train)
        defaults |= option_defaults(strategy, sequence.spec, Situation.of(scenario, backbone, optimizer))
        defaults |= kept
        for name, member in strategy.members.items():
            set_attributes(member, f"strategy.{name}", defaults)
        set_attributes(backbone, "model", kept)
        train = with_values(parts.train, defaults)
        learner = Learner(backbone, strategy, sequence.spec, train, seed)
    strategy.state_dict()  # Its errors would otherwise wait for the first checkpoint.
    for key, value in defaults.items():
        set_value(config, key, value)
    if parts.origin.config is None:
        # A module from Python may come with any weights, even at one seed.
        fingerprints["weights_fingerprint"] = tensor_fingerprint(tensors_of(learner.model))
        if "layers" in config["model"] and not isinstance(parts.model, torch.nn.Module):
            config["model"]["layers"] = repr(learner.model.backbone)
    record = new_record(
        scenario=scenario.name,
        setting=scenario.setting,
        dataset=scenario.dataset.name,
        strategy=strategy.name,
        seed=seed,
        evaluated_on=sequence.evaluated_on,
        config=config,
        defaults=sorted({*defaults, *parts.origin.defaults}),
        environment=environment(
            parts.origin.command,
            device=_device_name(device),
            threads=parts.settings.threads or torch.get_num_threads(),
            data_fingerprint=scenario.dataset.fingerprint,
            **fingerprints,
        ),
        tasks=task_rows(sequence, steps=[]),
        accuracy_matrix=[],
        encoding=sequence.encoding,
        classes=sequence.classes,
        positive_class=sequence.positive_class,
    )
    return Assembly(sequence, learner, train, record)


def as_it_began(parts: Parts, earlier: Record) -> Parts:
    """With the reading of the data and of the model that an earlier run began with, if its version had another."""
    if not is_early(earlier) or is_online(earlier):
        return parts
    rule = parts.train.classifier or earlier["config"]["train"].get("classifier")
    try:
        scenario = as_stored(parts.scenario, earlier)
    except DataError as error:
        raise DataError(f"Cannot resume the run that began at {earlier['started'][:19]}: {error}") from None
    return replace(parts, scenario=scenario, train=with_values(parts.train, {"train.classifier": rule}))


def _config(
    parts: Parts, strategy: Composite, backbone: torch.nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[dict[str, Any], dict[str, str]]:
    """The config, and the fingerprints of the user's code."""
    if parts.origin.config is not None:
        return Description().of(parts.origin.config), parts.origin.code_fingerprints
    nodes, code = describe_parts(
        {
            "scenario": parts.scenario,
            **{f"strategy.{name}": member for name, member in strategy.members.items()},
            "model": parts.model,
            "optimizer": parts.optimizer,
            "train": parts.train.model_dump(),
            "trainer": {key: value for key, value in parts.trainer.items() if f"trainer.{key}" not in TRAINERS_VIEWS},
            **{f"metrics.{name}": metric for name, metric in parts.metrics.items()},
            **parts.settings.model_dump(),
        }
    )
    config: dict[str, Any] = {"strategy": {}, "metrics": {}}
    for key, node in nodes.items():
        section, dot, name = key.partition(".")
        (config[section] if dot else config)[name or section] = node
    # A function's name, often `<lambda>`, tells nothing of what it makes.
    if _is_function(parts.optimizer):
        made = Description().of({"kind": type(optimizer).__name__, **optimizer.defaults})
        config["optimizer"] = made | config["optimizer"]
    if _is_function(parts.model):
        config["model"]["layers"] = ""
    users_class = not isinstance(parts.model, torch.nn.Module) and not is_built_in(type(backbone))
    if _is_function(parts.model) or users_class:
        config["model"]["_layers_"] = digest([repr(backbone), layer_settings(backbone)])
    return config, code


def _is_function(factory: Any) -> bool:
    return inspect.isfunction(factory.func if isinstance(factory, functools.partial) else factory)


def _trial_optimizer(optimizer: OptimizerFactory, device: torch.device) -> torch.optim.Optimizer:
    """One that shows its kind, and meets now the errors that would otherwise wait for the first step."""
    if not callable(optimizer):
        raise ConfigError(
            f"The optimizer must make one from weights, as partial(torch.optim.SGD, lr=0.1) does, not be {optimizer!r}."
        )
    try:
        return optimizer([torch.nn.Parameter(torch.zeros(1, 1, device=device))])
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"optimizer: {error}") from error


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu ({torch.backends.cpu.get_cpu_capability()})" if device.type == "cpu" else device.type
