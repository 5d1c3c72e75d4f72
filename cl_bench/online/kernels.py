"""The Gaussian kernel that kernel mean matching and the MMD test share."""

import numpy as np


def gaussian_kernel(x: np.ndarray) -> np.ndarray:
    """(..., n, n) from (..., n, d), with the mean squared distance as the scale."""
    x = x - x.mean(-2, keepdims=True)
    lengths = np.vecdot(x, x)
    distances = lengths[..., :, None] + lengths[..., None, :] - 2 * x @ x.mT
    return np.exp(-distances / (distances.mean((-2, -1), keepdims=True) + 1e-300))
