"""Random subsets that keep each class's share."""

import copy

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


def share_of_each(parts: np.ndarray, labels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Choose a stratified share of each part's rows. Which ones depends on that part's rows alone."""
    _, part_index, sizes = np.unique(parts, return_inverse=True, return_counts=True)
    mask = np.zeros(len(labels), dtype=bool)
    for rows in np.split(part_index.argsort(kind="stable"), np.cumsum(sizes)[:-1]):
        mask[rows] = stratified_mask(labels[rows], round(share * len(rows)), copy.deepcopy(rng))
    return mask


def fixed_test_mask(labels: np.ndarray, share: float, tasks: np.ndarray | None = None) -> np.ndarray:
    """The test rows of data that comes unsplit: the same for every seed, like a published split."""
    rng = np.random.default_rng(0)
    if tasks is None:
        return stratified_mask(labels, round(share * len(labels)), rng)
    return share_of_each(tasks, labels, share, rng)
