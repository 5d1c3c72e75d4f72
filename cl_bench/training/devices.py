"""Which kind of device a run uses."""

import os
from typing import Any

import torch


def choose_accelerator(asked: Any) -> Any:
    has_gpu = torch.cuda.is_available()
    if not has_gpu:
        # Adam asks for a GPU at every step. As Lightning sets things, each time is a search for the driver.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    if asked != "auto":
        return asked
    return "cuda" if has_gpu else "cpu"


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu ({torch.backends.cpu.get_cpu_capability()})" if device.type == "cpu" else device.type
