"""What a reader must know about a table, to be printed under it."""

from collections import defaultdict

from cl_bench.results.comparison.analysis import Table
from cl_bench.results.comparison.grouping import defaults_of_methods
from cl_bench.results.comparison.labels import in_words
from cl_bench.results.wording import MIN_SAMPLES_KEY, positive_class_note

_MOST_NAMED = 10


def table_notes(table: Table) -> list[str]:
    return [*_defaults(table), *_baselines(table), *_weights(table), *_undefined(table), *_fairness(table)]


def _listed(names: list[str]) -> str:
    more = f"; and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more


def _defaults(table: Table) -> list[str]:
    """The labels leave out what each method has by default."""
    configurations = [row.configuration for row in table.rows]
    notes = []
    for key in sorted(defaults_of_methods(configurations)):
        methods = defaultdict(set)
        for configuration in configurations:
            methods[in_words({key: configuration.keys.get(key)})].add(configuration.method)
        if len(methods) > 1:
            values = [f"{setting} for {', '.join(sorted(names))}" for setting, names in sorted(methods.items())]
            notes.append(f"By default, {'; '.join(values)}.")
    return notes


def _baselines(table: Table) -> list[str]:
    notes = []
    keys = sorted({key for row in table.rows if row.versus for key in row.versus["trained_otherwise"]})
    if keys:
        notes.append(f"Beside the method, some rows differ from their baseline in {', '.join(keys)}.")
    alone = [row.configuration.label for row in table.rows if row.lacks_baseline]
    if alone:
        notes.append(
            f"No single baseline has the model, optimiser and budget of: {_listed(alone)}. "
            "--baseline takes a row's whole label too."
        )
    return notes


def _weights(table: Table) -> list[str]:
    if len({row.configuration.keys.get("weights") for row in table.rows} - {None}) < 2:
        return []
    return [
        "Runs that were given other starting weights are other experiments. For each seed to draw its own, pass run "
        "a function that makes the model, such as its class, in place of a ready-made module."
    ]


def _undefined(table: Table) -> list[str]:
    if not any(0 < row.undefined_share(table.metric) < 1 for row in table.rows):
        return []
    return [f"Where {table.metric} is undefined in some seeds, or they diverged, a row ranks lower and is not tested."]


def _fairness(table: Table) -> list[str]:
    records = [run for row in table.rows for runs in row.configuration.repeats.values() for run in runs]
    notes = sorted(filter(None, {positive_class_note(record) for record in records}))
    left_out = defaultdict(set)
    for small in (record["small_groups"] for record in records if "small_groups" in record):
        left_out[small["minimum"]].update(small["left_out"])
    for minimum, names in sorted(left_out.items()):
        if names:
            notes.append(
                f"Rates on fewer than {minimum} samples ({MIN_SAMPLES_KEY}) are left out of the worst group and the "
                f"gaps, in: {_listed(sorted(names))}."
            )
    return notes
