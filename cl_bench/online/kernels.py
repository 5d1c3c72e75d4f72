"""The Gaussian kernel that kernel mean matching and the MMD test share."""

import numpy as np

from cl_bench.online.limits import require_fits


def gaussian_kernel(x: np.ndarray) -> np.ndarray:
    """(..., n, n) from (..., n, d), with the mean squared distance as the scale."""
    require_fits((*x.shape[:-1], x.shape[-2]), "The kernel", "learner.window or repeats")
    x = x - x.mean(-2, keepdims=True)
    lengths = np.vecdot(x, x)
    # Around their centre, points' mean squared distance is twice their mean squared length.
    scale = 2 * lengths.mean(-1, keepdims=True) + 1e-300
    # In place, as making another (n, n) array costs as much as the arithmetic on it.
    kernel = (2 / scale[..., None] * x) @ x.mT
    kernel -= (lengths / scale)[..., :, None]
    kernel -= (lengths / scale)[..., None, :]
    return np.exp(kernel, out=kernel)
