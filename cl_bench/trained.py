"""A finished run, fresh from training or opened again from its folder."""

import copy
import pkgutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cl_bench.data.arrays import as_inputs
from cl_bench.data.image_cache import decode
from cl_bench.errors import ConfigError, DataError
from cl_bench.models import Classifier
from cl_bench.results.record import FILE_NAME, Record, RecordedRun, read_record
from cl_bench.scenarios import Spec
from cl_bench.strategies import Strategy
from cl_bench.strategies.composite import Composite, Strategies
from cl_bench.training.backbone import Backbone, new_backbone
from cl_bench.training.checkpoints import Checkpoints
from cl_bench.training.defaults import take_recorded_options
from cl_bench.training.learner import Learner
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.settings import TrainSettings

# A checkpoint restores what these describe. A node with any other such key cannot be rebuilt.
_NOT_OPTIONS = ("_target_", "_attributes_", "_variables_", "_layers_")


class Result(RecordedRun):
    """A run's `record` and `folder`, and what it learned."""

    def __init__(self, record: Record, folder: Path, load_learner: Callable[[], Learner]) -> None:
        super().__init__(record, folder)
        self._load_learner = load_learner

    @cached_property
    def learner(self) -> Learner:
        return self._load_learner()

    @property
    def model(self) -> Classifier:
        return self.learner.model

    @property
    def strategies(self) -> dict[str, Strategy]:
        return self.learner.strategy.members

    def predict(self, x: Any, task: int | None = None) -> Tensor:
        """The chosen output for each input, each file of a list of images, or each row of a table's DataFrame.

        The task setting needs the `task`, counted from 0.
        """
        if self.record.get("encoding") and hasattr(x, "columns"):
            from cl_bench.tables.encoding import encode
            from cl_bench.tables.reading import column_key

            x = encode(x.rename(columns=column_key), self.record["encoding"])
        spec = self.learner.spec
        if spec.pixels and isinstance(x, list) and x and all(isinstance(item, str | Path) for item in x):
            channels, height, width = spec.input_shape
            x = np.stack([decode(str(Path(file).expanduser()), (height, width), grey=channels == 1) for file in x])
        try:
            given = torch.as_tensor(x)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(
                f"predict takes an array, a tensor, a DataFrame or a list of image files ({error})."
            ) from error
        values = given if given.dtype == torch.uint8 else given.float()
        x = as_inputs(values.numpy(force=True), spec.pixels, spec.input_shape)
        if spec.setting == "task" and task not in range(spec.n_tasks):
            raise ConfigError(f"In the task setting, predict needs task=0..{spec.n_tasks - 1}, not {task}.")
        if tuple(x.shape[1:]) != spec.input_shape:
            raise ConfigError(
                f"predict takes a batch of inputs of shape {spec.input_shape}, not {tuple(given.shape[1:])}."
            )
        task = None if task is None else int(task)
        with self.model.evaluating(), torch.no_grad():
            chosen = [self.learner.choose(part.to(spec.device), task)[1] for part in x.split(self.model.rows_per_pass)]
        return torch.cat(chosen).to(given.device)


def load_run(
    folder: str | Path,
    model: Backbone | None = None,
    strategy: Strategies | None = None,
    device: torch.device | str = "cpu",
) -> Result:
    """Open a run's record and its predictor as of the last finished task. The data is not needed.

    The model and the strategy are rebuilt from the record where it names their classes. For any other,
    such as a module that was passed to `run` ready-made, pass an untrained one.
    """
    folder, device = Path(folder).expanduser(), torch.device(device)
    folder = folder.parent if folder.name == FILE_NAME else folder
    record = read_record(folder)

    def load_learner() -> Learner:
        checkpoints, config = Checkpoints(folder), record["config"]
        if (state := checkpoints.load(checkpoints.boundary, device)) is None:
            raise DataError(f"{folder} has no {checkpoints.boundary.name}, so only its record can be read.")
        backbone = model if model is not None else lambda: _rebuild(config["model"], nn.Module, "model")
        members = strategy or {name: _rebuild(node, Strategy, "strategy") for name, node in config["strategy"].items()}
        spec, settings = Spec(**state["spec"], device=device), TrainSettings.parse(config["train"])
        composite = Composite(copy.deepcopy(members))
        take_recorded_options(composite, config["strategy"])
        with globals_preserved(device):
            learner = Learner(new_backbone(backbone, record["seed"], device), composite, spec, settings, record["seed"])
        try:
            learner.load_state_dict(state["learner"])
        except (KeyError, RuntimeError) as error:
            raise ConfigError(f"The checkpoint in {folder} is not of this model and strategy: {error}") from error
        return learner

    return Result(record, folder, load_learner)


def _rebuild(node: dict[str, Any], kind: type, argument: str) -> Any:
    """Only classes of `kind` are called, so that opening someone's run cannot call whatever it names."""
    target = node["_target_"]
    options = {name: value for name, value in node.items() if name not in _NOT_OPTIONS}
    try:
        definition = pkgutil.resolve_name(target)
        if isinstance(definition, type) and issubclass(definition, kind):
            return definition(**options)
    except (ImportError, AttributeError, TypeError, ValueError):
        pass
    raise ConfigError(f"{target} cannot be rebuilt from the record. Pass one: load_run(folder, {argument}=...).")
