"""Weights that make source samples stand for a target: target density over source density, at the source points.

Inputs are (..., samples, features), with any leading axes.
"""

import numpy as np

from cl_bench.online.kernels import gaussian_kernel
from cl_bench.online.regression import fit_logistic, with_squares


def discriminator_weights(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The odds of a classifier that tells target from source (Bickel, Brückner and Scheffer 2009)."""
    n, x = source.shape[-2], with_squares(np.concatenate([source, target], axis=-2))
    is_target = np.arange(x.shape[-2]) >= n
    log_odds = np.matvec(x[..., :n, :], fit_logistic(x, is_target, np.ones(x.shape[:-1]), penalty=5.0))
    return np.exp(log_odds.clip(max=30)) * n / target.shape[-2]


def kmm_weights(source: np.ndarray, target: np.ndarray, penalty: float = 1.0) -> np.ndarray:
    """Kernel mean matching (Huang et al. 2006): non-negative weights that match the kernel means.

    Departs from the paper: `penalty` pulls the weights towards 1, in place of the constraints on their sum.
    """
    n, kernel = source.shape[-2], gaussian_kernel(np.concatenate([source, target], axis=-2))
    gram, wanted = kernel[..., :n, :n] + penalty * np.eye(n), n * kernel[..., :n, n:].mean(-1) + penalty
    step, weights = 1 / gram.sum(-1).max(-1, keepdims=True), np.ones(source.shape[:-1])
    ahead = weights
    for iteration in range(80):  # Nesterov's projected gradient descent
        weights, before = (ahead - step * (np.matvec(gram, ahead) - wanted)).clip(min=0), weights
        ahead = weights + iteration / (iteration + 3) * (weights - before)
    return weights


def label_shift_weights(labels: np.ndarray, predicted: np.ndarray, predicted_on_target: np.ndarray) -> np.ndarray:
    """Black-box shift estimation (Lipton, Wang and Smola 2018). All three are (..., samples, classes)."""
    confusion = predicted.mT @ labels / labels.shape[-2]
    # Solved for the change from equal weights, which is also what an uninformative classifier then gives.
    shortfall = predicted_on_target.mean(-2) - predicted.mean(-2)
    return np.matvec(labels, (1 + np.matvec(np.linalg.pinv(confusion, rtol=0.01), shortfall)).clip(min=0))


def clipped(weights: np.ndarray, most: float) -> np.ndarray:
    """Scaled to mean 1 and then capped, which trades a little bias for much less variance."""
    return (weights / weights.mean(-1, keepdims=True).clip(min=1e-300)).clip(max=most)


def effective_sample_size(weights: np.ndarray) -> np.ndarray:
    """
    >>> float(effective_sample_size(np.array([1.0, 1.0, 0.0])))
    2.0
    """
    return weights.sum(-1) ** 2 / np.vecdot(weights, weights).clip(min=1e-300)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The self-normalised estimate of the values' mean on the target."""
    return np.vecdot(values, weights) / weights.sum(-1).clip(min=1e-300)
