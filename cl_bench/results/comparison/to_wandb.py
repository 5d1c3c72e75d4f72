"""A comparison as a W&B run of its own."""

from pathlib import Path

from cl_bench.errors import ConfigError
from cl_bench.results.comparison.analysis import Table
from cl_bench.results.comparison.exports import flat_rows
from cl_bench.results.settings import WandbSettings
from cl_bench.results.wandb_session import choose_mode, open_run, staging_in, uploading, whereabouts


def log_comparison(tables: list[Table], page: str, settings: WandbSettings, folder: Path) -> str:
    """Returns where the run went."""
    if (mode := choose_mode(settings)) == "disabled":
        raise ConfigError("--wandb was asked for, but WANDB_MODE=disabled.")
    import wandb

    rows = flat_rows(tables)
    defaults = {"run_name": "comparison", "run_job_type": "comparison"}
    with uploading(open_run(mode, settings, folder, defaults)) as run, staging_in(folder):
        logged: dict[str, object] = {
            "comparison": wandb.Table(list(rows[0]), [list(row.values()) for row in rows]),
            "page": wandb.Html(page, inject=False, data_is_not_path=True),
        }
        for number, table in enumerate(tables, 1):
            # A bar could not say that its mean is over only some of the seeds.
            whole = [row for row in table.rows if not row.undefined_share(table.metric)]
            bars = wandb.Table(["method", table.metric], [[r.configuration.label, r.mean(table.metric)] for r in whole])
            logged[f"charts/problem_{number}"] = wandb.plot.bar(bars, "method", table.metric, table.title)
        run.log(logged)
        return whereabouts(run)
