"""Assembles a run and states it: the record that it has before its first step."""

import functools
import inspect
from dataclasses import replace
from typing import Any

import torch

from cl_bench.assembly import Assembly, Parts, assemble
from cl_bench.description import Description, describe_parts, digest
from cl_bench.dotted import set_value
from cl_bench.errors import DataError
from cl_bench.models.weights import layer_settings, tensor_fingerprint, tensors_of
from cl_bench.plugin_code import is_built_in
from cl_bench.results.config_keys import TRAINERS_VIEWS
from cl_bench.results.format_1 import is_early
from cl_bench.results.provenance import environment
from cl_bench.results.record import Record, is_online, new_record
from cl_bench.results.task_record import task_rows
from cl_bench.scenarios.format_1 import as_stored
from cl_bench.strategies.composite import Composite
from cl_bench.training.backbone import given_weights
from cl_bench.training.defaults import with_values
from cl_bench.training.devices import device_name


def assemble_and_state(parts: Parts, kept: dict[str, Any] | None = None) -> tuple[Assembly, Record]:
    config: dict[str, Any] = {}
    fingerprints: dict[str, Any] = {}

    def describe(strategy: Composite, backbone: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        fingerprints["given_weights"] = given_weights(parts.model, backbone, parts.settings.seed, parts.device)
        described, fingerprints["code_fingerprints"] = _config(parts, strategy, backbone, optimizer)
        config.update(described)

    ready = assemble(parts, kept, describe)
    sequence = ready.sequence
    for key, value in ready.defaults.items():
        set_value(config, key, value)
    if parts.origin.config is None:
        # A module from Python may come with any weights, even at one seed.
        fingerprints["weights_fingerprint"] = tensor_fingerprint(tensors_of(ready.learner.model))
        if "layers" in config["model"] and not isinstance(parts.model, torch.nn.Module):
            config["model"]["layers"] = repr(ready.learner.model.backbone)
    record = new_record(
        scenario=parts.scenario.name,
        setting=parts.scenario.setting,
        dataset=parts.scenario.dataset.name,
        strategy=ready.learner.strategy.name,
        seed=parts.settings.seed,
        evaluated_on=sequence.evaluated_on,
        config=config,
        defaults=sorted({*ready.defaults, *parts.origin.defaults}),
        environment=environment(
            parts.origin.command,
            device=device_name(parts.device),
            threads=parts.settings.threads or torch.get_num_threads(),
            data_fingerprint=parts.scenario.dataset.fingerprint,
            **fingerprints,
        ),
        tasks=task_rows(sequence, steps=[]),
        accuracy_matrix=[],
        encoding=sequence.encoding,
        classes=sequence.classes,
        positive_class=sequence.positive_class,
    )
    return ready, record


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
