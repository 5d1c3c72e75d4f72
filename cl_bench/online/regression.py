"""Logistic regression, fitted for many repeats at once."""

import numpy as np
from scipy.special import expit

from cl_bench.online.limits import require_fits


def fit_logistic(x: np.ndarray, y: np.ndarray, weights: np.ndarray, penalty: float = 0.1, steps: int = 8) -> np.ndarray:
    """Coefficients (..., d), by Newton's method, from inputs (..., n, d) and 0/1 labels and weights (..., n)."""
    coefficients = np.zeros((*np.broadcast_shapes(x.shape[:-2], y.shape[:-1]), x.shape[-1]))
    require_fits((*coefficients.shape, x.shape[-1]), "A logistic fit", "repeats, or the number of the stream's inputs")
    for _ in range(steps):
        p = expit(np.matvec(x, coefficients))
        gradient = np.vecmat(weights * (p - y), x) + penalty * coefficients
        hessian = (x.mT * (weights * p * (1 - p))[..., None, :]) @ x + penalty * np.eye(x.shape[-1])
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        coefficients -= step
        # The error that is left is about the square of the last step.
        if np.abs(step).max() < 1e-3:
            break
    return coefficients


def with_squares(x: np.ndarray) -> np.ndarray:
    """Standardised inputs, their squares and a constant: enough to tell a change of mean or of spread."""
    z = (x - x.mean(-2, keepdims=True)) / (x.std(-2, keepdims=True) + 1e-12)
    return np.concatenate([z, z**2 - 1, np.ones_like(z[..., :1])], axis=-1)
