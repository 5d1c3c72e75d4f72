"""Random subsets that keep each class's share."""

import numpy as np


def stratified_mask(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `count` rows; each label gets its proportional share, rounded by largest remainder.

    >>> labels = np.repeat([0, 1], [30, 10])
    >>> np.bincount(labels[stratified_mask(labels, 8, np.random.default_rng(0))]).tolist()
    [6, 2]
    """
    _, label_index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    quotas, remainders = np.divmod(sizes * min(count, len(labels)), max(len(labels), 1))
    quotas[np.argsort(-remainders, kind="stable")[: min(count, len(labels)) - quotas.sum()]] += 1
    shuffled = rng.permutation(len(labels))
    by_label = shuffled[np.argsort(label_index[shuffled], kind="stable")]
    rank_in_label = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    mask = np.zeros(len(labels), dtype=bool)
    mask[by_label] = rank_in_label < np.repeat(quotas, sizes)
    return mask


def fixed_test_mask(labels: np.ndarray, share: float, tasks: np.ndarray | None = None) -> np.ndarray:
    """The test rows of data that comes unsplit: the same for every seed, like a published split."""
    if tasks is not None:
        labels, tasks = (np.unique(column, return_inverse=True)[1] for column in (labels, tasks))
        labels = labels + len(labels) * tasks
    return stratified_mask(labels, round(share * len(labels)), np.random.default_rng(0))
