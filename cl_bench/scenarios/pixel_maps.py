"""Each task shows all the data with its pixels moved: rotated or permuted."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torchvision.transforms.functional import rotate

from cl_bench.data import Dataset
from cl_bench.errors import ConfigError
from cl_bench.options import checked
from cl_bench.scenarios.base import MAX_TASKS, Scenario, Slice

TaskCount = Annotated[int, Field(gt=0, le=MAX_TASKS)]


class PixelMap:
    """Output pixel i is input pixel `origin[i]`, or black where that is -1, in every channel."""

    def __init__(self, origin: Tensor) -> None:
        self.origin = origin.clamp(min=0)
        self.inside = None if origin.min() >= 0 else (origin >= 0).to(torch.uint8)

    def __call__(self, x: Tensor) -> Tensor:
        self.origin = self.origin.to(x.device)
        planes = x.reshape(-1, len(self.origin))
        moved = planes.gather(1, self.origin.expand_as(planes))
        if self.inside is not None:
            self.inside = self.inside.to(x.device)
            moved *= self.inside
        return moved.view(x.shape)


def _domain(name: str, dataset: Dataset, transform: PixelMap) -> Slice:
    classes = list(range(len(dataset.classes)))
    return Slice(name, classes, np.arange(len(dataset.train)), np.arange(len(dataset.test)), transform)


class Rotated(Scenario):
    """Turn the images anticlockwise, by one angle per task (Lopez-Paz and Ranzato 2017).

    Interpolation is nearest-neighbour, torchvision's default. Given a number of `tasks` in place of
    `angles`, the angles are drawn from the seed, uniformly in [0, 180).
    """

    name = "rotated"
    DEFAULT_ANGLES = (0.0, 90.0, 180.0)

    @checked
    def __init__(
        self,
        dataset: Dataset,
        angles: Annotated[Sequence[float], Field(min_length=1, max_length=MAX_TASKS)] | None = None,
        tasks: TaskCount | None = None,
        **common: Any,
    ) -> None:
        super().__init__(dataset, **common)
        self.require_images("Rotation")
        self.angles = tuple(angles or self.DEFAULT_ANGLES)
        self.drawn_angles = None if angles else tasks
        if angles and tasks not in (None, len(angles)):
            raise ConfigError(f"scenario.tasks={tasks} disagrees with the {len(self.angles)} scenario.angles.")

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        angles = rng.uniform(0, 180, self.drawn_angles).tolist() if self.drawn_angles else self.angles
        height, width = dataset.input_shape[1:]
        # Rotating an image of pixel numbers, once, tells where every pixel of every image goes.
        numbers = torch.arange(1, height * width + 1, dtype=torch.float64, device="cpu").view(1, height, width)
        names = [f"{angle:.4g}°" for angle in angles]
        return [
            _domain(
                name if names.count(name) == 1 else f"{name} (task {task + 1})",
                dataset,
                PixelMap(rotate(numbers, angle).flatten().long() - 1),
            )
            for task, (name, angle) in enumerate(zip(names, angles, strict=True))
        ]


class Permuted(Scenario):
    """Shuffle the pixels, by one permutation per task, drawn from the seed (Goodfellow et al. 2013)."""

    name = "permuted"

    @checked
    def __init__(self, dataset: Dataset, tasks: TaskCount = 5, **common: Any) -> None:
        super().__init__(dataset, **common)
        if dataset.frames is not None:
            self.require_images("Permuting")
        self.n_tasks = tasks

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        n_pixels = math.prod(dataset.input_shape[-2:])
        return [
            _domain(f"permutation {task + 1}", dataset, PixelMap(torch.from_numpy(rng.permutation(n_pixels))))
            for task in range(self.n_tasks)
        ]
