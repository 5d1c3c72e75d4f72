"""A run on the console: a progress bar on a terminal, plain lines elsewhere, and the final tables."""

import sys
import textwrap
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from cl_bench.results.older import up_to_date
from cl_bench.results.record import FILE_NAME, Record, method_name
from cl_bench.results.run_log import StageResult, View
from cl_bench.results.tracks import track_of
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
# tqdm's own has the rate and the time spent too, which on 80 columns push the note off the line.
_BAR = "{desc} |{bar}| {n_fmt}/{total_fmt}, {remaining} left{postfix}"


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
        track = track_of(record)
        print(f"{method_name(record)} on {track.problem_in_full(record)}, seed {record['seed']}", flush=True)
        if "setting" in record:
            print(textwrap.fill(SETTINGS[record["setting"]], 100), flush=True)
        if "resumed" in record and track.has_checkpoints:
            print(f"Resuming {folder}", flush=True)

    def progress(self, label: str, done: int, total: int, note: str = "") -> None:
        if self.bar is None or label != self.label:
            self._close_bar()
            self.label = label
            self.bar = tqdm(
                desc=label,
                initial=done,  # Steps from before a resume would otherwise count as having taken no time.
                total=total,
                postfix=note,
                bar_format=_BAR,
                miniters=1,  # Drawn by the clock alone, however unevenly the steps are reported.
                leave=False,
                disable=not sys.stderr.isatty(),
            )
        self.bar.set_postfix_str(note, refresh=False)
        self.bar.update(done - self.bar.n)

    def _close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None

    def stage(self, result: StageResult) -> None:
        self._close_bar()
        if result.so_far is not None:
            print(
                f"task {result.task + 1}/{len(result.accuracies)} ({textwrap.shorten(result.name, 40)}): "
                f"{percent(result.accuracies[result.task])}% on it, {percent(result.so_far)}% on the tasks so far",
                flush=True,
            )

    def finish(self, record: Record, folder: Path) -> None:
        self._close_bar()
        if record["status"] == "finished":
            print(f"\n{summary(record)}\n")
        print(f"Record: {folder / FILE_NAME}", flush=True)


def summary(record: Record) -> str:
    """A finished run in words and tables: a paragraph for each section that its record has."""
    record = up_to_date(record)
    paragraphs = [
        ("rounds_counted", _online_summary),
        ("accuracy_matrix", _matrix_table),
        ("groups", _groups),
        ("metrics", _metrics_table),
        ("tasks", _few_steps_note),
    ]
    return "\n\n".join(filter(None, [write(record) for section, write in paragraphs if record.get(section)]))


def _groups(record: Record) -> str:
    return "\n".join(filter(None, [_group_table(record), positive_class_note(record), _small_groups_note(record)]))


def _metrics_table(record: Record) -> str:
    return table([[name, with_unit(value, declared(record, name))] for name, value in record["metrics"].items()])


def _few_steps_note(record: Record) -> str | None:
    by_default = {"train.epochs", "train.min_steps"}.intersection(record.get("defaults", []))
    user_set_epochs = record["config"]["train"]["epochs"] is not None and not by_default
    most = max(task["steps"] or 0 for task in record["tasks"])
    if not user_set_epochs or not 0 < most < _FEW_STEPS:
        return None
    return (
        f"Each task had at most {most} training steps, which may be too few to learn it. "
        "Raise train.epochs, or lower train.batch_size."
    )


def _online_summary(record: Record) -> str:
    interval = (record["growth"] or {}).get("ci95")
    exponent = " The regret's exponent is within [{:.2f}, {:.2f}], at 95%.".format(*interval) if interval else ""
    return f"Rounds counted: {record['rounds_counted']:,}. Means over repeats: {record['repeats']:,}.{exponent}"


def _matrix_table(record: Record) -> str:
    matrix = record["accuracy_matrix"]
    n_stages = len(matrix[0])
    stages = sorted({round(k * (n_stages - 1) / (_MOST_COLUMNS - 1)) for k in range(_MOST_COLUMNS)})
    rows = [
        [f"{index + 1}: {textwrap.shorten(task['name'], 24)}", *(_cell(matrix, index, stage) for stage in stages)]
        for index, task in enumerate(record["tasks"])
    ]
    title = f"Accuracy (%) on each task's {record['evaluated_on']} data, after training on task:"
    return f"{title}\n{table(rows, ['task', *(str(stage + 1) for stage in stages)])}"


def _cell(matrix: list[list[float | None]], task: int, stage: int) -> str:
    """Blank for a task yet to come. A stage without any result, such as `joint`'s early ones, is undefined instead."""
    accuracy = matrix[task][stage]
    stage_has_results = matrix[0][stage] is not None
    return "" if accuracy is None and stage_has_results else percent(accuracy)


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
