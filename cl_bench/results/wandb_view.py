"""A run in Weights & Biases: as a W&B run of its own, or inside one that the user has opened."""

import itertools
import shutil
import sys
from pathlib import Path
from typing import Any

from cl_bench.results.identity import experiment_id
from cl_bench.results.record import Record, name_fields, problem_name
from cl_bench.results.run_log import View
from cl_bench.results.run_names import group_name, run_name
from cl_bench.results.settings import WandbSettings
from cl_bench.results.wandb_session import (
    close_run,
    given_settings,
    open_run,
    overriding,
    staging_in,
    sync_command,
    whereabouts,
)
from cl_bench.results.wandb_tables import tables_and_charts

_LONGEST_TAG = 64
_CONFIG_KEY = "cl_bench"


class _Logger(View):
    """Writes curves and results to `run`, under `prefix`. If it is `continued`, it has some of the points already."""

    title = "W&B"
    run: Any = None

    def __init__(self) -> None:
        self.prefix = ""
        self.continued = False
        self.logged_before: dict[str, float] = {}

    def point(self, curve: str, values: dict[str, Any]) -> None:
        curve = self.prefix + curve
        # W&B drops a row whose built-in step goes back, so each curve has a counter of its own.
        if curve not in self.logged_before:
            self.logged_before[curve] = self.run.summary.get(f"{curve}/step", -1) if self.continued else -1
            self.run.define_metric(f"{curve}/step", hidden=True)
            self.run.define_metric(f"{curve}/*", step_metric=f"{curve}/step")
        if values["step"] > self.logged_before[curve]:
            self.run.log({f"{curve}/{name}": value for name, value in values.items() if value is not None})

    def log_results(self, record: Record, folder: Path) -> None:
        import wandb

        self.run.summary.update(self._prefixed({**record["metrics"], "status": record["status"]}))
        if record["status"] == "finished":
            images = {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(folder.glob("*.png"))}
            with staging_in(folder):
                self.run.log(self._prefixed({**tables_and_charts(record), **images}))

    def _prefixed(self, values: dict[str, Any]) -> dict[str, Any]:
        return {self.prefix + name: value for name, value in values.items()}


class UsersRunView(_Logger):
    """Logs into the run of the user's own `wandb.init()`, and leaves it open, with its name and its config."""

    def __init__(self, run: Any, settings: WandbSettings) -> None:
        super().__init__()
        self.run = run
        self.settings = settings

    def start(self, record: Record, folder: Path) -> None:
        # Each call has a key of its own in the config, and a resumed call finds its key again.
        keys = itertools.chain([_CONFIG_KEY], (f"{_CONFIG_KEY}_{number}" for number in itertools.count(2)))
        config = self.run.config.as_dict()
        key = next(key for key in keys if key not in config or _is_of(record, config[key]))
        self.continued = key in config
        self.prefix = "" if key == _CONFIG_KEY else f"{key}/"
        if not self.continued:
            self.run.config[key] = {**_config(record), "id": record["id"]}
        if self.settings.tags:
            self.run.tags = _tags(*(self.run.tags or ()), *self.settings.tags)

    def finish(self, record: Record, folder: Path) -> None:
        self.log_results(record, folder)


class WandbView(_Logger):
    """A W&B run of its own. If the server fails, the whole run is logged offline, to be synced later."""

    def __init__(self, mode: str, settings: WandbSettings, quiet: bool) -> None:
        super().__init__()
        self.mode = mode
        self.settings = settings
        self.quiet = quiet
        self.fell_back = False
        self.sent: list[tuple[str, dict[str, Any]]] = []

    def start(self, record: Record, folder: Path) -> None:
        import wandb

        if "resumed" in record:
            # An offline run cannot be reopened. The record has all that it had, so the new one takes its place.
            shared = Path(given_settings().get("root_dir", folder))
            for offline_run in {*folder.glob("wandb/offline-run-*"), *shared.glob(f"wandb/offline-*-{record['id']}*")}:
                shutil.rmtree(offline_run)
        try:
            self._open(record, folder)
        except wandb.Error as error:
            if self.mode == "offline":
                raise
            # As on a cluster's nodes, which often have the key but no way out.
            _warn(f"this run is logged offline, as W&B says: {str(error).splitlines()[0]}")
            self.mode = "offline"
            self.fell_back = True
            # W&B still holds the first id, and in a sweep takes one only from its global settings.
            with overriding(run_id=f"{given_settings().get('run_id') or record['id']}-offline"):
                self._open(record, folder)

    def _open(self, record: Record, folder: Path) -> None:
        given = given_settings()
        config = _config(record)
        defaults = {
            "run_id": record["id"],
            "resume": "allow" if self.mode != "offline" and "resumed" in record else None,
            "run_name": run_name(record),
            "run_group": group_name(record),
            "run_job_type": problem_name(record)[:_LONGEST_TAG],
        }
        if given.get("sweep_id"):
            del defaults["run_id"]
            # A sweep's parameter, such as `strategy: ewc`, takes the place of our key of that name.
            config = {**config, _CONFIG_KEY: config}
        tags = _tags(*name_fields(record).values(), *(self.settings.tags or given.get("run_tags") or ()))
        self.run = open_run(self.mode, self.settings, folder, defaults, tags=tags, config=config)
        self.continued = self.run.resumed and "resumed" in record
        self.logged_before = {}

    def point(self, curve: str, values: dict[str, Any]) -> None:
        if self.mode != "offline":
            self.sent.append((curve, values))
        super().point(curve, values)

    def finish(self, record: Record, folder: Path) -> None:
        if self.run is None:
            return
        if not self._log_and_close(record, folder) and self.mode != "offline":
            # W&B's own file may lack the tables, as it asks the server before it takes one.
            self.mode = "offline"
            self.fell_back = True
            self._open(record, folder)
            for curve, values in self.sent:
                self.point(curve, values)
            self._log_and_close(record, folder)
        if self.fell_back:
            _warn(f"W&B's server does not have all of this run. To upload it: {sync_command(self.run)}")
        elif not self.quiet:
            print(whereabouts(self.run))

    def _log_and_close(self, record: Record, folder: Path) -> bool:
        """Whether everything arrived."""
        import wandb

        logged = True
        try:
            self.log_results(record, folder)
        except wandb.Error:
            if self.mode == "offline":
                raise
            logged = False
        finally:
            closed = close_run(self.run, exit_code=0 if record["status"] == "finished" else 1)
        return logged and closed


def _config(record: Record) -> dict[str, Any]:
    names = {f"{key}_name": name for key, name in name_fields(record).items() if name}
    return {**record["config"], **names, "experiment_id": experiment_id(record)}


def _is_of(record: Record, config: Any) -> bool:
    return isinstance(config, dict) and config.get("id") == record["id"]


def _tags(*tags: str | None) -> list[str]:
    return list(dict.fromkeys(tag[:_LONGEST_TAG] for tag in tags if tag))


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
