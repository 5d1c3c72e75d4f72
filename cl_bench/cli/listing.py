"""`list`: every choice, with what it is and the settings that it supports."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from hydra.utils import get_class
from omegaconf import OmegaConf
from tabulate import tabulate

from cl_bench.cli.catalog import Catalog, Choice
from cl_bench.cli.heavy_imports import import_training
from cl_bench.options import Setting


def print_list(catalog: Catalog, import_folders: list[Path]) -> None:
    sys.path.extend(map(str, [*import_folders, Path.cwd()]))
    import_training()
    for group, choices in catalog.items():
        rows = [
            [
                name,
                *([_support(group, name, choices)] if group in ("strategy", "scenario", "stream", "learner") else []),
                choice.description + ("" if choice.provider == "cl_bench" else f" [plugin: {choice.provider}]"),
            ]
            for name, choice in sorted(choices.items())
        ]
        table = tabulate(rows, tablefmt="plain", disable_numparse=True)
        print(f"{group}=", *(f"  {line}" for line in table.splitlines()), "", sep="\n")


def _target(group: str, name: str, choices: dict[str, Choice]) -> str:
    """The class that a choice names, itself or through the choice that it extends."""
    content: Any = OmegaConf.to_container(OmegaConf.load(choices[name].path))
    target = content.get("_target_") or content.get(group, {}).get("_target_")
    parent = next((entry for entry in content.get("defaults", []) if isinstance(entry, str) and entry in choices), None)
    return target or (_target(group, parent, choices) if parent else "")


def _support(group: str, name: str, choices: dict[str, Choice]) -> str:
    # One broken plugin should not hide the rest.
    with suppress(Exception):
        definition: Any = get_class(_target(group, name, choices))
        if group in ("stream", "learner"):
            return definition.kind if group == "stream" else ", ".join(definition.plays)
        if group == "scenario":
            return ", ".join(definition.settings)
        settings = "task" if "task_identity" in definition.needs else ", ".join(get_args(Setting))
        others = sorted(need.replace("_", " ") for need in definition.needs - {"task_identity"})
        return f"{settings}; needs {', '.join(others)}" if others else settings
    return "cannot be imported"
