"""Independent random streams, each derived from the run's seed and a purpose."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """The stream for one purpose. Drawing from it never shifts another purpose's draws.

    >>> bool(generator(0, "batches", 1).random() == generator(0, "batches", 1).random())
    True
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *position)))


def derived_seed(seed: int, purpose: str, *position: int) -> int:
    return int(generator(seed, purpose, *position).integers(2**63))
