"""Opens and closes W&B runs that follow W&B's own settings, never prompt, and never wait for ever."""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cl_bench.errors import ConfigError, DataError
from cl_bench.results.record import read_record
from cl_bench.results.settings import WandbSettings

DEFAULT_PROJECT = "cl_bench"
PATIENCE_SECONDS = 30
FINISH_SECONDS = 60
PASSED_ON = (
    "WANDB_BASE_URL",
    "WANDB_DIR",
    "WANDB_ENTITY",
    "WANDB_FINISH_TIMEOUT",
    "WANDB_INIT_TIMEOUT",
    "WANDB_JOB_TYPE",
    "WANDB_MODE",
    "WANDB_NAME",
    "WANDB_NOTES",
    "WANDB_PROJECT",
    "WANDB_RUN_GROUP",
    "WANDB_TAGS",
)
"""What a launcher's workers need of the driver's environment. Never the key, as launchers write these to disk."""
_MODES = {
    "online": "online",
    "run": "online",
    "shared": "shared",
    "offline": "offline",
    "dryrun": "offline",
    "disabled": "disabled",
}
_opened_ids: set[str] = set()


def given_settings() -> dict[str, Any]:
    """What the user has told W&B: in its settings files, its environment variables, or `wandb.setup`."""
    # W&B reads this once, at its first use, and reports usage even from offline runs unless it is off.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        settings = wandb.setup().settings
    except (wandb.Error, ValueError) as error:
        reason = " ".join(str(error).split("For further information")[0].split())
        raise ConfigError(
            f"W&B cannot start: {reason} Check its WANDB_ variables, or set wandb.mode=disabled."
        ) from error
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def choose_mode(settings: WandbSettings) -> str:
    """The config decides; then the user's open run; WANDB_MODE; W&B's settings files; and whether there is a key."""
    asked = settings.mode if settings.mode != "auto" else os.environ.get("WANDB_MODE") or "auto"
    if asked != "auto" and asked not in _MODES:
        raise ConfigError(f"WANDB_MODE={asked} is not one of online, offline, disabled.")
    if settings.mode == "auto" and (users_run := _open_users_run()) is not None:
        asked = users_run.settings.mode
    mode = _MODES.get(asked)
    if mode in ("offline", "disabled"):
        return mode
    given = given_settings()
    mode = mode or _MODES.get(given.get("mode", "auto"))
    if mode in ("offline", "disabled"):
        return mode
    has_key = _has_key()
    if mode and not has_key:
        raise ConfigError(
            "W&B is set to online, but no key is configured. Run `wandb login`, or set wandb.mode=offline."
        )
    return mode or ("online" if has_key else "offline")


def _has_key() -> bool:
    import wandb

    if wandb.run is not None:  # `login` then declines to look.
        return True
    try:
        # W&B looks for no key while its own setting is offline. Unless silent, it also asks the server whose key
        # this is, and a request that a dead server leaves open can keep W&B's service from ever ending.
        with overriding(mode="online", silent=True):
            return wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise ConfigError(f"W&B's credentials are not usable: {error} Mend them, or set wandb.mode=offline.") from error


@contextmanager
def overriding(**values: Any) -> Iterator[None]:
    """Changes W&B's global settings for a while, and leaves no sign that they were given."""
    import wandb

    settings = wandb.setup().settings
    before = {name: getattr(settings, name) for name in values}
    unset = values.keys() - settings.model_fields_set
    settings.update_from_dict(values)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(settings, name, value)
        settings.model_fields_set.difference_update(unset)


def _open_users_run() -> Any:
    return getattr(sys.modules.get("wandb"), "run", None)


def find_users_run(settings: WandbSettings) -> Any:
    """The run of the user's own `wandb.init()`, if one is open and no `wandb.*` key asks for something else."""
    run = _open_users_run()
    if run is None:
        return None
    agrees = (
        settings.mode in ("auto", "offline" if run.offline else "online")
        and settings.project in (None, run.project)
        and settings.entity in (None, run.entity)
    )
    return run if agrees else None


def refuse_used_id(settings: WandbSettings) -> None:
    if os.environ.get("WANDB_RUN_ID") in _opened_ids:
        refuse_shared_id(settings)


def refuse_shared_id(settings: WandbSettings) -> None:
    """For a run that is one of several: W&B would mix their curves under the one id."""
    if os.environ.get("WANDB_RUN_ID") and choose_mode(settings) != "disabled":
        raise ConfigError(
            f"WANDB_RUN_ID={os.environ['WANDB_RUN_ID']} names one W&B run, and there are several here. Unset it, "
            "or under `wandb agent` make one run per trial. From Python, a `wandb.init()` of your own can hold several."
        )


def open_run(
    mode: str, settings: WandbSettings, folder: Path, defaults: dict[str, Any] | None = None, **details: Any
) -> Any:
    """A new run. `details` go to `wandb.init`; `defaults`, of `wandb.Settings`, give way to the user's settings."""
    if mode == "offline":
        os.environ["WANDB_ERROR_REPORTING"] = "false"
    given = given_settings()
    import wandb

    defaults = {
        "project": DEFAULT_PROJECT,
        "silent": True,
        "console": "off",
        "init_timeout": PATIENCE_SECONDS,
        "finish_timeout": FINISH_SECONDS,
        **(defaults or {}),
    }
    unset = {name: value for name, value in defaults.items() if given.get(name) is None}
    # A trial belongs to its sweep's project, and W&B warns of any other.
    project = None if given.get("sweep_id") else settings.project or os.environ.get("WANDB_PROJECT")
    run = wandb.init(
        mode=mode,  # type: ignore[arg-type]
        dir=Path(given.get("root_dir", folder)).resolve(),  # W&B's service may have another working directory.
        project=project,
        entity=settings.entity,
        reinit="create_new",
        settings=wandb.Settings(**unset, finish_timeout_raises=True),
        **details,
    )
    _opened_ids.add(run.id)
    return run


def close_run(run: Any, exit_code: int = 0) -> bool:
    """Finish the run, and say whether the server has all that it was sent."""
    try:
        run.finish(exit_code=exit_code)
    except TimeoutError:
        return False
    # A refusal, as of a key revoked in mid-run, ends the upload without an exception. Only W&B's log tells of it.
    return run.offline or b"filestream: fatal error" not in Path(run.settings.log_internal).read_bytes()


@contextmanager
def uploading(run: Any) -> Iterator[Any]:
    """Closes a run that is quick to make again, and stops with a message if the server does not take it."""
    import wandb

    advice = "Try again, or with WANDB_MODE=offline and `wandb sync` later."
    try:
        yield run
    except wandb.Error as error:
        raise DataError(f"W&B failed: {str(error).splitlines()[0]} {advice}") from error
    finally:
        arrived = close_run(run)
    if not arrived:
        raise DataError(f"W&B's server did not take all of the run. {advice}")


@contextmanager
def staging_in(folder: Path) -> Iterator[None]:
    """While tables are logged: W&B otherwise keeps their files outside the run's folder until they are synced."""
    if "WANDB_DATA_DIR" in os.environ:
        yield
        return
    os.environ["WANDB_DATA_DIR"] = str(folder.resolve() / "wandb")
    try:
        yield
    finally:
        del os.environ["WANDB_DATA_DIR"]


def sync_command(run: Any) -> str:
    return f"wandb sync {shlex.quote(run.settings.sync_dir)}"


def whereabouts(run: Any) -> str:
    return f"W&B is offline. To upload: {sync_command(run)}" if run.offline else f"W&B: {run.url}"


def sweep_whereabouts(folders: Sequence[Path]) -> str | None:
    """How to upload the offline runs of a sweep's jobs, if there are any."""
    if given := os.environ.get("WANDB_DIR"):
        # Named one by one, as the folder may hold other work too.
        shared = Path(given).resolve() / "wandb"
        runs = [run for folder in folders for run in shared.glob(f"offline-run-*-{read_record(folder)['id']}*")]
        paths = shlex.join(map(str, runs))
    elif any(any(folder.glob("wandb/offline-run-*")) for folder in folders):
        paths = f"{shlex.quote(str(folders[0].parent))}/*/wandb/offline-run-*"
    else:
        paths = ""
    return f"W&B is offline. To upload: wandb sync {paths}" if paths else None
