"""Opens W&B runs that never prompt, and that send nothing when they are offline."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cl_bench.errors import ConfigError
from cl_bench.results.settings import WandbSettings

DEFAULT_PROJECT = "cl_bench"
PATIENCE_SECONDS = 30
_MODES = {
    "online": "online",
    "run": "online",
    "shared": "online",
    "offline": "offline",
    "dryrun": "offline",
    "disabled": "disabled",
}


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def choose_mode(settings: WandbSettings) -> str:
    """The config decides; then WANDB_MODE; then whether a key is configured."""
    asked = settings.mode if settings.mode != "auto" else os.environ.get("WANDB_MODE") or "auto"
    if asked != "auto" and asked not in _MODES:
        raise ConfigError(f"WANDB_MODE={asked} is not one of online, offline, disabled.")
    mode = _MODES.get(asked)
    if mode in ("offline", "disabled"):
        return mode
    # W&B reads this once, at its first use, and reports usage even from offline runs unless it is off.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        has_key = wandb.run is not None or wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise ConfigError(f"W&B's credentials are not usable: {error} Mend them, or set wandb.mode=offline.") from error
    if mode == "online" and not has_key:
        raise ConfigError(
            "W&B is set to online, but no key is configured. Run `wandb login`, or set wandb.mode=offline."
        )
    return "online" if has_key else "offline"


def open_run(mode: str, settings: WandbSettings, folder: Path, **details: Any) -> Any:
    if mode == "offline":
        os.environ["WANDB_ERROR_REPORTING"] = "false"
    import wandb

    return wandb.init(
        mode=mode,  # type: ignore[arg-type]
        dir=folder.resolve(),  # W&B's background service may have another working directory.
        project=settings.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT,
        entity=settings.entity,
        reinit="create_new",
        settings=wandb.Settings(silent=True, console="off", init_timeout=PATIENCE_SECONDS),
        **details,
    )


def staging_in(folder: Path) -> Any:
    """While tables are logged: W&B otherwise keeps their files outside the run's folder until they are synced."""
    return environment(WANDB_DATA_DIR=str(folder.resolve() / "wandb"))


def whereabouts(run: Any) -> str:
    if run.offline:
        return f"W&B is offline. To upload: wandb sync {shlex.quote(str(Path(run.dir).parent))}"
    return f"W&B: {run.url}"
