"""The choices that the built-in and plugin config folders offer, read without Hydra."""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

from cl_bench.errors import ConfigError
from cl_bench.installed import installed_plugins
from cl_bench.results.tracks import ONLINE

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the folder inside the package; a checkout has it beside the package.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
ONLINE_GROUPS = ONLINE.name_fields
GROUPS = ("scenario", "strategy", "dataset", "model", "optimizer", "metrics", "experiment", *ONLINE_GROUPS)


@dataclass(frozen=True)
class Choice:
    path: Path
    provider: str

    @property
    def description(self) -> str:
        """The file's first comment."""
        comments = (line[1:].strip() for line in self.path.read_text("utf-8-sig").splitlines() if line.startswith("#"))
        return next((comment for comment in comments if comment and not comment.startswith("@package")), "")


Catalog = dict[str, dict[str, Choice]]


def installed_folders() -> dict[str, Path]:
    """The config folder of each installed plugin: the package that its entry point names."""
    folders = {}
    for entry in installed_plugins():
        try:
            spec = importlib.util.find_spec(entry.module)
        except ImportError as error:
            raise ConfigError(f"The plugin {entry.name} cannot be imported: {error}.") from error
        if spec is None or not spec.submodule_search_locations:
            raise ConfigError(f"The plugin {entry.name} names {entry.module}, which is not a package of YAML files.")
        folders[f"{entry.name} ({entry.module})"] = Path(next(iter(spec.submodule_search_locations)))
    return folders


def read_catalog(plugin_folders: dict[str, Path]) -> Catalog:
    """By group and name. Hydra would silently pick one of two files with one name, so that is an error."""
    catalog: Catalog = {group: {} for group in GROUPS}
    for provider, folder in {"cl_bench": CONFIG_FOLDER, **plugin_folders}.items():
        if not folder.is_dir():
            raise ConfigError(f"The config folder {folder} does not exist.")
        for group, choices in catalog.items():
            for path in sorted((folder / group).glob("*.yaml")):
                first = choices.setdefault(path.stem, Choice(path, provider))
                if not first.path.samefile(path):
                    raise ConfigError(
                        f"{group}={path.stem} is defined twice: in {first.path} and in {path}. Rename one."
                    )
                if provider != "cl_bench":
                    _require_own_package(path, group)
    return catalog


def declared_package(text: str) -> str | None:
    """Where a YAML file's first line tells Hydra to put its keys."""
    header = re.match(r"# *@package +(\S+)", text)
    return header[1] if header else None


def _require_own_package(path: Path, group: str) -> None:
    """A copied file that kept its first line would run under the other file's name."""
    package = declared_package(path.read_text("utf-8-sig")) or ""
    if package.startswith(f"{group}.") and package != f"{group}.{path.stem}":
        raise ConfigError(f"{path} names {package} in its first line. Make that {group}.{path.stem}.")
