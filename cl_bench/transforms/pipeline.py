"""The two ways from a data set's raw rows to a model's inputs: for training, and for everything else."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from cl_bench.errors import ConfigError
from cl_bench.transforms.base import unit_floats
from cl_bench.transforms.config import Steps, parse, stored

_SIGNATURE_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Pipeline:
    """A run's transforms. Steps are None in a stored run whose checkpoint could not hold them.

    Where there are evaluation steps, both ways end in floats of `model_shape`. Raw rows have another shape, or are
    bytes, so a batch itself shows whether it has been transformed.
    """

    raw_shape: tuple[int, ...]
    model_shape: tuple[int, ...]
    training: Steps | None
    evaluation: Steps | None
    raw_bytes: bool
    whole_pictures: bool = False
    """Whether each raw row is a picture of its own size, with a last channel that marks where it lies."""
    signature: tuple[float, ...] = ()
    """What the evaluation steps make of a fixed image, by which a stored run knows them again."""

    def for_training(self, raw: Tensor, rng: np.random.Generator) -> Tensor:
        if self.training is None:
            raise ConfigError("This run's scenario.train_transform is an object that its checkpoint cannot hold.")
        x = self.apply(self.training, raw, rng)
        if x.shape[1:] != self.model_shape:
            raise ConfigError(
                f"scenario.train_transform must always give the shape {self.model_shape}, not {tuple(x.shape[1:])}."
            )
        return x if self.evaluation == () else unit_floats(x)

    def for_evaluation(self, raw: Tensor) -> Tensor:
        if self.evaluation is None:
            raise ConfigError(
                "This run's scenario.eval_transform is an object that its checkpoint cannot hold. "
                "Pass it again: load_run(folder, eval_transform=...)."
            )
        if not self.evaluation:
            return raw
        if not len(raw):
            return torch.empty(0, *self.model_shape, device=raw.device)
        return unit_floats(self.apply(self.evaluation, raw, np.random.default_rng(0)))

    def is_raw(self, x: Tensor) -> bool:
        return x.shape[1:] == self.raw_shape and (self.raw_shape != self.model_shape or x.dtype == torch.uint8)

    def apply(self, steps: Steps, raw: Tensor, rng: np.random.Generator) -> Tensor:
        results = []
        for x in _pictures(raw) if self.whole_pictures else [raw]:
            for step in steps:
                x = step(x, rng)
            results.append(x)
        return results[0] if len(results) == 1 else torch.cat(results)

    def probe(self) -> Tensor:
        """Fixed raw rows with both detail and gradients: one, or a wide and a tall whole picture."""
        channels, height, width = self.raw_shape
        noise = np.random.RandomState(0).randint(64, size=(1, *self.raw_shape))
        slopes = np.linspace(0, 1, height)[:, None] * np.linspace(32, 191, channels * width).reshape(channels, 1, -1)
        rows = torch.from_numpy((noise + slopes).astype(np.uint8))
        if self.whole_pictures:
            rows = rows.repeat(2, 1, 1, 1)
            rows[:, -1] = 0
            rows[0, -1, : (height + 1) // 2] = 255
            rows[1, -1, :, : (width + 2) // 3] = 255
        return rows if self.raw_bytes else unit_floats(rows)

    def signed(self) -> Self:
        x = self.for_evaluation(self.probe())
        roughness = x.diff(dim=3).abs().sum() / x.numel()
        return replace(self, signature=(*adaptive_avg_pool2d(unit_floats(x), 4).flatten().tolist(), float(roughness)))

    def with_evaluation(self, given: Any) -> Self:
        """A stored run's pipeline, with the evaluation transform that its user has passed again."""
        restored = replace(self, evaluation=parse(given)).signed()
        same = restored.for_evaluation(self.probe()).shape[1:] == self.model_shape
        if not (same and np.allclose(restored.signature, self.signature, rtol=0, atol=_SIGNATURE_TOLERANCE)):
            raise ConfigError("This eval_transform gives other inputs than the one that the run was evaluated with.")
        return restored

    def plain(self) -> dict[str, Any]:
        both = {"training": self.training, "evaluation": self.evaluation}
        return vars(self) | {name: None if steps is None else stored(steps) for name, steps in both.items()}

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        held = [name for name in ("training", "evaluation") if values[name] is not None]
        parsed: dict[str, Any] = {name: parse(values[name]) for name in held}
        return cls(**values | parsed)


def _pictures(raw: Tensor) -> Iterator[Tensor]:
    """Each row's picture, as a batch of one."""
    heights = raw[:, -1, :, 0].count_nonzero(1).tolist()
    widths = raw[:, -1, 0].count_nonzero(1).tolist()
    for row, height, width in zip(raw, heights, widths, strict=True):
        yield row[None, :-1, :height, :width]
