"""Which kind of device a run uses."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning.accelerators import MPSAccelerator

from cl_bench.errors import ConfigError

_REMEDY = "Update the driver, or install a build of PyTorch for it"


def choose_accelerator(asked: Any, devices: Any = 1) -> Any:
    """Lightning's `accelerator`, with `auto` settled: CUDA, else MPS, else the CPU."""
    # Lightning has PyTorch ask NVML, which counts GPUs whether or not their driver will do, and is slow to find none.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    has_cuda = torch.cuda.is_available()
    if not has_cuda and torch.cuda.device_count() > 0:
        cause = f"This machine has an NVIDIA GPU whose driver PyTorch {torch.__version__} cannot use."
        if asked in ("cuda", "gpu"):
            raise ConfigError(f"{cause} {_REMEDY}, or set trainer.accelerator=cpu.")
        print(f"note: {cause} The run is on the CPU. {_REMEDY}.", file=sys.stderr)
    if asked != "auto":
        return asked
    if has_cuda:
        return "cuda"
    # A Mac has one GPU, so several devices are processes on its CPU.
    several = isinstance(devices, int) and devices > 1
    return "mps" if MPSAccelerator.is_available() and not several else "cpu"


def stays_on_cpu(options: Mapping[str, Any], device: torch.device, began_on: str) -> bool:
    """Whether a run that began on a Mac's CPU goes on there, and so ends with the bits of an unbroken one."""
    return options.get("accelerator", "auto") == "auto" and device.type == "mps" and began_on.startswith("cpu")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu ({torch.backends.cpu.get_cpu_capability()})" if device.type == "cpu" else device.type
