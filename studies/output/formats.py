"""Render tables as Markdown and LaTeX, escaping every character that either would parse as markup."""

import re
from dataclasses import dataclass

import pandas as pd

from studies.output.summary import Summary

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*-"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "\N{MINUS SIGN}": "$-$",
    }
)


@dataclass(frozen=True)
class TextTable:
    """A table of unescaped, single-line strings."""

    header: list[str]
    rows: list[list[str]]
    key_column_count: int
    """The number of leading columns that identify a row. LaTeX aligns them left, and the others right."""
    footnote: str


def render_markdown(table: TextTable) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    lines = [f"| {' | '.join(map(_escape_markdown, row))} |\n" for row in rows]
    return f"{''.join(lines)}\n{table.footnote}\n"


def render_latex(table: TextTable) -> str:
    """Return a `tabular` environment that needs no package."""
    header, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in (table.header, *table.rows))
    column_count = len(table.header)
    alignment = "l" * table.key_column_count + "r" * (column_count - table.key_column_count)
    begin = rf"\begin{{tabular}}{{{alignment}}}"
    footnote = rf"\multicolumn{{{column_count}}}{{l}}{{\footnotesize {_escape_latex(table.footnote)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", footnote, r"\end{tabular}", ""])


def format_summary(summary: Summary) -> TextTable:
    """Give each metric a column or, if `summary` has a reference, separate rows, to fit the page width."""
    records = summary.table.to_dict("records")
    keys = [[format_label(record[column]) for column in summary.key_columns] for record in records]
    key_header = [column.replace("_", " ") for column in summary.key_columns]
    if not summary.reference:
        header = [*key_header, *(metric.replace("_", " ") for metric in summary.metrics)]
        rows = [
            [*key, *(_format_mean_and_sd(record, metric) for metric in summary.metrics)]
            for key, record in zip(keys, records, strict=True)
        ]
        return TextTable(header, rows, len(key_header), _format_footnote(summary))
    header = ["figure", *key_header, "mean", f"against {summary.reference}"]
    rows = [
        [
            metric.replace("_", " "),
            *key,
            _format_mean_and_sd(record, metric),
            _format_difference(record, metric),
        ]
        for metric in summary.metrics
        for key, record in zip(keys, records, strict=True)
    ]
    return TextTable(header, rows, len(key_header) + 1, _format_footnote(summary))


def format_label(value: object) -> str:
    """Return `value` as one line, with each run of whitespace replaced by a space."""
    return " ".join(str(value).split())


def format_mean(mean: float, standard_deviation: float | None = None) -> str:
    """Return `mean` with 0, 1 or 3 decimals, depending on its magnitude, or `n/a` if it is NaN."""
    if pd.isna(mean):
        return "n/a"
    format_spec = ",.0f" if abs(mean) >= 100 else ".1f" if abs(mean) >= 10 else ".3f"
    if pd.isna(standard_deviation):
        return f"{mean:{format_spec}}"
    return f"{mean:{format_spec}} ± {standard_deviation:{format_spec}}"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _format_footnote(summary: Summary) -> str:
    if "seeds" not in summary.table:
        return "One seed."
    pairing_note = " Differences are paired, with 95% intervals." if summary.reference else ""
    return f"Mean ± standard deviation over {summary.table['seeds'].max()} seeds.{pairing_note}"


def _format_mean_and_sd(record: dict, metric: str) -> str:
    return format_mean(record[metric], record.get(f"{metric}_sd"))


def _format_difference(record: dict, metric: str) -> str:
    mean, low, high = (record[f"{metric}_diff{suffix}"] for suffix in ("", "_low", "_high"))
    if pd.isna(mean):
        return ""
    text = f"{mean:+.3f}" + ("" if pd.isna(low) else f" ({low:+.3f} to {high:+.3f})")
    return text.replace("-", "\N{MINUS SIGN}")
