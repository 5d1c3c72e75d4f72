"""Keeps the jobs of a sweep to the GPUs that they were given."""

import os
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf, read_write

DRIVER_GPUS = "CL_BENCH_DRIVER_GPUS"
"""The variable that tells a job the `CUDA_VISIBLE_DEVICES` of the process that began its sweep."""


def assign_gpus(trainers: Sequence[dict[str, Any]], gpus: int) -> tuple[int, bool]:
    """How many of this machine's GPUs jobs with these `trainer` blocks use, and whether a worker sees only its own.

    A job that names its GPU, as `devices: [1]` does, must see them all for that number to mean what it says.
    """
    on_gpu = [trainer for trainer in trainers if gpus and trainer.get("accelerator") != "cpu"]
    named = {str(trainer["devices"]) for trainer in on_gpu if isinstance(trainer.get("devices"), list)}
    if named or not on_gpu:
        return len(named), False
    return gpus, True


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
