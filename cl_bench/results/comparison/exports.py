"""A comparison as text: for the terminal, JSON, CSV and LaTeX."""

import csv
import io
import json
import textwrap
from typing import Any

from cl_bench.results.comparison.analysis import Table
from cl_bench.results.comparison.columns import columns
from cl_bench.results.comparison.labels import in_words
from cl_bench.results.comparison.notes import table_notes
from cl_bench.results.console import table as text_table

_SPREAD = "Mean ± standard deviation over seeds."
LEGEND = f"{_SPREAD} p: seed-paired t-test, with Holm's correction within each table."

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "\n": " ",
    }
)


def _rows(table: Table) -> tuple[list[str], list[list[str]]]:
    cells = columns(table)
    return list(cells), [[cell.text for cell in row] for row in zip(*cells.values(), strict=True)]


def _legend(tables: list[Table]) -> str:
    return LEGEND if any(row.versus for table in tables for row in table.rows) else _SPREAD


def as_terminal(tables: list[Table]) -> str:
    parts = []
    for table in tables:
        headings, rows = _rows(table)
        notes = [textwrap.fill(note, 120, break_on_hyphens=False) for note in table_notes(table)]
        parts.append("\n".join([table.title, text_table(rows, headings), *notes]))
    return "\n\n".join([*parts, _legend(tables)])


def as_json(tables: list[Table]) -> str:
    return json.dumps([table.as_json(row) for table in tables for row in table.rows], indent=1, allow_nan=False)


def as_latex(tables: list[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        headings, rows = _rows(table)
        # The braces keep a row that starts with [ or * from being read as an argument of the line break.
        head, *body = ("{}" + " & ".join(text.translate(_LATEX) for text in row) + r" \\" for row in [headings, *rows])
        caption = " ".join([f"{table.title}.", _legend([table]), *table_notes(table)]).translate(_LATEX)
        lines += [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}", r"\toprule", head, r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def flat_rows(tables: list[Table]) -> list[dict[str, Any]]:
    """A row per configuration, with a column per number."""
    flat = []
    for fields in (table.as_json(row) for table in tables for row in table.rows):
        versus = fields.pop("versus_baseline") or {}
        fields["differs"] = in_words(fields["differs"])
        fields["seeds"] = " ".join(map(str, fields["seeds"]))
        fields |= {key: versus.get(key) for key in ("baseline", "p", "p_holm")}
        fields["difference"] = versus.get("difference", {}).get("mean")
        for name, summary in fields.pop("metrics").items():
            low, high = summary["ci95"] or (None, None)
            fields |= {f"{name}_mean": summary["mean"], f"{name}_std": summary["std"]}
            fields |= {f"{name}_ci95_low": low, f"{name}_ci95_high": high, f"{name}_n": summary["n"]}
        flat.append(fields)
    headings = dict.fromkeys(heading for fields in flat for heading in fields)
    return [headings | fields for fields in flat]


def as_csv(tables: list[Table]) -> str:
    rows, text = flat_rows(tables), io.StringIO()
    csv.writer(text).writerows([map(_inert, row) for row in [rows[0], *(fields.values() for fields in rows)]])
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
