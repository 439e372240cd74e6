"""The `attacks` table of the measure `detection`, in the layout of the NoiFi paper's Table 2."""

from dataclasses import dataclass

import pandas as pd

from noifi.evaluation.results import ATTACK_CONFIG_COLUMNS, PAPER_ATTACKS
from studies.output.formats import TextTable, format_label, format_mean

TABLE2_METRICS = ["auroc", "auprc", "precision", "recall", "f1"]
_ACCESS_ORDER = ["white", "black"]


@dataclass(frozen=True)
class Table2:
    means: pd.DataFrame
    """Rows are indexed by data set, access and the other axes; columns by (attack, eps, metric)."""
    seed_count: int

    @property
    def has_several_budgets(self) -> bool:
        return self.means.columns.get_level_values("eps").nunique() > 1


def has_table2_columns(attacks: pd.DataFrame) -> bool:
    """A user's own measure may return an unrelated table named `attacks`."""
    return {*ATTACK_CONFIG_COLUMNS, *TABLE2_METRICS} <= set(attacks)


def build_table2(attacks: pd.DataFrame, axes: list[str]) -> Table2:
    """Average `TABLE2_METRICS` over seeds, and pivot each (attack, eps) of `attacks` into a column group.

    Each of `axes`, such as `detector`, becomes a row key, except `seed` and the column keys. A mean skips
    the seeds whose value is NaN, as precision is if no window is flagged.
    """
    other_axes = [axis for axis in axes if axis not in ("dataset", "seed", *ATTACK_CONFIG_COLUMNS)]
    key_columns = ["dataset", "access", *other_axes]
    # `groupby` would drop the rows in which an axis has the value `null`.
    attacks = attacks.astype(dict.fromkeys(other_axes, object)).fillna(dict.fromkeys(other_axes, "null"))
    groups = attacks.groupby([*key_columns, "attack", "eps"], sort=False)
    means = groups[TABLE2_METRICS].mean().rename_axis(columns="metric").unstack(["attack", "eps"])
    means = means.reorder_levels(["attack", "eps", "metric"], axis="columns")

    dataset_order = list(attacks["dataset"].unique())
    row_keys = sorted(
        dict.fromkeys(attacks[key_columns].itertuples(index=False, name=None)),
        key=lambda key: (dataset_order.index(key[0]), _ACCESS_ORDER.index(key[1])),
    )
    attack_order = list(dict.fromkeys([*PAPER_ATTACKS, *attacks["attack"]]))
    configurations = sorted(
        set(zip(attacks["attack"], attacks["eps"], strict=True)),
        key=lambda configuration: (attack_order.index(configuration[0]), float(configuration[1])),
    )
    column_keys = [(attack, eps, metric) for attack, eps in configurations for metric in TABLE2_METRICS]
    seed_count = attacks["seed"].nunique() if "seed" in attacks else 1
    return Table2(means.loc[row_keys, column_keys], seed_count)


def flatten_table2(table: Table2) -> pd.DataFrame:
    """Return all metrics, in columns named `auroc_fgsm` or, with several budgets, `auroc_fgsm_eps0.05`."""
    # The metric comes first, so that a spreadsheet never evaluates an attack's name as a formula.
    names = [
        f"{metric}_{attack}_eps{eps}" if table.has_several_budgets else f"{metric}_{attack}"
        for attack, eps, metric in table.means.columns
    ]
    return table.means.set_axis(names, axis="columns").reset_index()


def format_table2(table: Table2) -> TextTable:
    """Return only the AUROC of each attack, to fit the page width."""
    aurocs = table.means.xs("auroc", axis="columns", level="metric")
    key_header = [str(name).replace("_", " ") for name in aurocs.index.names]
    attack_header = [
        format_label(f"{attack}, eps {eps}" if table.has_several_budgets else attack)
        for attack, eps in aurocs.columns
    ]
    rows = [
        [*map(format_label, key), *map(format_mean, values)]
        for key, values in zip(aurocs.index, aurocs.to_numpy(float), strict=True)
    ]
    seed_note = f"Mean over {table.seed_count} seeds." if table.seed_count > 1 else "One seed."
    footnote = f"AUROC against permuted controls. {seed_note}"
    return TextTable([*key_header, *attack_header], rows, len(key_header), footnote)
