"""The global generators, which dropout, weight initialisation and outside code draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_globals(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)  # The run's GPU is not the current one until Lightning makes it so.
    elif device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def global_state(device: torch.device) -> dict[str, Any]:
    """The state of each generator, as a checkpoint can store it."""
    kind, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "device": None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device),
        "device_type": device.type,
    }


def set_global_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].cpu())
    # One kind of device cannot take another's state. Checkpoints of format 1 do not name the kind.
    same_kind = state.get("device_type", device.type) == device.type
    if device.type != "cpu" and same_kind and state["device"] is not None:
        torch.get_device_module(device).set_rng_state(state["device"].cpu(), device)


@contextmanager
def globals_preserved(device: torch.device) -> Iterator[None]:
    """Whatever the block draws, the code after it draws what it would have drawn anyway."""
    state = global_state(device)
    try:
        yield
    finally:
        set_global_state(state, device)
