"""A finished run, fresh from training or opened again from its folder."""

import copy
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cl_bench.data.array_inputs import as_inputs
from cl_bench.data.image_source import ImageFiles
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

# The last three describe what the code and the checkpoint restore. A node that was `_edited_` cannot be rebuilt.
_NOT_OPTIONS = ("_target_", "_args_", "_attributes_", "_variables_", "_layers_")


class Result(RecordedRun):
    """A run's `record` and `folder`, and what it learned."""

    callbacks: Sequence[Sequence[Any]]
    """For each fit that this process made, the copies of `trainer.callbacks` as it left them."""

    def __init__(
        self, record: Record, folder: Path, load_learner: Callable[[], Learner], callbacks: Sequence[Sequence[Any]] = ()
    ) -> None:
        super().__init__(record, folder)
        self.callbacks = callbacks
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

    @cached_property
    def classes(self) -> np.ndarray:
        """The data's own labels, in the order of the columns of `predict_proba` and `decision_function`."""
        if "classes" in self.record:
            return np.array(self.record["classes"])
        # An older record has them task by task, and a table's booleans as text.
        labels = {label for task in self.record["tasks"] for label in task["classes"]}
        if labels == {"False", "True"} and self.record.get("encoding"):
            return np.array([False, True])
        return np.array(sorted(labels, key=lambda label: (isinstance(label, str), label)))

    def predict(self, x: Any, task: int | None = None) -> Tensor | np.ndarray:
        """The label of each input, each file of a list of images, or each row of a table's DataFrame.

        Labels that are numbers come as a tensor, and text as an array. `task`, counted from 0, is needed in the
        task setting, and in the domain setting where each task has classes of its own.
        """
        columns = torch.cat([scores.argmax(1) for scores in self._class_scores(x, task)])
        labels = self.classes[columns.numpy()]
        return labels if labels.dtype.kind == "U" else torch.from_numpy(labels).to(_device_of(x))

    def predict_proba(self, x: Any, task: int | None = None) -> np.ndarray:
        """(inputs, classes): probabilities, which are 0 for a class that is not on offer."""
        if unfit := self._without_logits():
            raise ConfigError(
                f"The scores of {unfit[0]} rank the classes, but are not probabilities. Call decision_function."
            )
        return torch.cat([scores.softmax(1) for scores in self._class_scores(x, task)]).numpy()

    def decision_function(self, x: Any, task: int | None = None) -> np.ndarray:
        """(inputs, classes): the strategy's scores, which are minus infinity for a class that is not on offer."""
        return torch.cat(list(self._class_scores(x, task))).numpy()

    def predict_outputs(self, x: Any, task: int | None = None) -> Tensor:
        """The number of the model's output that is chosen for each input, which is what the record scores."""
        return torch.cat([scores.argmax(1) for scores in self._scores(x, task)]).to(_device_of(x))

    def _without_logits(self) -> list[str]:
        return [name for name, member in self.strategies.items() if not member.scores_are_logits]

    def _class_scores(self, x: Any, task: int | None) -> Iterator[Tensor]:
        outputs_by_class = self._outputs_by_class(task)
        # A class may have an output in each rotation. Their probabilities add up, and of other scores the best counts.
        pool = torch.amax if self._without_logits() else torch.logsumexp
        for scores in self._scores(x, task):
            padded = nn.functional.pad(scores.cpu().double(), (0, 1), value=-torch.inf)
            yield pool(padded[:, outputs_by_class], dim=2)

    def _outputs_by_class(self, task: int | None) -> Tensor:
        """A row for each of `classes`, with the outputs that stand for it, padded with -1."""
        spec = self.learner.spec
        column_of = {str(label): column for column, label in enumerate(self.classes.tolist())}
        pairs_by_task = [
            {(output, column_of[str(label)]) for output, label in zip(outputs, row["classes"], strict=True)}
            for outputs, row in zip(spec.task_outputs, self.record["tasks"], strict=True)
        ]
        pairs = set().union(*pairs_by_task)
        if len(dict(pairs)) < len(pairs):
            if task is None or task not in range(spec.n_tasks):
                raise ConfigError(
                    f"In this run's domain setting an output stands for another class in each task, so a label needs "
                    f"task=0..{spec.n_tasks - 1}, not {task}. predict_outputs gives the outputs without it."
                )
            pairs = pairs_by_task[int(task)]
        rows: list[list[int]] = [[] for _ in column_of]
        for output, column in sorted(pairs):
            rows[column].append(output)
        width = max(map(len, rows))
        return torch.tensor([row + [-1] * (width - len(row)) for row in rows])

    def _scores(self, x: Any, task: int | None) -> Iterator[Tensor]:
        """Batch by batch, a score for each of the model's outputs."""
        spec = self.learner.spec
        if spec.setting == "task" and task not in range(spec.n_tasks):
            raise ConfigError(f"In the task setting, predict needs task=0..{spec.n_tasks - 1}, not {task}.")
        task = None if task is None else int(task)
        inputs = self._inputs(x)
        with self.model.evaluating(), torch.no_grad():
            for part in inputs.split(self.model.rows_per_pass):
                yield self.learner.scores(spec.evaluation_inputs(part.to(spec.device)), task)

    def _inputs(self, x: Any) -> Tensor:
        if self.record.get("encoding"):
            if not hasattr(x, "columns"):
                names = list(self.record["encoding"])[:10]
                raise ConfigError(f"This run learned from a table. Pass a DataFrame with its columns, such as {names}.")
            from cl_bench.tables.encoding import encode_new
            from cl_bench.tables.reading import notation_of

            decimal = self.record["config"].get("dataset", {}).get("decimal", "point")
            x = encode_new(x, self.record["encoding"], notation_of(decimal, None))
        elif hasattr(x, "columns"):
            x = x.to_numpy(copy=True)
        spec = self.learner.spec
        images = len(spec.input_shape) == 3 and spec.input_kind == "pixels"
        if images and isinstance(x, list) and x and all(isinstance(item, str | Path) for item in x):
            files = [str(Path(file).expanduser()) for file in x]
            x = ImageFiles(files, spec.input_shape, spec.pixel_ranges, spec.whole_pictures)[:]
            spec = replace(spec, pixel_ranges=None)  # They are scaled already.
        try:
            given = torch.as_tensor(x)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(
                f"predict takes an array, a tensor, a DataFrame or a list of image files ({error})."
            ) from error
        values = given.float() if given.is_floating_point() else given
        x = as_inputs(values.numpy(force=True), spec.pixels, spec.input_shape, spec.pixel_ranges, spec.declared_kind)
        if tuple(x.shape[1:]) != spec.input_shape:
            raise ConfigError(
                f"predict takes a batch of inputs of shape {spec.input_shape}, not {tuple(given.shape[1:])}."
            )
        return x


def _device_of(x: Any) -> torch.device:
    return x.device if isinstance(x, Tensor) else torch.device("cpu")


def load_run(
    folder: str | Path,
    model: Backbone | None = None,
    strategy: Strategies | None = None,
    device: torch.device | str = "cpu",
    eval_transform: Any = None,
) -> Result:
    """Open a run's record and its predictor as of the last finished task. The data is not needed.

    Pretrained weights that did not change come from the hub again, or from the folder's `base-*.pt`.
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
        spec = spec.with_eval_transform(eval_transform)
        composite = Composite(copy.deepcopy(members))
        take_recorded_options(composite, config["strategy"])
        with globals_preserved(device):
            learner = Learner(new_backbone(backbone, record["seed"], device), composite, spec, settings, record["seed"])
        try:
            learner.load_state_dict(state["learner"])
        except torch.OutOfMemoryError:
            raise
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
            return getattr(definition, "without_weights", definition)(*node.get("_args_", ()), **options)
    except (ImportError, AttributeError, TypeError, ValueError):
        pass
    raise ConfigError(f"{target} cannot be rebuilt from the record. Pass one: load_run(folder, {argument}=...).")
