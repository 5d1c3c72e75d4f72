"""Arithmetic in double precision, which Apple's GPUs (MPS) lack. For them it is done on the CPU."""

import torch
from torch import Tensor


def device_for_doubles(device: torch.device) -> torch.device:
    return torch.device("cpu") if device.type == "mps" else device


def as_double(tensor: Tensor) -> Tensor:
    """In float64, on its own device if that has the type."""
    return tensor.to(device_for_doubles(tensor.device)).double()


def back_on(tensor: Tensor, device: torch.device) -> Tensor:
    """A result in float64, on the device, at the best precision that the device has."""
    return (tensor if device_for_doubles(device) == device else tensor.float()).to(device)
