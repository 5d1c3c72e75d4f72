"""The config's keys that have a special part in a run's identity, its name or its comparison.

A key that is not listed here can change a result, and is shown wherever it sets a run apart.
"""

from typing import Any

from cl_bench.results.tracks import ONLINE, TASKS
from cl_bench.training.settings import TrainSettings

METHOD_SECTIONS = (*TASKS.method_fields, *ONLINE.method_fields)
DATA_SECTIONS = (TASKS.data_section, ONLINE.data_section)
ONLINE_SETTINGS = ("rounds", "repeats", "delay")
"""The fields of `OnlineSettings`, whose import would cost a run through tasks a fifth of a second."""

PROTOCOL_SECTIONS = ("scenario", *DATA_SECTIONS, "data", *ONLINE_SETTINGS)
"""These state the problem that was set."""

PATH_KEYS = {"dataset.path": "data", "stream.path": "data", "model.checkpoint": "weights"}
"""Each path, and the fingerprint that stands for it, so that a file can be moved."""

INCIDENTAL = {
    "data_dir",
    "dataset.cache",
    "dataset.data_dir",
    "dataset.download",
    "dataset.workers",
    "download",
    "figures",
    "objective",
    "output_dir",
    "quiet",
    "resume",
    "threads",
    "train.checkpoint_seconds",
    "wandb",
    "workers",
}
"""Where things are kept and how they are shown. The data and the weights are identified by their fingerprints."""

TRAINERS_VIEWS = (
    "trainer.default_root_dir",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.profiler",
)
"""Incidental too, and never described, as they may be any object."""

BESIDE_TRAINING = {"train.eval_every", "train.eval_batch_size", "trainer.accelerator"}
"""These are no part of the model, the optimiser or the budget, so a baseline may differ in them."""

SET_PER_METHOD = ("optimizer.lr", "train.outputs")
"""What a paper's protocol may tune for each method, while all still have one model, optimiser and budget."""

NOT_IN_NAMES = (
    "adaptation.action",
    "data",
    "model.layers",
    "optimizer.fused",
    "scenario.dataset",
    "scenario.name",
    "scenario.setting",
)
"""These are in a run's name already, or would tell a reader nothing."""

USUAL_VALUES: dict[str, Any] = {
    "model": "MLP",
    "optimizer": "Adam",
    "trainer.accelerator": "auto",
    "trainer.devices": 1,
    "trainer.precision": "32-true",
    **{f"train.{name}": field.default for name, field in TrainSettings.model_fields.items()},
}
"""The defaults that no constructor states."""


def section_of(key: str) -> str:
    return key.partition(".")[0]
