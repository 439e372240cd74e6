import io

import numpy as np
import pandas as pd
import pytest

from noifi.evaluation.report import as_csv
from studies.grid.declaration import Plot
from studies.output.figures import render_figure
from studies.output.formats import format_summary, render_latex, render_markdown
from studies.output.summary import summarize_cells
from studies.output.table2 import build_table2, flatten_table2, format_table2, has_table2_columns

MARKUP_NAME = "=_a|b $\\frac{$ <i>\\input{x}% & 1\n2"
MARKDOWN_NAME = r"=\_a\|b \$\\frac{\$ \<i\>\\input{x}% \& 1 2"
AXES = ["dataset", "seed", "detector"]
CELLS = pd.DataFrame(
    {
        "dataset": "wiar",
        "seed": [0, 0, 1, 1, 2, 2],
        "detector": ["noifi", MARKUP_NAME] * 3,
        "auroc": [0.5, 0.6, 0.7, 0.9, 0.9, 0.9],
    }
)
SUMMARY = summarize_cells(CELLS, AXES, {"detector": "noifi"})
METRICS = ["auroc", "auprc", "precision", "recall", "f1"]
ATTACKS = pd.DataFrame(
    [
        ("wiar", 0, "noifi", "smooth", "black", "0.05", 0.5, 0.5, np.nan, 0.0, 0.0),
        ("wiar", 0, "noifi", "pgd", "white", "0.05", 0.9, 0.8, 1.0, 0.5, 0.6),
        ("wiar", 0, "noifi", "fgsm", "white", "0.05", 0.7, 0.6, 0.5, 0.4, 0.3),
        ("wiar", 0, "magnet", "pgd", "white", "0.05", 0.4, 0.5, 0.2, 0.1, 0.1),
        ("wiar", 1, "noifi", "smooth", "black", "0.05", 0.6, 0.7, 0.8, 0.2, 0.3),
        ("wiar", 1, "noifi", "pgd", "white", "0.05", 0.8, 0.6, 0.9, 0.3, 0.4),
        ("wiar", 1, "noifi", "fgsm", "white", "0.05", 0.8, 0.8, 0.7, 0.6, 0.5),
        ("wiar", 1, "magnet", "pgd", "white", "0.05", 0.5, 0.5, 0.4, 0.3, 0.2),
        ("fsdd", 0, "noifi", "pgd", "white", "0.05", 1.0, 1.0, 1.0, 1.0, 1.0),
        ("fsdd", 1, "noifi", "pgd", "white", "0.05", 0.9, 1.0, 1.0, 1.0, 1.0),
    ],
    columns=[*AXES, "attack", "access", "eps", *METRICS],
)


def test_differences_are_paired_by_seed():
    reference, other = SUMMARY.table.to_dict("records")

    assert (reference["auroc"], reference["auroc_sd"]) == pytest.approx((0.7, 0.2))
    assert pd.isna(reference["auroc_diff"])
    # Differences of 0.1, 0.2 and 0; Student's t for two degrees of freedom is 4.303.
    assert (other["auroc_diff"], other["auroc_diff_high"]) == pytest.approx(
        (0.1, 0.1 + 0.4303 / 3**0.5), abs=1e-4
    )


def test_names_are_escaped_in_every_format():
    markdown = render_markdown(format_summary(SUMMARY))
    latex = render_latex(format_summary(SUMMARY))

    assert pd.read_csv(io.StringIO(as_csv(SUMMARY.table, 6)))["detector"][1] == f"'{MARKUP_NAME}"
    assert markdown.splitlines()[3].startswith(f"| auroc | wiar | {MARKDOWN_NAME} |")
    assert r"=\_a\textbar{}b \$\textbackslash{}frac\{\$ \textless{}i\textgreater{}" in latex
    assert r"\textbackslash{}input\{x\}\% \& 1 2 & 0.800 $\pm$ 0.173 & +0.100 ($-$0.148" in latex


@pytest.mark.parametrize("kind", ["bars", "box", "lines"])
def test_figure_is_reproducible_and_does_not_parse_mathtext(kind):
    plots = [Plot(kind=kind, x="detector", y="auroc", hue="detector", evenly=True)]

    files = render_figure(MARKUP_NAME, plots, {"cells": CELLS})

    assert files["pdf"].startswith(b"%PDF")
    assert files == render_figure(MARKUP_NAME, plots, {"cells": CELLS})


def test_table2_averages_five_metrics_over_seeds():
    table = flatten_table2(build_table2(ATTACKS, AXES)).set_index(["dataset", "access", "detector"])

    assert list(table) == [f"{metric}_{attack}" for attack in ("fgsm", "pgd", "smooth") for metric in METRICS]
    assert table.index.tolist() == [
        ("wiar", "white", "noifi"),
        ("wiar", "white", "magnet"),
        ("wiar", "black", "noifi"),
        ("fsdd", "white", "noifi"),
    ]
    missing = [np.nan] * 5
    expected = [
        [0.75, 0.7, 0.6, 0.5, 0.4, 0.85, 0.7, 0.95, 0.4, 0.5, *missing],
        [*missing, 0.45, 0.5, 0.3, 0.2, 0.15, *missing],
        # Seed 0 flags no window, so the precision is that of seed 1.
        [*missing, *missing, 0.55, 0.6, 0.8, 0.1, 0.15],
        [*missing, 0.95, 1, 1, 1, 1, *missing],
    ]
    np.testing.assert_allclose(table, expected)


def test_table2_markdown_and_latex_show_auroc():
    table = format_table2(build_table2(ATTACKS, AXES))

    assert render_markdown(table).splitlines() == [
        "| dataset | access | detector | fgsm | pgd | smooth |",
        "| --- | --- | --- | --- | --- | --- |",
        "| wiar | white | noifi | 0.750 | 0.850 | n/a |",
        "| wiar | white | magnet | n/a | 0.450 | n/a |",
        "| wiar | black | noifi | n/a | n/a | 0.550 |",
        "| fsdd | white | noifi | n/a | 0.950 | n/a |",
        "",
        "AUROC against permuted controls. Mean over 2 seeds.",
    ]
    assert render_latex(table).startswith(r"\begin{tabular}{lllrrr}")
    assert r"wiar & white & noifi & 0.750 & 0.850 & n/a \\" in render_latex(table)


def test_table2_orders_and_labels_several_budgets():
    attacks = pd.DataFrame(
        {"dataset": "wiar", "attack": "pgd", "access": "white", "eps": ["0.1", "1e-05"]}
    ).assign(**{metric: [0.9, 0.6] for metric in METRICS})

    table = build_table2(attacks, ["dataset", "eps"])

    flat = flatten_table2(table)
    assert flat.filter(like="f1").to_dict("records") == [{"f1_pgd_eps1e-05": 0.6, "f1_pgd_eps0.1": 0.9}]
    text = format_table2(table)
    assert text.header == ["dataset", "access", "pgd, eps 1e-05", "pgd, eps 0.1"]
    assert text.rows == [["wiar", "white", "0.600", "0.900"]]
    assert text.footnote.endswith("One seed.")


def test_table2_escapes_attack_and_detector_names():
    table = build_table2(ATTACKS[1:2].assign(attack=MARKUP_NAME, detector=MARKUP_NAME), AXES)

    csv = pd.read_csv(io.StringIO(as_csv(flatten_table2(table), 6)))
    assert csv["detector"][0] == f"'{MARKUP_NAME}"
    assert csv[f"auroc_{MARKUP_NAME}"][0] == 0.9
    assert render_markdown(format_table2(table)).count(f"| {MARKDOWN_NAME} |") == 2
    assert render_latex(format_table2(table)).count(r"\textbackslash{}input\{x\}\% \& 1 2") == 2


def test_table2_keeps_rows_with_null_axis_value():
    attacks = ATTACKS[-2:].assign(seed=0, stride=pd.Series([None, 8], ATTACKS.index[-2:], object))

    table = format_table2(build_table2(attacks, [*AXES, "stride"]))

    assert [row[3:] for row in table.rows] == [["null", "1.000"], ["8", "0.900"]]


def test_table2_requires_all_metric_columns():
    assert has_table2_columns(ATTACKS)
    assert not has_table2_columns(ATTACKS.drop(columns="f1"))
