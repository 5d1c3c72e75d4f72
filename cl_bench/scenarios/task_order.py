"""The order that tasks' names state, such as that of their numbers or dates.

Every way to read the names is tried. They have a plain order if all readings that fit them agree.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from string import ascii_lowercase
from typing import Any

import numpy as np

from cl_bench.errors import ConfigError

Order = list[int]
"""Positions in the list of names, from the first task's to the last's."""


def _numbered(words: str, *lengths: int) -> dict[str, int]:
    """Each word, and its abbreviations of these lengths, with its place from 1."""
    return {word[:length]: place for place, word in enumerate(words.split(), 1) for length in (None, *lengths)}


_MONTHS = _numbered("january february march april may june july august september october november december", 3, 4)
_WEEKDAYS = _numbered("monday tuesday wednesday thursday friday saturday sunday", 3, 4, 5)
_SEASONS = _numbered("spring summer autumn winter") | {"fall": 3}
_PERIODS_IN_A_YEAR = {"h": 2, "q": 4, "quarter": 4, "month": 12, "w": 53, "wk": 53, "cw": 53, "week": 53}
# These rank tasks, but do not say which end comes first.
_RANKS = _numbered(
    "low lower lowest medium mid middle moderate high higher highest none mild severe small large big easy normal "
    "hard short long young old new before during after pre post early late past present future start end "
    "morning noon afternoon evening night first second third fourth fifth last one two three four five i ii iii iv v"
)
# By a name's kinds of field: what they may stand for, of year, month, day and other period.
_LAYOUTS = {
    "M": ["m"],
    "P": ["p"],
    "YM": ["ym"],
    "MY": ["my"],
    "YP": ["yp"],
    "PY": ["py"],
    "nY": ["py"],
    "nnY": ["dmy", "mdy"],
    "nMY": ["dmy"],
    "MnY": ["mdy"],
    "YMn": ["ymd"],
    "YPn": ["ypd"],
    "Mn": ["my", "md"],
    "nM": ["ym", "dm"],
    "Pn": ["py"],
    "nP": ["yp"],
    "nn": ["my", "ym", "md", "dm"],
    "nnn": ["dmy", "mdy", "ymd"],
    "nMn": ["dmy", "ymd"],
    "Mnn": ["mdy"],
}


@dataclass(frozen=True)
class _Field:
    """A part of a name: a year (Y), a month (M), another period (P), a number (n) or any other word (w)."""

    kind: str
    text: str
    value: int = 0
    cycle: int = 0
    """How many such periods there are before they begin again."""


def natural_order(names: Sequence[str]) -> Order:
    """`names` are in the order in which the data first has them, which is kept if they state none.

    >>> natural_order(["week 10", "week 9"]), natural_order(["Jan-24", "Nov-23", "Dec-23"])
    ([1, 0], [1, 2, 0])
    >>> natural_order(["Oslo", "Bergen"])
    [0, 1]
    """
    as_given = list(range(len(names)))
    if len(names) == 1:
        return as_given
    readings = list(_readings(names))
    if readings and readings[0] is not None and all(reading == readings[0] for reading in readings):
        return readings[0]
    if not readings and not _hint_at_an_order(names):
        return as_given
    shown = ",".join(f'"{name}"' for name in names[:12]) + ",..." * (len(names) > 12)
    raise ConfigError(
        f"The tasks' names do not make their order plain. List them in order, as in 'scenario.task_order=[{shown}]', "
        "or set scenario.task_order=file for the order in which the data first has them, which is this one."
    )


def _readings(names: Sequence[str]) -> Iterator[Order | None]:
    """The order under each reading that fits all the names; None for one that leaves the order open."""
    bare = _without_shared_words(names)
    if all(re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", name) for name in bare):
        yield from _number_readings(bare)
    elif sorted(bare) == list(ascii_lowercase[: len(bare)]):
        yield _sorted(bare)
    else:
        rows = [_fields(name) for name in bare]
        if len({tuple(field.kind for field in row) for row in rows}) == 1:
            yield from _field_readings(bare, rows)


def _without_shared_words(names: Sequence[str]) -> list[str]:
    """In lower case, and without the words that all begin or end with, unless those belong to a date or a number."""
    # The hyphen of task-1 is part of the word, and that of shift -1 is a sign.
    parts = [re.findall(r"[^\W\d_]+(?:-|[\s_:.]*)|.", name.casefold().strip()) for name in names]
    for end in (0, -1):
        while all(len(part) > 1 and part[end] == parts[0][end] for part in parts):
            shared = parts[0][end]
            if re.fullmatch(r"[-+.\d]", shared) or shared.rstrip(" _:.-") in _MONTHS | _SEASONS | _PERIODS_IN_A_YEAR:
                break
            for part in parts:
                part.pop(end)
    return ["".join(part) for part in parts]


def _number_readings(names: list[str]) -> Iterator[Order | None]:
    year = r"((?:19|20)\d\d)"
    if all(re.fullmatch(rf"(0?[1-9]|1[0-2])\.{year}", name) for name in names):
        yield _sorted([[int(part) for part in reversed(name.split("."))] for name in names])
        return
    yield _sorted([float(name) for name in names])
    if _may_wrap_round(names):
        yield None
    # Version 1.10 comes after 1.9, and so does the month 2023.10. But 0.25 and 0.5 are fractions.
    fractions = all(re.fullmatch(r"0(\.\d*[1-9]|\.0)?|[1-9]\d*(\.0)?", name) for name in names)
    if not fractions and all(re.fullmatch(r"\d+(\.\d+)?", name) for name in names):
        yield _sorted([[int(part) for part in name.split(".")] for name in names])
    # 112023 may be November 2023.
    if all(re.fullmatch(rf"[0-3]?\d([0-3]\d)?{year}", name) for name in names):
        yield _sorted([(name[-4:], int(name[:-4])) for name in names])
        yield _sorted([(name[-4:], int(name[:-4]) % 100, int(name[:-4])) for name in names])


def _may_wrap_round(names: list[str]) -> bool:
    """Whether codes of one width, with a leading zero and a wide gap, may be dates: 98, 99, 00 or 1223, 0124."""
    if not all(name.isdecimal() for name in names) or {len(name) for name in names} not in ({2}, {4}):
        return False
    if len(names[0]) == 4 and not all(1 <= int(name[:2]) <= 12 and int(name[2:]) for name in names):
        return False
    return min(names).startswith("0") and max(np.diff(sorted(map(int, names)))) > 50


def _fields(name: str) -> list[_Field]:
    name = re.sub(r"[ t]0?0:00(:00)?$|(?<=\d)(st|nd|rd|th|t(?=\d)|z$)|fy", " ", name)
    name = re.sub(r"^([1-4])([qh])(?=\W?\d)", r"\2\1 ", name)
    fields = []
    pattern = rf"({'|'.join(_PERIODS_IN_A_YEAR)})[\s_-]*(\d\d?)(?!\d)|(\d+)|([^\W\d_]+)"
    for period, place, number, word in re.findall(pattern, name):
        if period:
            fields.append(_Field("P", period, int(place), _PERIODS_IN_A_YEAR[period]))
        elif number:
            fields.append(_Field("Y" if re.fullmatch(r"(19|20)\d\d", number) else "n", number, int(number)))
        elif word in _MONTHS:
            fields.append(_Field("M", word, _MONTHS[word], 12))
        elif word in _SEASONS:
            fields.append(_Field("P", word, _SEASONS[word], 4))
        elif word not in _WEEKDAYS:
            fields.append(_Field("w", word))
        elif not re.search(r"\d", name):  # Beside a date, the weekday adds nothing.
            fields.append(_Field("P", word, _WEEKDAYS[word], 7))
    return fields


def _field_readings(names: list[str], rows: list[list[_Field]]) -> Iterator[Order | None]:
    columns = list(zip(*rows, strict=True))
    if not columns or any(len({_unit(field) for field in column}) > 1 for column in columns):
        return
    kinds = "".join(field.kind for field in rows[0])
    values = [[field.value for field in row] for row in rows]
    layouts = [_dates(rows, layout) for layout in _LAYOUTS.get(kinds, [])]
    dates = [reading for reading in layouts if reading]
    # A run of months settles that Nov-23 is not a day.
    for reading in [reading for reading in dates if _is_run_of_months(reading)] or dates:
        yield from _date_orders(reading, rows)
    version = "Y" not in kinds and all(re.fullmatch(r"\d+(\.\d+)+", name) for name in names)
    largest_unit_first = version or re.fullmatch("Yn+", kinds)
    only_counts = not dates and set(kinds) <= set("Ynw")
    if largest_unit_first or (only_counts and _whole_numbers_rise_together(names, values)):
        yield _sorted(values)


def _whole_numbers_rise_together(names: list[str], values: list[list[int]]) -> bool:
    """Whether the names differ only in whole numbers without a sign, none of which falls as another rises."""
    if len({re.sub(r"\d+", "", name) for name in names}) > 1 or re.search(r"\d[.,]\d|(^|[\s_=])-\d", names[0]):
        return False
    return all(list(column) == sorted(column) for column in zip(*sorted(values), strict=True))


def _unit(field: _Field) -> str | int:
    """What all names must agree on in a field, for its values to be compared."""
    return field.text if field.kind == "w" else field.cycle


def _dates(rows: list[list[_Field]], layout: str) -> list[dict[str, int]] | None:
    """Each name's year, month, day and period under this layout, if it fits them all."""
    dates = []
    for row in rows:
        date = {role: field.value for role, field in zip(layout, row, strict=True)}
        if not (1 <= date.get("m", 1) <= 12 and 1 <= date.get("d", 1) <= 31):
            return None
        if "y" in date and (year := row[layout.index("y")]).kind != "Y":
            if len(year.text) != 2:
                return None
            date["y"] += 1900 if year.value >= 69 else 2000
        dates.append(date)
    return dates


def _is_run_of_months(dates: list[dict[str, int]]) -> bool:
    if len(dates) < 3 or dates[0].keys() != {"y", "m"}:
        return False
    steps = set(np.diff(sorted(12 * date["y"] + date["m"] for date in dates)))
    return steps in ({1}, {3})


def _date_orders(dates: list[dict[str, int]], rows: list[list[_Field]]) -> Iterator[Order | None]:
    keys = [[date.get(role, 0) for role in "ympd"] for date in dates]
    if "y" in dates[0]:
        yield _sorted(keys)
        # The winter of a year may be the one that begins it.
        if any(field.text == "winter" for row in rows for field in row):
            yield _sorted([(date["y"], date["p"] % 4) for date in dates])
    elif "d" in dates[0]:
        yield _cyclic([31 * date["m"] + date["d"] for date in dates], 31 * 12)
    else:
        yield _cyclic([row[0].value for row in rows], rows[0][0].cycle)


def _cyclic(places: list[int], cycle: int) -> Order | None:
    """The calendar's order for periods without a year, unless they may run through a new year or week."""
    order = _sorted(places)
    if order is None or order == list(range(len(places))) or max(places) - min(places) >= cycle:
        return order
    longest_gap = max(np.diff(sorted(places)))
    gap_at_new_year = min(places) + cycle - max(places)
    come_in_turn = all(later == (earlier + 1) % len(order) for earlier, later in pairwise(order))
    return None if gap_at_new_year < longest_gap or (gap_at_new_year == longest_gap and come_in_turn) else order


def _sorted(keys: Sequence[Any]) -> Order | None:
    """None if two names come to the same."""
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return None if any(keys[earlier] == keys[later] for earlier, later in pairwise(order)) else order


def _hint_at_an_order(names: Sequence[str]) -> bool:
    rows = [_fields(name) for name in _without_shared_words(names)]
    dated = sum(any(field.kind != "w" for field in row) for row in rows)
    ranked = sum(bool(row) and all(field.text in (*_RANKS, "very") for field in row) for row in rows)
    return dated >= 2 or ranked >= min(3, len(names))
