"""A run's metric tables and figures, rendered as a short text summary or a self-contained HTML page."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from noifi.core.accuracy_gap import describe_accuracy_gap
from noifi.core.constants import GUARD
from noifi.core.errors import NoifiError
from noifi.core.files import write_bytes, write_json
from noifi.evaluation.detection import build_sweep_table
from noifi.evaluation.evasion import NO_DEFENCE, build_budget_table, select_max_budget_rows
from noifi.evaluation.metrics import GRADIENT_CHECK, build_all_tables, build_run_metadata, build_summary
from noifi.evaluation.results import Results

TABLE_NAMES = (
    "budgets",
    "guard",
    "attacks",
    "detection",
    "sweep",
    "false_alarms",
    "evasion",
    "comparison",
    "classes",
    "confusion",
    "identity",
    "checks",
)
_FORMULA_PATTERN = r"'*[=+\-@\t\r]"
_CLASS_NAME_COLUMNS = ("class", "true", "predicted")
# Limits beyond which the report gives advice.
_MIN_ACCURACY = 0.6
_MAX_EVASION_RATE = 0.25
_MAX_FALSE_ALARM_RATE = 0.1
# The static probe's accuracy above chance, as a fraction of the classifier's accuracy above chance.
_MAX_STATIC_PROBE_FRACTION = 0.5
_ATTACKER_DESCRIPTIONS = {
    "transfer": "surrogate model and defence",
    "universal": "one perturbation for all windows",
    "unaware": "knows only the model",
    "informed": "knows the model and the defence",
}


@dataclass(frozen=True, repr=False)
class Report:
    """The result of an evaluation. Printing it shows the findings, and `save` writes the HTML page."""

    metadata: dict[str, Any]
    """The contents of `run.json`, from `metrics.build_run_metadata`."""
    tables: dict[str, pd.DataFrame]
    """Metric tables by name. docs/metrics.md defines their columns."""
    figures: dict[str, bytes] = field(default_factory=dict)
    """PNG images by name."""
    examples: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Set by `compare` and `audit`: adversarial copies of the input windows, keyed by attack."""

    @classmethod
    def from_results(cls, results: Results, *, figures: bool = True) -> "Report":
        """Compute all tables from `results` and, if `figures` is true, render the figures."""
        return cls(
            build_run_metadata(results), build_all_tables(results), render_figures(results) if figures else {}
        )

    @classmethod
    def from_directories(cls, metrics_directory: Path, plots_directory: Path | None = None) -> "Report":
        """Load the output of `save_tables` and, if `plots_directory` is given, the PNG files in it."""
        table_paths = {name: metrics_directory / f"{name}.csv" for name in TABLE_NAMES}
        tables = {name: _read_table(path) for name, path in table_paths.items() if path.exists()}
        figure_paths = sorted(plots_directory.glob("*.png")) if plots_directory else []
        figures = {path.stem: path.read_bytes() for path in figure_paths}
        return cls(json.loads((metrics_directory / "run.json").read_bytes()), tables, figures)

    @property
    def accuracy(self) -> float:
        """The classifier's accuracy on clean windows."""
        return self.metadata["accuracy"]

    def save_tables(self, output_directory: Path) -> None:
        """Write `run.json`, `summary.json` and one CSV file per table to `output_directory`."""
        write_json(output_directory / "run.json", self.metadata)
        write_json(output_directory / "summary.json", build_summary(self.metadata, self.tables))
        for name, table in self.tables.items():
            write_bytes(output_directory / f"{name}.csv", as_csv(table, 4).encode())

    def format_findings(self) -> list[str]:
        """Return the main results as paragraphs. Gradient masking and clean accuracy precede the rest."""
        budgets = self.tables["budgets"]
        lines = [
            f"The classifier's accuracy is {self.accuracy:.1%} on {self.metadata['windows']} clean windows."
        ]
        if "guard" in self.tables:
            lines[0] += " " + _describe_clean_verdicts(self.tables["guard"].set_index("noise").loc["clean"])
        if gap_warning := describe_accuracy_gap(self.metadata.get("validation_accuracy", 0), self.accuracy):
            lines.append(gap_warning)
        defences = budgets["detector"].unique().tolist()
        unaware = select_max_budget_rows(budgets, defences[0]).loc["unaware"]
        lines.append(
            f"With no defence, a white-box attacker causes misclassification of {unaware['fooled']:.0%} of "
            f"{unaware['n']} correctly classified windows, at an Linf budget of {unaware['eps']:.1%} of the "
            "window's range."
        )
        reported_defences = [GUARD] if defences[0] == GUARD else defences
        lines += [_describe_evasion(budgets, defence) for defence in reported_defences]
        return [*self._format_masking_warnings(), *lines]

    def _format_masking_warnings(self) -> list[str]:
        checks = self.tables["checks"]
        return [
            f"The classifier's gradient appears to be masked: {detail}. The rates below underestimate an "
            "attacker. Remove rounding and saturating operations from the model, or run the attack `square`."
            for detail in checks.loc[(checks["check"] == GRADIENT_CHECK) & ~checks["passed"], "detail"]
        ]

    def format_advice(self) -> list[str]:
        """Return the recommendations that follow from the metrics. Backticks mark code."""
        lines = []
        if self.accuracy < _MIN_ACCURACY:
            lines.append(
                f"The clean accuracy is below {_MIN_ACCURACY:.0%}. Check the preprocessing, the labels and "
                "the split before interpreting the other metrics."
            )
        chance_accuracy = 1 / self.metadata["classes"]
        probe_accuracy = self.metadata["static_probe"]
        max_probe_gain = _MAX_STATIC_PROBE_FRACTION * (self.accuracy - chance_accuracy)
        if probe_accuracy is not None and probe_accuracy - chance_accuracy > max_probe_gain > 0:
            lines.append(
                f"A linear probe on the static channel response alone reaches {probe_accuracy:.0%} accuracy, "
                "so the classifier may have overfitted to the environment. Test on another day or person "
                "(`hold_out`), and try `front_end: motion`."
            )
        if "guard" not in self.tables:
            return [*lines, "Do not act on this model's predictions without a guard: fit one and audit it."]
        lines.append("Act only on predictions that the guard marks as `trusted`.")
        budgets = self.tables["budgets"]
        informed = budgets[(budgets["detector"] == GUARD) & (budgets["attacker"] == "informed")]
        high_evasion = informed[informed["evasion"] > _MAX_EVASION_RATE]
        if len(high_evasion):
            lines.append(
                "Keep the model and the guard secret, and do not base a costly decision on a single window: "
                f"at eps {high_evasion['eps'].iloc[0]:g}, an attacker who has both evades the guard on "
                f"{high_evasion['evasion'].iloc[0]:.0%} of windows."
            )
        false_alarm_rates = self.tables["guard"].set_index("noise")["flagged"]
        if false_alarm_rates.max() > _MAX_FALSE_ALARM_RATE:
            lines.append(
                f"The false alarm rate on the benign noise type `{false_alarm_rates.idxmax()}` is "
                f"{false_alarm_rates.max():.0%}. If your radio produces it, add it to `calibrate_on`."
            )
        return lines

    def render_html(self) -> str:
        """Return the report as an HTML page with embedded figures."""
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters["format_metric"] = _format_metric
        template_source = (files(__package__) / "report.html.jinja").read_text(encoding="utf-8")
        records = {name: self.tables.get(name, pd.DataFrame()).to_dict("records") for name in TABLE_NAMES}
        return environment.from_string(template_source).render(
            findings=self.format_findings(),
            advice=self.format_advice(),
            figures={name: base64.b64encode(png).decode() for name, png in self.figures.items()},
            run=self.metadata,
            **records,
        )

    def save(self, path: Path | str) -> None:
        """Write the HTML page to the file `path`."""
        if Path(path).is_dir():
            raise NoifiError(f"{path} is a directory; name a file, such as report.html")
        write_bytes(Path(path), self.render_html().encode())

    def __repr__(self) -> str:
        return "\n".join(self.format_findings())


def render_figures(results: Results) -> dict[str, bytes]:
    """Return the figures that apply to `results`, as PNG images by name."""
    # Deferred import: building a report from saved figures does not need Matplotlib.
    from noifi.evaluation.plots import (
        format_title,
        plot_budget_curves,
        plot_confusion_matrix,
        plot_detection_curves,
        plot_score_distributions,
        plot_sweep,
    )

    figures = {
        "budgets": plot_budget_curves(build_budget_table(results), format_title(results.metadata)),
        "confusion": plot_confusion_matrix(results),
    }
    if results.detectors:
        figures["curves"] = plot_detection_curves(results)
        figures["scores"] = plot_score_distributions(results)
        figures["sweep"] = plot_sweep(build_sweep_table(results), format_title(results.metadata))
    return figures


def as_csv(table: pd.DataFrame, digits: int) -> str:
    """Format `table` as CSV with `digits` significant digits.

    A string that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    escaped_columns = {name: table[name].map(_escape_formula) for name in text_columns}
    return table.assign(**escaped_columns).to_csv(
        index=False, float_format=f"%.{digits}g", lineterminator="\n"
    )


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA_PATTERN, cell) else cell


def _read_table(path: Path) -> pd.DataFrame:
    """Read the output of `as_csv`, and undo its formula escaping."""
    dtypes = dict.fromkeys(_CLASS_NAME_COLUMNS, str)
    table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
    return table.replace(f"^'(?={_FORMULA_PATTERN})", "", regex=True)


def _format_metric(value: float, format_spec: str) -> str:
    return "n/a" if pd.isna(value) else format(value, format_spec)


def _describe_clean_verdicts(rates: pd.Series) -> str:
    """Return the sentences on the guard without an attacker, from the `clean` row of its table."""
    if not rates["n_trusted"]:
        return "The guard trusts none of them."
    return (
        f"With the guard, {rates['trusted']:.1%} are classified correctly and trusted. With no attacker, "
        f"{rates['trusted_error']:.1%} of the {rates['n_trusted']:.0f} trusted labels are wrong."
    )


def _describe_evasion(budgets: pd.DataFrame, defence: str) -> str:
    """Return a sentence with each attacker's evasion rate against `defence` at the largest budget."""
    if defence == NO_DEFENCE:
        return "No detector was evaluated."
    clauses = [
        f"{row['evasion']:.0%} of {row['n']} for the {attacker} attacker ({_ATTACKER_DESCRIPTIONS[attacker]})"
        for attacker, row in select_max_budget_rows(budgets, defence).iterrows()
    ]
    outcome = "trusted by the guard" if defence == GUARD else f"not flagged by {defence}"
    return f"Misclassified and {outcome}: {'; '.join(clauses)}."
