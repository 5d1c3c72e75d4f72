"""Where a run's results go, and which views of them are made."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import NonNegativeInt, PositiveInt

from cl_bench.options import Section


class WandbSettings(Section):
    prefix: ClassVar[str] = "wandb."

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    tags: tuple[str, ...] = ()


class RunSettings(Section):
    seed: NonNegativeInt = 0
    output_dir: Path = Path("outputs")
    resume: bool | Path = False
    threads: PositiveInt | None = None
    figures: bool = True
    quiet: bool = False
