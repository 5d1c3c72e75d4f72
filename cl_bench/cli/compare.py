"""`compare`: from folders of runs to tables with error bars."""

import argparse
import sys
from pathlib import Path

from cl_bench.errors import DataError
from cl_bench.results.comparison import exports
from cl_bench.results.comparison.analysis import analyse
from cl_bench.results.comparison.grouping import Configuration, gather


def print_comparison(folders: list[Path]) -> None:
    print(f"\n{exports.as_terminal(analyse(_gather_aloud(folders)[0]))}")


def _gather_aloud(folders: list[Path], latest: bool = False) -> tuple[list[Configuration], list[str]]:
    configurations, notes = gather(folders, latest)
    for note in notes:
        print(note, file=sys.stderr)
    return configurations, notes


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("cl_bench compare", description="Compare the runs under some folders, over seeds.")
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--baseline", help="the method, or a row's whole label, to test against (default: naive)")
    parser.add_argument("--metric", help="the metric to rank and test by (default: the setting's headline)")
    parser.add_argument("--better", choices=["higher", "lower"], help="the direction of --metric, if it declares none")
    parser.add_argument(
        "--latest", action="store_true", help="of repeats of a seed, count the latest (default: earliest)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    for kind, what in [("csv", "every number"), ("latex", "booktabs tables"), ("html", "a self-contained page")]:
        parser.add_argument(f"--{kind}", type=Path, metavar="FILE", help=f"write {what}")
    parser.add_argument("--wandb", nargs="?", const="", metavar="PROJECT", help="log the comparison to W&B")
    return parser


def _write(path: Path, text: str) -> None:
    """In place, as the shell would, so that a link, a pipe or /dev/stdout stays what it is."""
    try:
        path.expanduser().write_bytes(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.") from error


def compare_command(arguments: list[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    configurations, notes = _gather_aloud(options.folders, options.latest)
    if not configurations:
        raise DataError(f"There are no finished runs under {', '.join(map(str, options.folders))}.")
    tables = analyse(configurations, options.baseline, options.metric, options.better)
    print(exports.as_json(tables) if options.json else exports.as_terminal(tables))
    page = ""
    if options.html or options.wandb is not None:
        from cl_bench.results.comparison.page import as_html

        page = as_html(tables, notes)
    for path, render in [
        (options.csv, exports.as_csv),
        (options.latex, exports.as_latex),
        (options.html, lambda _: page),
    ]:
        if path is not None:
            _write(path, render(tables))
    if options.wandb is not None:
        from cl_bench.results.comparison.to_wandb import log_comparison
        from cl_bench.results.settings import WandbSettings

        first = options.folders[0] if options.folders[0].is_dir() else options.folders[0].parent
        print(log_comparison(tables, page, WandbSettings(project=options.wandb or None), first), file=sys.stderr)
