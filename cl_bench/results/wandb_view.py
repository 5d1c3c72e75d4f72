"""A run in Weights & Biases."""

import shutil
import sys
from pathlib import Path
from typing import Any

from cl_bench.results.record import Record, method_name, name_fields, problem_name
from cl_bench.results.run_log import View
from cl_bench.results.settings import WandbSettings
from cl_bench.results.wandb_session import open_run, staging_in, whereabouts

_LONGEST_TAG = 64
_LONGEST_GROUP = 128


class WandbView(View):
    title = "W&B"

    def __init__(self, mode: str, settings: WandbSettings, quiet: bool) -> None:
        self.mode, self.settings, self.quiet = mode, settings, quiet
        self.logged_before: dict[str, float] = {}

    def start(self, record: Record, folder: Path) -> None:
        import wandb

        try:
            self._open(record, folder, record["id"])
        except wandb.Error as error:
            if self.mode == "offline":
                raise
            # As on a cluster's nodes, which often have the key but no way out.
            print(f"warning: this run is logged offline, as W&B says: {str(error).splitlines()[0]}", file=sys.stderr)
            self.mode = "offline"
            self._open(record, folder, f"{record['id']}-offline")  # W&B still holds the first id.

    def _open(self, record: Record, folder: Path, run_id: str) -> None:
        names = {key: name for key, name in name_fields(record).items() if name}
        # An offline run cannot be reopened. The record has all that it had, so the new one takes its place.
        for offline_run in list(folder.glob(f"wandb/offline-run-*-{record['id']}*")):
            shutil.rmtree(offline_run)
        self.run = open_run(
            self.mode,
            self.settings,
            folder,
            id=run_id,
            resume="allow" if self.mode == "online" and "resumed" in record else None,
            name=f"{method_name(record)}-{problem_name(record)}-seed{record['seed']}",
            group=f"{method_name(record)}-{problem_name(record)}"[:_LONGEST_GROUP],
            job_type=problem_name(record)[:_LONGEST_TAG],
            tags=list(dict.fromkeys(tag[:_LONGEST_TAG] for tag in [*names.values(), *self.settings.tags] if tag)),
            config={**record["config"], **{f"{key}_name": name for key, name in names.items()}},
        )

    def point(self, curve: str, values: dict[str, Any]) -> None:
        # W&B drops a row whose built-in step goes back, so each curve has a counter of its own.
        if curve not in self.logged_before:
            self.logged_before[curve] = self.run.summary.get(f"{curve}/step", -1) if self.run.resumed else -1
            self.run.define_metric(f"{curve}/step", hidden=True)
            self.run.define_metric(f"{curve}/*", step_metric=f"{curve}/step")
        if values["step"] > self.logged_before[curve]:
            self.run.log({f"{curve}/{name}": value for name, value in values.items() if value is not None})

    def finish(self, record: Record, folder: Path) -> None:
        import wandb

        finished = record["status"] == "finished"
        place = whereabouts(self.run)
        try:
            self.run.summary.update({**record["metrics"], "status": record["status"]})
            if finished:
                images = {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(folder.glob("*.png"))}
                with staging_in(folder):
                    self.run.log({**_tables(record), **images})
        finally:
            self.run.finish(exit_code=0 if finished else 1)
        if not self.quiet:
            print(place)


def _tables(record: Record) -> dict[str, Any]:
    import wandb

    tables: dict[str, Any] = {}
    if matrix := record.get("accuracy_matrix"):
        names = [f"{index + 1}: {task['name']}" for index, task in enumerate(record["tasks"])]
        stages = [f"after task {stage + 1}" for stage in range(len(matrix))]
        tables["accuracy_matrix"] = wandb.Table(
            ["task", *stages], [[n, *row] for n, row in zip(names, matrix, strict=True)]
        )
        # A chart reads at most 10,000 rows.
        points = [[j + 1, row[j], names[i]] for i, row in enumerate(matrix[:100]) for j in range(i, min(len(row), 100))]
        curves = wandb.Table(["stage", "accuracy", "task"], [point for point in points if point[1] is not None])
        tables["charts/task_accuracy"] = wandb.plot.line(curves, "stage", "accuracy", "task", "Accuracy per task")
    if groups := record.get("groups"):
        columns = [column for column in next(iter(groups.values())) if column not in ("trials", "ci95")]
        rows = [[name, *(_last(group[column]) for column in columns)] for name, group in groups.items()]
        tables["groups"] = wandb.Table(["group", *columns], rows)
        for column in ("accuracy", "forgetting"):
            bars = [[name, _last(group[column])] for name, group in groups.items() if _last(group[column]) is not None]
            chart = wandb.plot.bar(wandb.Table(["group", column], bars), "group", column, f"Final {column} per group")
            tables[f"charts/group_{column}"] = chart
    return tables


def _last(value: Any) -> Any:
    return value[-1] if isinstance(value, list) else value
