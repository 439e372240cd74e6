"""Aggregate a study's `cells` table over seeds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.stats import t as student_t


@dataclass(frozen=True)
class Summary:
    table: pd.DataFrame
    """Each metric's mean, with `_sd` if there are several seeds and `_diff` if there is a reference."""
    key_columns: list[str]
    """The columns that identify a row of `table`."""
    metrics: list[str]
    reference: str | None


def summarize_cells(cells: pd.DataFrame, axes: list[str], reference: dict[str, str]) -> Summary:
    """Average the numeric columns of `cells` over seeds, grouped by `axes` and the text columns.

    `reference` is empty, or maps one axis to the value from which paired differences are computed.
    """
    key_columns = [
        name for name in cells if name != "seed" and (name in axes or not is_numeric_dtype(cells[name]))
    ]
    metrics = [name for name in cells if name not in (*key_columns, "seed") and cells[name].notna().any()]
    cells = cells if "seed" in cells else cells.assign(seed=0)
    groups = cells.groupby(key_columns, sort=False)
    has_several_seeds = groups.size().max() > 1
    columns = {"seeds": groups.size()} if has_several_seeds else {}
    differences = None
    if reference:
        paired = _compute_paired_differences(cells, key_columns, metrics, reference)
        differences = paired.groupby(key_columns, sort=False)
    for metric in metrics:
        columns[metric] = groups[metric].mean()
        if has_several_seeds:
            columns[f"{metric}_sd"] = groups[metric].std()
        if differences is not None:
            mean = differences[metric].mean()
            degrees_of_freedom = np.maximum(differences[metric].count() - 1, 1)
            half_width = differences[metric].sem() * student_t.ppf(0.975, degrees_of_freedom)
            columns |= {
                f"{metric}_diff": mean,
                f"{metric}_diff_low": mean - half_width,
                f"{metric}_diff_high": mean + half_width,
            }
    table = pd.DataFrame(columns).reset_index()
    return Summary(table, key_columns, metrics, next(iter(reference.values()), None))


def _compute_paired_differences(
    cells: pd.DataFrame, key_columns: list[str], metrics: list[str], reference: dict[str, str]
) -> pd.DataFrame:
    """Subtract the reference row of the same seed, which has the same classifier and attacks."""
    ((axis, value),) = reference.items()
    join_columns = [name for name in (*key_columns, "seed") if name != axis]
    is_reference = cells[axis] == value
    matched = cells[join_columns].merge(cells[is_reference], how="left", on=join_columns)
    return cells[key_columns].join((cells[metrics] - matched[metrics]).mask(is_reference, axis=0))
