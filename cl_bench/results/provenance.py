"""What a run was made with. Environment variables are never recorded, as they hold keys."""

import functools
import os
import platform
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = ("cl-bench", "torch", "torchvision", "pytorch-lightning", "hydra-core", "wandb", "numpy", "scipy")


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _git(folder: Path) -> dict[str, Any] | None:
    """The commit of the repository around `folder`, and whether its tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        status = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = lines[0].split()[-1]
    return {"commit": None if commit == "(initial)" else commit, "dirty": any(line[0] != "#" for line in lines)}


def environment(command: str | None, **more: Any) -> dict[str, Any]:
    return {
        "command": command or shlex.join(["python", *sys.orig_argv[1:]]),
        "python": platform.python_version(),
        "packages": {package: _version(package) for package in _PACKAGES},
        "git": _git(Path.cwd()),
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        **more,
    }


def typed_values(command: str) -> dict[str, str]:
    """The keys that a recorded command sets, in its order. The config alone cannot tell them from defaults.

    >>> typed_values("python -m cl_bench strategy=ewc '+model.hidden=[8, 8]'")
    {'strategy': 'ewc', 'model.hidden': '[8, 8]'}
    """
    try:
        words = shlex.split(command)
    except ValueError:  # A caller's own text, with a quote left open
        return {}
    pairs = (word.lstrip("+").partition("=") for word in words)
    return {key: value for key, equals, value in pairs if equals}
