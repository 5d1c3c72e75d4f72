"""Fits a scenario's transforms and normalisation to its data, and refuses before training what cannot be right."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_bench.data import Dataset
from cl_bench.errors import ConfigError
from cl_bench.transforms import ColourJitter, CropAndFlip, Greyscale, ResizedCrop
from cl_bench.transforms.base import unit_floats
from cl_bench.transforms.config import BY_NAME, Steps, parse
from cl_bench.transforms.pipeline import Pipeline

_TRAIN = "scenario.train_transform"
_EVAL = "scenario.eval_transform"
_TRIAL_COPIES = 16


def fit_pipeline(dataset: Dataset, augment: bool, train_transform: Any, eval_transform: Any) -> Pipeline | None:
    """None where the model takes raw rows, or those of `scenario.augment`."""
    with _blamed_on(_TRAIN):
        training = parse(train_transform)
    with _blamed_on(_EVAL):
        evaluation = parse(eval_transform)
    if not (training or evaluation or dataset.whole_pictures):
        return None
    if augment and training:
        raise ConfigError(f"{_TRAIN} takes the place of scenario.augment. Set scenario.augment=false.")
    _require_suitable_data(dataset, training, evaluation)

    shape = dataset.input_shape
    raw_bytes = dataset.train.x.dtype == torch.uint8
    pipeline = Pipeline(shape, shape, (), evaluation, raw_bytes, dataset.whole_pictures)
    pipeline = replace(pipeline, model_shape=_evaluation_shape(pipeline, evaluation))
    if augment:
        training = (CropAndFlip(), *evaluation)
    elif not training or _needs_resizing(pipeline, training):
        training += evaluation
    with _blamed_on(_TRAIN):
        _try_out(pipeline, training)
    return replace(pipeline, training=training).signed()


def per_channel(mean: Any, std: Any, channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if not {np.size(mean), np.size(std)} <= {1, channels}:
        raise ConfigError(f"scenario.normalize takes [mean, std], each a number or {channels} of them.")
    return tuple(np.ravel(mean).tolist()), tuple(np.ravel(std).tolist())


def _require_suitable_data(dataset: Dataset, training: Steps, evaluation: Steps) -> None:
    if dataset.whole_pictures and not evaluation:
        raise ConfigError(
            f"With dataset.fit=whole the pictures differ in size, so {_EVAL} must give them one, "
            "such as [{resize:256},{centre_crop:224}]."
        )
    if dataset.lost_edges and any(map(_has_resized_crop, training)):
        raise ConfigError(
            "A resized crop is drawn from the whole picture, but some images lost their edges to fit dataset.size. "
            "Set dataset.fit=whole, or dataset.fit=crop to draw from what is left."
        )
    colours = dataset.input_shape[0] - dataset.whole_pictures
    changes_colour = any(isinstance(step, ColourJitter | Greyscale) for step in training)
    if changes_colour and (dataset.input_kind != "pixels" or colours not in (1, 3)):
        raise ConfigError(
            f"{_TRAIN} changes colours, which needs grey or RGB pixels, and {dataset.name} has {colours} channels of "
            f"{dataset.input_kind}. For floats that are pixels from 0 to 1, set dataset.kind=pixels."
        )


def _has_resized_crop(step: Any) -> bool:
    names = [type(function).__name__ for function in getattr(step, "functions", ())]
    return isinstance(step, ResizedCrop) or "RandomResizedCrop" in names


def _evaluation_shape(pipeline: Pipeline, evaluation: Steps) -> tuple[int, ...]:
    with _blamed_on(_EVAL):
        x = _try_out(pipeline, evaluation)
    first_copy = x[: len(x) // _TRIAL_COPIES]
    drawn = any(step.random for step in evaluation if type(step) in BY_NAME.values())
    if drawn or not torch.allclose(x, first_copy.repeat(_TRIAL_COPIES, 1, 1, 1), atol=1e-5):
        raise ConfigError(f"{_EVAL} must not be random. Move what is to {_TRAIN}.")
    if evaluation and x.shape[1:] == pipeline.raw_shape and not pipeline.raw_bytes:
        raise ConfigError(
            f"{_EVAL} keeps the shape of inputs that are floats, so that transformed inputs could not be told from "
            "raw ones. Apply it to the data beforehand, or store the pixels as bytes."
        )
    return tuple(x.shape[1:])


def _needs_resizing(pipeline: Pipeline, training: Steps) -> bool:
    """Whether the steps leave each image at its raw size, where the model takes another."""
    raw = pipeline.probe().split(1)
    rng = np.random.default_rng(0)
    before = [tuple(pipeline.apply((), row, rng).shape[1:]) for row in raw]
    with _blamed_on(_TRAIN):
        after = [tuple(pipeline.apply(training, row, rng).shape[1:]) for row in raw]
    if set(after) == {pipeline.model_shape}:
        return False
    if after != before:
        raise ConfigError(
            f"{_TRAIN} gives the shape {after[0]}, and evaluation has {pipeline.model_shape}. "
            f"Set {_EVAL} to give the same, as {{resize:{list(after[0][1:])}}} does."
        )
    return True


def _try_out(pipeline: Pipeline, steps: Steps) -> Tensor:
    raw = pipeline.probe().repeat(_TRIAL_COPIES, 1, 1, 1)
    x = unit_floats(pipeline.apply(steps, raw, np.random.default_rng(0)))
    if x.ndim != 4:
        raise ConfigError(f"it must give one image for each, not the shape {tuple(x.shape[1:])}.")
    if pipeline.raw_bytes and x.mean() > 2:
        raise ConfigError("it gives floats far above 1. Pixels are bytes, or floats from 0 to 1.")
    return x


@contextmanager
def _blamed_on(key: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ConfigError(f"{key}: {error}") from error
