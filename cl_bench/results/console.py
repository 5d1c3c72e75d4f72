"""A run on the console: a progress bar on a terminal, plain lines elsewhere, and the final tables."""

import sys
import textwrap
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from cl_bench.results.record import FILE_NAME, Record, is_online, method_name
from cl_bench.results.run_log import View
from cl_bench.results.wording import SETTINGS, percent, quantity

_MOST_COLUMNS = 12
_MOST_GROUPS = 20
_FEW_STEPS = 20
_RATES = {
    "accuracy": "accuracy",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
    "precision": "precision",
    "selection_rate": "selected",
}


def table(rows: list[list[str]], headers: list[str] | tuple[()] = ()) -> str:
    """Names on the left, values on the right. Text is never parsed as a number."""
    alignment = ["left"] + ["right"] * (len(rows[0]) - 1)
    return tabulate(rows, headers, "simple" if headers else "plain", colalign=alignment, disable_numparse=True)


class Console(View):
    title = "Printing"

    def __init__(self) -> None:
        self.bar: tqdm | None = None

    def start(self, record: Record, folder: Path) -> None:
        if is_online(record):
            print(f"{method_name(record)} on {record['stream']}, seed {record['seed']}", flush=True)
            return
        print(
            f"{record['strategy']} on {record['scenario']} ({record['dataset']}, {len(record['tasks'])} tasks, "
            f"{record['setting']} setting), seed {record['seed']}\n{textwrap.fill(SETTINGS[record['setting']], 100)}",
            flush=True,
        )

        if "resumed" in record:
            print(f"Resuming {folder}", flush=True)

    def progress(self, label: str, done: int, total: int) -> None:
        if self.bar is None:
            self.bar = tqdm(desc=label, initial=done, total=total, leave=False, disable=not sys.stderr.isatty())
        self.bar.update(done - self.bar.n)

    def _close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None

    def update(self, record: Record) -> None:
        self._close_bar()
        if not (matrix := record.get("accuracy_matrix")):
            return
        stage = len(matrix[0])
        seen = [row[-1] for row in matrix[:stage]]
        if None not in seen:
            print(
                f"task {stage}/{len(matrix)} ({textwrap.shorten(record['tasks'][stage - 1]['name'], 40)}): "
                f"{percent(seen[-1])}% on it, {percent(sum(seen) / stage)}% on the tasks so far",
                flush=True,
            )

    def finish(self, record: Record, folder: Path) -> None:
        self._close_bar()
        if record["status"] == "finished":
            print(f"\n{summary(record)}\n")
        print(f"Record: {folder / FILE_NAME}", flush=True)


def summary(record: Record) -> str:
    parts = [_online_summary(record) if is_online(record) else _matrix_table(record)]
    if groups := record.get("groups"):
        parts.append(_group_table(groups))
    if record["metrics"]:
        parts.append(table([[name, quantity(name, value)] for name, value in record["metrics"].items()]))
    if not is_online(record) and record["config"]["train"]["steps"] is None:
        steps = [task["steps"] for task in record["tasks"] if task["steps"]]
        if steps and max(steps) < _FEW_STEPS:
            parts.append(
                f"Each task had at most {max(steps)} training steps, which may be too few to learn it. "
                "Raise train.epochs, or lower train.batch_size."
            )
    return "\n\n".join(parts)


def _online_summary(record: Record) -> str:
    interval = (record["growth"] or {}).get("ci95")
    exponent = " The regret's exponent is within [{:.2f}, {:.2f}], at 95%.".format(*interval) if interval else ""
    return f"Rounds counted: {record['rounds_counted']:,}. Means over repeats: {record['repeats']:,}.{exponent}"


def _matrix_table(record: Record) -> str:
    matrix = record["accuracy_matrix"]
    n_stages = len(matrix[0])
    stages = sorted({round(k * (n_stages - 1) / (_MOST_COLUMNS - 1)) for k in range(_MOST_COLUMNS)})
    rows = [
        [f"{index + 1}: {textwrap.shorten(task['name'], 24)}", *(percent(row[stage]) for stage in stages)]
        for index, (task, row) in enumerate(zip(record["tasks"], matrix, strict=True))
    ]
    title = f"Accuracy (%) on each task's {record['evaluated_on']} data, after training on task:"
    return f"{title}\n{table(rows, ['task', *(str(stage + 1) for stage in stages)])}"


def _group_table(groups: dict[str, Record]) -> str:
    names = list(groups)
    if len(names) > _MOST_GROUPS:
        names = sorted((n for n in names if groups[n]["count"]), key=lambda n: groups[n]["accuracy"][-1])[:_MOST_GROUPS]
    rates = {rate: heading for rate, heading in _RATES.items() if rate in groups[names[0]]}
    rows = [
        [name, f"{group['count']:,}", *(_with_interval(group, rate) for rate in rates), percent(group["forgetting"])]
        for name, group in zip(names, map(groups.__getitem__, names), strict=True)
    ]
    title = "group" if len(names) == len(groups) else f"worst {len(names)} of {len(groups)} groups"
    return "Per group, in %, with 95% intervals:\n" + table(rows, [title, "samples", *rates.values(), "forgetting"])


def _with_interval(group: Record, rate: str) -> str:
    low, high = group["ci95"][rate][-1]
    return percent(group[rate][-1], 1) + ("" if low is None else f" [{percent(low, 1)}, {percent(high, 1)}]")
