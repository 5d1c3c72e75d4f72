"""Runs the published protocols, and writes docs/reproduction.md from the records.

Runs that have finished are skipped, so the script can be stopped and started again.
"""

import argparse
import math
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml
from tabulate import tabulate

from cl_bench.results.comparison.grouping import gather

HERE = Path(__file__).resolve().parent
PUBLISHED = yaml.safe_load((HERE / "published.yaml").read_bytes())
NOT_RUN = "(not run)"
WIDEST_ALLOWANCE = 5.0

INTRODUCTION = """\
# Published results, reproduced

`python scripts/reproduce.py` runs every cell below and writes this page from the records; it takes about
an hour on two cores. The expected values are in `scripts/published.yaml`.

Figures are final average accuracy on the test set, in %. Ours are the mean ± standard error over seeds
0, 1, 2 and so on, with the paper's settings and no tuning. The two means are allowed to differ by three
combined standard errors, or by one point if that is wider. A cell beyond its allowance is a **miss**. A cell
within it **holds**, unless the allowance is over 5 points: then it is **inconclusive**.

Of {cells} cells, **{held} hold, {inconclusive} are inconclusive and {missed} miss.**
"""


def run_cells(experiment: str, setting: str, strategies: list[str], seeds: int, output_dir: Path) -> None:
    overrides = [f"experiment={experiment}", f"scenario.setting={setting}", f"strategy={','.join(strategies)}"]
    views = ["figures=false", "wandb.mode=disabled", "resume=true", f"output_dir='{output_dir / experiment}'"]
    subprocess.run([sys.executable, "-m", "cl_bench", "-m", *overrides, f"seed=range({seeds})", *views], check=True)


def accuracies(experiment: str, setting: str, strategy: str, output_dir: Path) -> list[float]:
    """In %, by seed."""
    configurations, _ = gather((output_dir / experiment).glob(f"*-{setting}-{strategy}-seed*"))
    if len(configurations) > 1:
        sys.exit(f"{output_dir / experiment} holds {strategy} runs of several configs. Choose a new --output-dir.")
    return [100 * run["metrics"]["average_accuracy"] for found in configurations for run in found.runs.values()]


def standard_error(values: list[float]) -> float:
    return statistics.stdev(values) / math.sqrt(len(values))


def tolerance(experiment: str, setting: str, strategy: str, ours: list[float]) -> float:
    spread = PUBLISHED[experiment]["cells"][setting][strategy][1] or 0.0
    published_error = spread / math.sqrt(PUBLISHED[experiment]["spread_is_of_runs"] or 1)
    return max(1.0, 3 * math.hypot(published_error, standard_error(ours)))


def verdict(difference: float, allowed: float) -> str:
    if abs(difference) > allowed:
        return "**miss**"
    return "holds" if allowed <= WIDEST_ALLOWANCE else "inconclusive"


def table_row(experiment: str, setting: str, strategy: str, output_dir: Path) -> dict[str, Any]:
    mean, spread = PUBLISHED[experiment]["cells"][setting][strategy]
    ours = accuracies(experiment, setting, strategy, output_dir)
    row = {
        "setting": setting,
        "strategy": strategy,
        "published": f"{mean:.2f}" + (f" ± {spread:.2f}" if spread else ""),
    }
    if len(ours) < 2:
        return {**row, "verdict": NOT_RUN}
    difference, allowed = statistics.mean(ours) - mean, tolerance(experiment, setting, strategy, ours)
    choice = f" scenario.setting={setting}" if len(PUBLISHED[experiment]["cells"]) > 1 else ""
    overrides = f"experiment={experiment} strategy={strategy}{choice} 'seed=range({len(ours)})'"
    return {
        **row,
        "ours": f"{statistics.mean(ours):.2f} ± {standard_error(ours):.2f}",
        "seeds": len(ours),
        "difference": f"{difference:+.2f}",
        "allowed": f"{allowed:.2f}",
        "verdict": verdict(difference, allowed),
        "command": f"`python -m cl_bench -m {overrides}`",
    }


def page(output_dir: Path) -> str:
    sections, verdicts = [], []
    for experiment, table in PUBLISHED.items():
        rows = [
            table_row(experiment, setting, name, output_dir)
            for setting, cells in table["cells"].items()
            for name in cells
        ]
        verdicts += [row["verdict"] for row in rows]
        body = tabulate(rows, "keys", "github", disable_numparse=True)
        sections += [f"## `{experiment}`", table["source"], body, *table.get("notes", [])]
    introduction = INTRODUCTION.format(
        cells=len(verdicts),
        held=verdicts.count("holds"),
        inconclusive=verdicts.count("inconclusive"),
        missed=verdicts.count("**miss**"),
    )
    return "\n\n".join([introduction.strip(), *sections]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=list(PUBLISHED), help="run just these; none, to only write the page"
    )
    parser.add_argument("--output-dir", type=Path, default=Path("outputs/reproduction"))
    parser.add_argument("--page", type=Path, help="default: docs/reproduction.md, once every cell has been run")
    arguments = parser.parse_args()
    for experiment in PUBLISHED if arguments.only is None else arguments.only:
        for setting, cells in PUBLISHED[experiment]["cells"].items():
            run_cells(experiment, setting, list(cells), PUBLISHED[experiment]["seeds"], arguments.output_dir)
            for strategy, seeds in PUBLISHED[experiment].get("more_seeds", {}).get(setting, {}).items():
                run_cells(experiment, setting, [strategy], seeds, arguments.output_dir)
    text = page(arguments.output_dir)
    folder = arguments.output_dir if NOT_RUN in text else HERE.parent / "docs"
    target = arguments.page or folder / "reproduction.md"
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text, encoding="utf-8")
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
