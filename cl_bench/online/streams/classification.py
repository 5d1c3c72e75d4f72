"""Predict a label, then learn it, while the data shifts."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from cl_bench.online.streams.base import Block, Kind, Stream
from cl_bench.options import Fraction, checked

Proportion = Annotated[float, Field(gt=0, lt=1)]


class Classification(Stream):
    """A context's last entry is 1, for the intercept. The loss is 1 for a wrong label, and otherwise 0.

    Truths and actions are probabilities: one for two classes, and otherwise one per class.
    """

    kind: Kind = "classification"
    outputs = 1

    @staticmethod
    def label(probabilities: np.ndarray) -> np.ndarray:
        return (probabilities[..., 0] > 0.5).astype(int) if probabilities.shape[-1] == 1 else probabilities.argmax(-1)

    def loss(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        # NaN is not a prediction of class 0.
        return (self.label(action) != self.label(truth)) + 0 * action[..., 0]

    def log_density(self, context: np.ndarray, truth: np.ndarray, times: np.ndarray) -> np.ndarray | None:
        """Of (repeats, samples, ...) at each sample's time, up to what does not change; None if unknown."""
        return None

    def _block(self, x: np.ndarray, labels: np.ndarray, best: np.ndarray, group: Any = None) -> Block:
        context = np.concatenate([x, np.ones_like(x[..., :1])], axis=-1)
        return Block(labels[..., None].astype(float), context, best[..., None].astype(float), group=group)


class ConceptDrift(Classification):
    """The label is a noisy side of a plane, which turns by a right angle at each change. The inputs never change.

    A change is `abrupt`, `gradual` (over `transition` rounds the new plane decides ever more often), or
    `recurring` (two planes take turns). With `affects=minority`, only the share `minority` changes.
    """

    groups = ("majority", "minority")

    @checked
    def __init__(
        self,
        drift: Literal["abrupt", "gradual", "recurring"] = "abrupt",
        dimensions: Annotated[int, Field(ge=2)] = 5,
        noise: Fraction = 0.05,
        changes: NonNegativeInt = 3,
        transition: PositiveInt = 200,
        affects: Literal["all", "minority"] = "all",
        minority: Proportion = 0.1,
    ) -> None:
        self.drift, self.width, self.noise, self.changes = drift, dimensions + 1, noise, changes
        self.transition, self.affects, self.minority = transition, affects, minority

    def setup(self, rounds: int, repeats: int, rng: np.random.Generator) -> None:
        super().setup(rounds, repeats, rng)
        self.normals = rng.normal(size=(len(self.change_points) + 1, repeats, self.width - 1))
        for earlier, later in zip(self.normals, self.normals[1:], strict=False):
            later -= earlier * (np.vecdot(earlier, later) / np.vecdot(earlier, earlier))[:, None]

    def draw(self, times: np.ndarray) -> Block:
        shape = (len(times), self.repeats)
        x, (in_minority, flip, lag) = self.rng.normal(size=(*shape, self.width - 1)), self.rng.random((3, *shape))
        group = (in_minority < self.minority).astype(int)
        phase = self.phase(times[:, None] - lag * (self.transition if self.drift == "gradual" else 0))
        phase = (phase % 2 if self.drift == "recurring" else phase) * (group if self.affects == "minority" else 1)
        side = np.vecdot(x, self.normals[phase, np.arange(self.repeats)]) > 0
        return self._block(x, side ^ (flip < self.noise), side, group)


class CovariateShift(Classification):
    """The label is always the side of one parabola, but the inputs move between its arms, `shift` apart.

    No line fits both arms, which is what lets importance weights help a linear model.
    """

    width = 3

    @checked
    def __init__(self, shift: NonNegativeFloat = 1.5, noise: Fraction = 0.02, changes: NonNegativeInt = 3) -> None:
        self.shift, self.noise, self.changes = shift, noise, changes

    def _centre(self, times: np.ndarray) -> np.ndarray:
        return self.shift * (self.phase(times) % 2 - 0.5)

    def draw(self, times: np.ndarray) -> Block:
        x = self.rng.normal(size=(len(times), self.repeats, 2))
        x[..., 0] += self._centre(times)[:, None]
        side = x[..., 1] > x[..., 0] ** 2 - 1
        return self._block(x, side ^ (self.rng.random(side.shape) < self.noise), side)

    def log_density(self, context: np.ndarray, truth: np.ndarray, times: np.ndarray) -> np.ndarray:
        return -np.square(context[..., 0] - self._centre(times)) / 2


class LabelShift(Classification):
    """Two fixed, overlapping classes, of which the second has the share `prior`, then 1 - `prior`, in turn."""

    width = 3

    @checked
    def __init__(
        self, prior: Proportion = 0.2, separation: NonNegativeFloat = 0.8, changes: NonNegativeInt = 3
    ) -> None:
        self.prior, self.separation, self.changes = prior, separation, changes

    def _prior(self, times: np.ndarray) -> np.ndarray:
        return np.where(self.phase(times) % 2, 1 - self.prior, self.prior)

    def draw(self, times: np.ndarray) -> Block:
        prior, x = self._prior(times)[:, None], self.rng.normal(size=(len(times), self.repeats, 2))
        labels = self.rng.random(x.shape[:2]) < prior
        x[..., 0] += np.where(labels, self.separation, -self.separation)
        return self._block(x, labels, 2 * self.separation * x[..., 0] > np.log((1 - prior) / prior))

    def log_density(self, context: np.ndarray, truth: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.log(np.where(truth[..., 0] > 0.5, self._prior(times), 1 - self._prior(times)))
