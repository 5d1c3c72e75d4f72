"""A run on the console: a progress bar on a terminal, plain lines elsewhere, and the final tables."""

import sys
import textwrap
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from cl_bench.results.headline import headline_curve
from cl_bench.results.older import up_to_date
from cl_bench.results.record import FILE_NAME, Record, is_online, method_name
from cl_bench.results.run_log import View
from cl_bench.results.wording import (
    MIN_SAMPLES_KEY,
    RATES,
    SETTINGS,
    declared,
    percent,
    positive_class_note,
    with_unit,
    worst_groups,
)

_MOST_COLUMNS = 12
_MOST_GROUPS = 20
_FEW_STEPS = 20


def table(rows: list[list[str]], headers: list[str] | tuple[()] = ()) -> str:
    """Names on the left, values on the right. Text is never parsed as a number."""
    alignment = ["left"] + ["right"] * (len(rows[0]) - 1)
    return tabulate(rows, headers, "simple" if headers else "plain", colalign=alignment, disable_numparse=True)


class Console(View):
    title = "Printing"

    def __init__(self) -> None:
        self.bar: tqdm | None = None
        self.label = ""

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

    def progress(self, label: str, done: int, total: int, note: str = "") -> None:
        if self.bar is None or label != self.label:
            self._close_bar()
            self.label = label
            hidden = not sys.stderr.isatty()
            self.bar = tqdm(desc=label, initial=done, total=total, postfix=note, leave=False, disable=hidden)
        self.bar.set_postfix_str(note, refresh=False)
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
        so_far = headline_curve(record)[-1]
        if so_far is not None:
            print(
                f"task {stage}/{len(matrix)} ({textwrap.shorten(record['tasks'][stage - 1]['name'], 40)}): "
                f"{percent(matrix[stage - 1][-1])}% on it, {percent(so_far)}% on the tasks so far",
                flush=True,
            )

    def finish(self, record: Record, folder: Path) -> None:
        self._close_bar()
        if record["status"] == "finished":
            print(f"\n{summary(record)}\n")
        print(f"Record: {folder / FILE_NAME}", flush=True)


def summary(record: Record) -> str:
    record = up_to_date(record)
    parts = [_online_summary(record) if is_online(record) else _matrix_table(record)]
    if record.get("groups"):
        lines = [_group_table(record), positive_class_note(record), _small_groups_note(record)]
        parts.append("\n".join(filter(None, lines)))
    if metrics := record["metrics"]:
        parts.append(table([[name, with_unit(value, declared(record, name))] for name, value in metrics.items()]))
    if not is_online(record) and _user_set_epochs(record):
        steps = [task["steps"] for task in record["tasks"] if task["steps"]]
        if steps and max(steps) < _FEW_STEPS:
            parts.append(
                f"Each task had at most {max(steps)} training steps, which may be too few to learn it. "
                "Raise train.epochs, or lower train.batch_size."
            )
    return "\n\n".join(parts)


def _user_set_epochs(record: Record) -> bool:
    by_default = {"train.epochs", "train.min_steps"}.intersection(record.get("defaults", []))
    return record["config"]["train"]["epochs"] is not None and not by_default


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


def _group_table(record: Record) -> str:
    groups = record["groups"]
    names = worst_groups(record, _MOST_GROUPS) if len(groups) > _MOST_GROUPS else list(groups)
    rates = {rate: heading for rate, heading in RATES.items() if rate in groups[names[0]]}
    left_out = record.get("small_groups", {}).get("left_out", {})
    rows = []
    for name in names:
        group = groups[name]
        cells = {rate: _with_interval(group, rate) for rate in rates} | {"forgetting": percent(group["forgetting"])}
        marked = [f"*{text}" if rate in left_out.get(name, ()) else text for rate, text in cells.items()]
        rows.append([name, f"{group['count']:,}", *marked])
    title = "group" if len(names) == len(groups) else f"worst {len(names)} of {len(groups)} groups"
    return "Per group, in %, with 95% intervals:\n" + table(rows, [title, "samples", *rates.values(), "forgetting"])


def _with_interval(group: Record, rate: str) -> str:
    low, high = group["ci95"][rate][-1]
    return percent(group[rate][-1], 1) + ("" if low is None else f" [{percent(low, 1)}, {percent(high, 1)}]")


def _small_groups_note(record: Record) -> str | None:
    small = record.get("small_groups")
    if not small or not small["left_out"]:
        return None
    entries = []
    for name, rates in small["left_out"].items():
        # Where the whole group is too small, so is each of its rates.
        only = "" if "accuracy" in rates else f" ({', '.join(RATES.get(rate, rate) for rate in rates)})"
        entries.append(name + only)
    more = f", and {len(entries) - _MOST_GROUPS} more" if len(entries) > _MOST_GROUPS else ""
    return textwrap.fill(
        f"* Too small to judge, with fewer than {small['minimum']} samples ({MIN_SAMPLES_KEY}), and so left out of "
        f"the worst group and the gaps: {', '.join(entries[:_MOST_GROUPS])}{more}.",
        100,
    )
