"""Quotes for Hydra the names and paths that its grammar would refuse, or take for something else."""

import math
import re
from collections.abc import Container

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from cl_bench.cli.catalog import Catalog

_COLUMNS = ("label", "group", "task", "time", "ignore", "inputs", "categorical", "text", "target", "prompt", "response")
# Keys of built-in choices that hold names from the user's data. These options take 3 for "3".
_NAMES = {
    *(f"{group}.{option}" for group in ("dataset", "stream") for option in (*_COLUMNS, "positive", "missing")),
    *("scenario.class_order", "scenario.task_order", "scenario.rare_group", "detector.group"),
}
# Keys that take only text.
_TEXTS = {
    *("output_dir", "data_dir", "dataset.path", "dataset.test_folder", "stream.path", "model.checkpoint"),
    *("wandb.project", "wandb.entity", "wandb.tags"),
}
_CLOSED_QUOTE = re.compile(r"""\s*('(\\.|[^'\\])*'|"(\\.|[^"\\])*")""")


def quoted(text: str) -> str:
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def quote_arguments(arguments: list[str], catalog: Catalog, sweeping: bool) -> list[str]:
    """A plugin's option may share a name with one of ours, so its values keep Hydra's meaning."""
    built_in = set()
    for group, _, names in (argument.partition("=") for argument in arguments):
        choices = catalog.get(group, {})
        if all(name in choices and choices[name].provider == "cl_bench" for name in names.split(",")):
            built_in.add(group)
    name_keys = {key for key in _NAMES if key.partition(".")[0] in built_in}
    return [_quote_argument(argument, name_keys, sweeping) for argument in arguments]


def _quote_argument(argument: str, name_keys: Container[str], sweeping: bool) -> str:
    key, equals, value = argument.partition("=")
    if not equals or not value or key.startswith(("-", "~")):
        return argument
    if key not in name_keys and key not in _TEXTS:
        plain = value.startswith(("[", "{", "'", '"')) or re.fullmatch(r"[\w.+/-]*", value, re.ASCII)
        return argument if plain or _parse(value) else f"{key}={quoted(value)}"
    parsed = _parse(value)
    swept = parsed is not None and parsed.is_sweep_override()
    items = _split(value) if sweeping or swept else [value]
    if sweeping and swept and len(items) == 1:
        return argument  # A function, such as choice(a,b).
    # `null` unsets a key. A label cannot be unset, so there it is a column's name.
    unsets = not key.endswith(".label")
    words = [item if unsets and item == "null" else _as_written(item, key in name_keys) for item in items]
    return f"{key}={','.join(words)}"


def _as_written(item: str, numbers_serve: bool) -> str:
    """One value, or a list of them. What Hydra reads rightly is left, so that its quotes and escapes still work.

    >>> print(_as_written("[Age (years),x,3,1.10,null,'a,b']", numbers_serve=True))
    ['Age (years)',x,3,'1.10','null','a,b']
    """
    if item.startswith("[") and item.endswith("]"):
        return f"[{','.join(_as_written(inner, numbers_serve) for inner in _split(item[1:-1]))}]"
    parsed = _parse(item)
    if parsed is not None and not parsed.is_sweep_override():
        value = parsed.value()
        is_text = isinstance(value, str) and not re.match(r"\w+ *\(", item)
        same_number = isinstance(value, int | float) and not isinstance(value, bool) and str(value) == item
        if is_text or (numbers_serve and same_number and math.isfinite(float(item))):
            return item
    elif item.startswith(("'", '"')) or (item.startswith("[") and "]" not in item):
        return item  # Not closed, as Hydra will say.
    return quoted(item)


def _split(text: str) -> list[str]:
    """At the commas that are not in brackets, in quotes or escaped.

    >>> _split("Size (w, h), Owner's age,'a,b',(0,10]")
    ['Size (w, h)', "Owner's age", "'a,b'", '(0,10]']
    """
    items = []
    start = at = depth = 0
    while at < len(text):
        opens_item = at == start or text[at - 1] in "[,"
        if opens_item and (quote := _CLOSED_QUOTE.match(text, at)):
            at = quote.end()
            continue
        if text[at] == "\\":
            at += 1
        elif text[at] in "([{":
            depth += 1
        elif text[at] in ")]}":
            depth = max(depth - 1, 0)
        elif text[at] == "," and not depth:
            items.append(text[start:at].strip())
            start = at + 1
        at += 1
    return [*items, text[start:].strip()]


def _parse(value: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([f"key={value}"])[0]
    except HydraException:
        return None
