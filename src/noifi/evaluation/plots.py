"""Curve tables for `dvc plots`, and the report's figures. Each `plot_*` function returns PNG bytes."""

import io
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from noifi.core.constants import GUARD
from noifi.detectors.calibration import build_calibration
from noifi.evaluation.detection import compute_precisions
from noifi.evaluation.evasion import ATTACKERS, NO_DEFENCE
from noifi.evaluation.results import Results
from noifi.noise import make_permuted_control

_GRID = np.linspace(0, 1, 101)
_ATTACKER_SUBTITLES = {
    "transfer": "knows no weights",
    "universal": "knows all but the window",
    "unaware": "knows the model, not the defence",
    "informed": "knows everything",
}
_HIGHLIGHTED_DEFENCE_COUNT = 2
# Upper bounds on the widths in a legend at the default font size.
_LEGEND_HANDLE_INCHES = 0.7
_CHARACTER_INCHES = 0.085
_ROLE_COLOURS = {"benign": "tab:blue", "attack": "tab:orange", "adaptive": "tab:red"}


def build_curve_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Return ROC and precision-recall curves of the `attack` rows of `scores` against the `permuted` rows.

    Columns: `detector`; `fpr` and `tpr`; `recall` and the highest `precision` at that recall or above.
    `fpr` and `recall` lie on a fixed grid, so that the curves of different revisions align.
    """
    tables = []
    for detector, group in scores.groupby("detector", sort=False):
        positives = np.sort(group.loc[group["role"] == "attack", "score"])
        negatives = np.sort(group.loc[group["role"] == "permuted", "score"])
        false_positive_counts = (_GRID * len(negatives) + 1e-9).astype(int)
        thresholds = np.append(negatives[::-1], -np.inf)[false_positive_counts]
        tpr = 1 - np.searchsorted(positives, thresholds, "right") / len(positives)
        precision_envelope = np.maximum.accumulate(compute_precisions(positives, negatives)[::-1])[::-1]
        true_positive_counts = np.ceil(_GRID * len(positives) - 1e-9).astype(int)
        precision = precision_envelope[np.maximum(true_positive_counts - 1, 0)]
        tables.append(
            pd.DataFrame(
                {"detector": detector, "fpr": _GRID, "tpr": tpr, "recall": _GRID, "precision": precision}
            )
        )
    if not tables:
        return pd.DataFrame(columns=["detector", "fpr", "tpr", "recall", "precision"])
    return pd.concat(tables)


def plot_budget_curves(budgets: pd.DataFrame, title: str) -> bytes:
    """Plot evasion rate against budget, one panel per attacker, from the output of `build_budget_table`.

    If there is a guard, only it and the first detector are highlighted. Otherwise all detectors are.
    """
    attackers = [name for name in ATTACKERS if (budgets["attacker"] == name).any()]
    defences = [name for name in budgets["detector"].unique() if name != NO_DEFENCE]
    highlighted = defences[:_HIGHLIGHTED_DEFENCE_COUNT] if GUARD in defences else defences
    column_count = min(2, len(attackers))
    row_count = math.ceil(len(attackers) / column_count)
    figure = Figure(figsize=(7.5, 1.1 + 2.7 * row_count), layout="constrained")
    for index, attacker in enumerate(attackers):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        _draw_attacker_panel(axes, attacker, budgets[budgets["attacker"] == attacker], highlighted)
        axes.set_ylabel("misclassified and undetected" if index % column_count == 0 else "")
    return _render_png(figure, title, legend_location="outside lower center", dpi=110)


def _draw_attacker_panel(axes: Axes, attacker: str, budgets: pd.DataFrame, highlighted: list[str]) -> None:
    curves = dict(iter(budgets.groupby("detector", sort=False)))
    first_curve = next(iter(curves.values()))
    positions = range(len(first_curve))
    undefended_rates = budgets.groupby("eps")["fooled"].max()
    axes.plot(positions, undefended_rates, "k--", label="no defence", linewidth=1.2, zorder=5)
    for defence, curve in curves.items():
        if defence in highlighted:
            colour = f"C{highlighted.index(defence)}"
            axes.plot(
                positions,
                curve["evasion"],
                "o-",
                color=colour,
                linewidth=2.5,
                label=defence,
                zorder=4,
                clip_on=False,
            )
            if defence == highlighted[0]:
                axes.fill_between(
                    positions,
                    curve["evasion_low"],
                    curve["evasion_high"],
                    color=colour,
                    alpha=0.15,
                    linewidth=0,
                )
        elif defence != NO_DEFENCE:
            axes.plot(positions, curve["evasion"], color="0.75", linewidth=1, label="other detectors")
    window_counts = " or ".join(map(str, budgets["n"].unique()))
    axes.set_title(f"{attacker} (n = {window_counts})\n{_ATTACKER_SUBTITLES[attacker]}", fontsize=11)
    axes.set_xticks(positions, [f"{eps:g}" for eps in first_curve["eps"]])
    axes.set(ylim=(0, 1.03), xlabel="budget, as a fraction of the range")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)


def plot_detection_curves(results: Results) -> bytes:
    """Plot each detector's ROC and precision-recall curve, for white-box and for black-box attacks."""
    scores = results.select_table2_rows(results.select_scores("attack", "permuted"))
    figure = Figure(figsize=(11, 7), layout="constrained")
    access_types = [access for access in ("white", "black") if (scores["access"] == access).any()] or [
        "white"
    ]
    axes_columns = figure.subplots(2, len(access_types), squeeze=False).T
    for access, (roc_axes, precision_axes) in zip(access_types, axes_columns, strict=True):
        curves = build_curve_table(scores[scores["access"] == access])
        for detector, curve in curves.groupby("detector", sort=False):
            roc_axes.plot(curve["fpr"], curve["tpr"], label=detector)
            precision_axes.plot(curve["recall"], curve["precision"])
        roc_axes.set(
            title=f"{access}-box", xlabel="false positive rate", ylabel="true positive rate", ylim=(0, 1.02)
        )
        precision_axes.set(xlabel="recall", ylabel="precision", ylim=(0.45, 1.01))
    title = f"{format_title(results.metadata)}: the paper's attacks pooled, against permuted controls"
    return _render_png(figure, title, legend_location="outside lower center")


def plot_sweep(sweep: pd.DataFrame, title: str) -> bytes:
    """Plot AUROC against the budget, from `build_sweep_table`. NoiFi's variants get solid lines."""
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for detector, curve in sweep.groupby("detector", sort=False):
        style = "o-" if detector.startswith("noifi") else ".:"
        axes.plot(curve["eps"], curve["auroc"], style, label=detector)
    axes.axhline(0.5, color="0.5", linewidth=1)
    success = sweep.groupby("eps")["success"].first()
    axes.set_xticks(success.index, [f"{eps:g}\n({rate:.0%})" for eps, rate in success.items()])
    axes.set(xlabel="budget eps (and the attacks' success rate)", ylabel="AUROC")
    axes.set_ylim(top=1.02)
    axes.grid(alpha=0.3)
    title = f"{title}\nFGSM and BIM against permuted controls"
    return _render_png(figure, title, legend_location="outside right center", dpi=110)


def plot_score_distributions(results: Results) -> bytes:
    """Plot score quartiles per noise type and attack, with the threshold, for the first two detectors."""
    detectors = results.detectors[:_HIGHLIGHTED_DEFENCE_COUNT]
    figure = Figure(figsize=(11, 8), layout="constrained")
    for detector, axes in zip(detectors, figure.subplots(1, len(detectors), squeeze=False)[0], strict=True):
        scores = results.scores[results.scores["detector"] == detector]
        benign = scores[scores["role"] == "benign"]
        attacks = scores[
            scores["role"].isin(["attack", "adaptive"]) & (scores["eps"] == results.headline_eps)
        ]
        attacks = attacks.assign(name=attacks["name"] + " (" + attacks["access"].astype(str) + ")")
        groups = list(pd.concat([benign, attacks]).groupby(["name", "role"], sort=False))
        positions = range(len(groups))
        colours = [_ROLE_COLOURS[role] for (_, role), _ in groups]
        quantiles = [np.quantile(group["score"], np.linspace(0, 1, 5)) for _, group in groups]
        minimum, lower_quartile, median, upper_quartile, maximum = np.transpose(quantiles)
        axes.hlines(positions, minimum, maximum, colours, linewidth=1)
        axes.hlines(positions, lower_quartile, upper_quartile, colours, linewidth=7)
        axes.plot(median, positions, "k|")
        axes.set_yticks(positions, [name for (name, _), _ in groups], fontsize=8, parse_math=False)
        threshold = build_calibration(scores, results.noise_types, results.rate).threshold
        axes.axvline(threshold, color="k", linestyle="--")
        axes.set(
            title=detector,
            xlabel="score: range, quartiles and median (dashed: threshold)",
            ylim=(len(groups), -1),
        )
    colour_key = "benign (blue), unaware attacks (orange), adaptive attacks (red)"
    return _render_png(figure, f"{format_title(results.metadata)}: {colour_key}")


def plot_confusion_matrix(results: Results) -> bytes:
    """Plot the classifier's confusion matrix on clean windows."""
    class_count = len(results.classes)
    counts = np.zeros((class_count, class_count))
    np.add.at(counts, (results.windows["label"], results.windows["predicted"]), 1)
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(counts, cmap="Blues"), label="windows")
    label_style: Any = {"fontsize": 8, "parse_math": False}
    axes.set_xticks(range(class_count), results.classes, rotation=90, **label_style)
    axes.set_yticks(range(class_count), results.classes, **label_style)
    axes.set(xlabel="predicted", ylabel="true")
    return _render_png(figure, f"{format_title(results.metadata)}: clean windows")


def plot_example(
    title: str, normalized_window: np.ndarray, perturbation: np.ndarray, residual: np.ndarray
) -> bytes:
    """Plot one clean window, its `perturbation`, the noise `residual` of their sum, and a permutation of it.

    Each array has packets on its last axis. The other axes are flattened into image rows.
    """
    figure = Figure(figsize=(12, 3), layout="constrained")
    colour_limit = float(np.abs(perturbation).max()) or 1.0
    diverging_style = {"cmap": "RdBu_r", "vmin": -colour_limit, "vmax": colour_limit}
    panels: tuple[tuple[str, np.ndarray, dict], ...] = (
        ("clean window", normalized_window, {}),
        ("perturbation", perturbation, diverging_style),
        ("residual of their sum", residual, diverging_style),
        ("permuted residual", make_permuted_control(residual, np.random.default_rng(0)), diverging_style),
    )
    for axes, (panel_title, image, style) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        figure.colorbar(
            axes.imshow(image.reshape(-1, image.shape[-1]), aspect="auto", interpolation="nearest", **style)
        )
        axes.set(title=panel_title, xlabel="packet", ylabel="subcarrier")
    return _render_png(figure, title)


def format_title(metadata: dict[str, Any]) -> str:
    """Return a figure title from `Results.metadata`."""
    title = f"{metadata['dataset']}, {metadata['split']} split, {metadata['model']}"
    return f"{title}, {metadata['suite']} suite" if "suite" in metadata else title


def _render_png(figure: Figure, title: str, legend_location: Any = None, dpi: int = 80) -> bytes:
    figure.suptitle(title, parse_math=False)
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    # Matplotlib gives unlabelled lines a label that starts with an underscore.
    labelled_lines = {label: line for label, line in lines.items() if not label.startswith("_")}
    if legend_location and labelled_lines:
        column_width = _LEGEND_HANDLE_INCHES + _CHARACTER_INCHES * max(map(len, labelled_lines))
        column_count = 1 if "right" in legend_location else max(1, int(figure.get_figwidth() / column_width))
        figure.legend(
            labelled_lines.values(), labelled_lines, loc=legend_location, ncols=column_count, frameon=False
        )
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()
