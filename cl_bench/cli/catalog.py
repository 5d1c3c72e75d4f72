"""The choices that the config folder offers, read without Hydra."""

import textwrap
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the folder inside the package; a checkout has it beside the package.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("scenario", "strategy", "dataset", "model", "optimizer", "metrics")


def choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_FOLDER / group).glob("*.yaml"))


def choices_text() -> str:
    lines = (f"  {group + '=':<12}{', '.join(choices(group))}" for group in GROUPS)
    return "\n".join(textwrap.fill(line, 105, subsequent_indent=" " * 14) for line in lines)
