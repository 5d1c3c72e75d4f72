"""Keeps the jobs of a sweep to the GPUs that they were given."""

import os
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf, read_write

DRIVER_GPUS = "CL_BENCH_DRIVER_GPUS"
"""The variable that tells a job the `CUDA_VISIBLE_DEVICES` of the process that began its sweep."""


def assign_gpus(trainers: Sequence[dict[str, Any]], gpus: int) -> tuple[int, int]:
    """How many jobs with these `trainer` blocks fit on this machine's GPUs at once, and how many GPUs a worker sees.

    With 0 it sees them all, as a job that names its GPU, like `devices: [1]`, must for that number to hold.
    """
    wanted = [trainer.get("devices", 1) for trainer in trainers if gpus and trainer.get("accelerator") != "cpu"]
    named = {tuple(devices) for devices in wanted if isinstance(devices, list)}
    if named or not wanted:
        in_use = {gpu for devices in named for gpu in devices}
        return len(in_use) // max([1, *map(len, named)]), 0
    # Anything but a count, such as -1 or auto, stands for all.
    each = min(max(devices if _is_count(devices) else gpus for devices in wanted), gpus)
    return gpus // each, each


def processes_of(trainer: dict[str, Any]) -> int:
    """How many a job with this `trainer` block has on the CPU."""
    devices = trainer.get("devices", 1)
    return devices if _is_count(devices) else 1


def _is_count(devices: Any) -> bool:
    return isinstance(devices, int) and devices > 0


def show_only(gpus: range) -> None:
    """Keep this process, and those that it starts, to these of the GPUs that it can see."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[gpu] if visible else str(gpu) for gpu in gpus]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)


def confine_ray(launcher: DictConfig) -> None:
    """In the driver. Ray otherwise shows every GPU to a job that was given none, and all would take the first."""
    if "ray" in launcher:
        switch = "ray.init.runtime_env.env_vars.RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"
        with read_write(launcher):
            OmegaConf.update(launcher, switch, "1", force_add=True)


def confine_local_job(launcher: DictConfig) -> None:
    """In the job. submitit's local executor counts from GPU 0, whichever GPUs the driver was given."""
    if launcher._target_.endswith("submitit_launcher.LocalLauncher") and DRIVER_GPUS in os.environ:
        given = os.environ[DRIVER_GPUS].split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(given[: launcher.gpus_per_node or 0])
