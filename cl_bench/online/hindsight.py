"""The best fixed action in hindsight, exactly, from sums whose size does not grow with the rounds."""

from typing import Any

import numpy as np

from cl_bench.online.limits import require_fits


class Hindsight:
    """`add` takes (rounds, repeats, ...) arrays; the others answer for each repeat."""

    def add(self, truth: np.ndarray, context: Any) -> None:
        raise NotImplementedError

    def best(self) -> np.ndarray:
        raise NotImplementedError

    def total_loss(self) -> np.ndarray:
        """What the best action has lost over all the rounds."""
        raise NotImplementedError


class NearestMean(Hindsight):
    """For `scale * |x - target|^2` in a box."""

    def __init__(self, shape: tuple[int, int], low: float, high: float, scale: float) -> None:
        self.low, self.high, self.scale = low, high, scale
        self.count, self.total, self.squares = np.zeros((shape[0], 1)), np.zeros(shape), np.zeros(shape)

    def add(self, truth: np.ndarray, context: Any) -> None:
        self.count += len(truth)
        self.total += truth.sum(0)
        self.squares += np.square(truth).sum(0)

    def best(self) -> np.ndarray:
        return (self.total / self.count.clip(min=1)).clip(self.low, self.high)

    def total_loss(self) -> np.ndarray:
        best = self.best()
        return self.scale * (self.squares - 2 * best * self.total + self.count * best**2).sum(1)


class Median(Hindsight):
    """For `|x - target|`, where every target is one of `levels`."""

    def __init__(self, repeats: int, levels: np.ndarray) -> None:
        self.levels, self.counts = levels[None], np.zeros((repeats, len(levels)))

    def add(self, truth: np.ndarray, context: Any) -> None:
        np.add.at(self.counts, (np.arange(len(self.counts)), np.searchsorted(self.levels[0], truth[..., 0])), 1)

    def best(self) -> np.ndarray:
        below = self.counts.cumsum(1)
        return self.levels[0, (2 * below >= below[:, -1:]).argmax(1)][:, None]

    def total_loss(self) -> np.ndarray:
        return (self.counts * np.abs(self.levels - self.best())).sum(1)


class BestCorner(Hindsight):
    """For a linear loss on the box [-1, 1]^d."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.total = np.zeros(shape)

    def add(self, truth: np.ndarray, context: Any) -> None:
        self.total += truth.sum(0)

    def best(self) -> np.ndarray:
        return -np.sign(self.total)

    def total_loss(self) -> np.ndarray:
        return (self.best() * self.total).sum(1)


class BestChoice(BestCorner):
    """For choosing among experts, arms or items. `attention` weighs a slate's positions, the first the most."""

    def __init__(self, shape: tuple[int, int], attention: np.ndarray | None = None) -> None:
        super().__init__(shape)
        self.attention = np.ones(1) if attention is None else attention

    def best(self) -> np.ndarray:
        weights = np.zeros_like(self.total)
        np.put_along_axis(weights, self.total.argsort(1)[:, : len(self.attention)], self.attention, axis=1)
        return weights


class LeastSquares(Hindsight):
    """For `(x . context - target)^2 / 2` on the box [-1, 1]^d."""

    def __init__(self, shape: tuple[int, int]) -> None:
        require_fits((*shape, shape[1]), "The best fixed model", "stream.dimensions or repeats")
        self.gram, self.moment, self.squares = np.zeros((*shape, shape[1])), np.zeros(shape), np.zeros(shape[0])

    def add(self, truth: np.ndarray, context: Any) -> None:
        self.gram += context.transpose(1, 2, 0) @ context.transpose(1, 0, 2)
        self.moment += (context * truth).sum(0)
        self.squares += np.square(truth).sum((0, 2))

    def best(self) -> np.ndarray:
        gram = self.gram + 1e-9 * np.eye(self.gram.shape[1])
        best = np.linalg.solve(gram, self.moment[..., None])[..., 0]
        for repeat in np.flatnonzero(np.abs(best).max(1) > 1):
            from scipy.optimize import lsq_linear

            root = np.linalg.cholesky(gram[repeat]).T
            best[repeat] = lsq_linear(root, root @ best[repeat], bounds=(-1, 1), method="bvls").x
        return best

    def total_loss(self) -> np.ndarray:
        best = self.best()
        return (np.vecdot(best, np.matvec(self.gram, best) - 2 * self.moment) + self.squares) / 2
