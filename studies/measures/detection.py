"""Detection metrics of one detector, computed as in the pipeline (docs/metrics.md)."""

from typing import Literal

import pandas as pd

from noifi.evaluation.detection import build_comparison_table, build_detection_table, build_false_alarm_table
from noifi.evaluation.evasion import build_budget_table, select_max_budget_rows
from noifi.evaluation.metrics import build_run_metadata
from noifi.evaluation.results import ATTACK_CONFIG_COLUMNS, Results
from stages.results import ResultFiles, load_results
from studies.measures.contract import Measure, Tables


def measure_detection(
    files: ResultFiles,
    *,
    detector: str = "noifi",
    by: Literal["detector", "access", "attack", "noise"] = "detector",
    per_window: bool = False,
) -> Tables:
    """Return `cells`, with one row per value of `by`.

    `by="detector"` adds the tables `attacks` and `conditions`, and `per_window` adds `scores`.
    """
    results = load_results(files)
    detection = build_detection_table(results)
    against_permuted = detection[detection["negative"] == "permuted"]
    if by == "noise":
        tables = {"cells": _build_noise_table(results, detection)}
    elif by == "attack":
        tables = {"cells": _build_attack_table(results, against_permuted, ["auroc"])}
    elif by == "access":
        means = against_permuted.groupby("access", sort=False)[["auroc", "auprc", "recall", "f1"]].mean()
        tables = {"cells": means.reset_index()}
    else:
        metrics = ["auroc", "auprc", "precision", "recall", "f1"]
        tables = {
            "cells": _build_overall_table(results, against_permuted),
            "attacks": _build_attack_table(results, against_permuted, metrics),
            "conditions": _build_conditions_table(results),
        }
    if per_window:
        tables["scores"] = _build_score_table(results)
    return tables


def _build_overall_table(results: Results, against_permuted: pd.DataFrame) -> pd.DataFrame:
    budgets = build_budget_table(results)
    comparison = build_comparison_table(results, budgets).iloc[0]
    record = {
        "auroc": against_permuted["auroc"].mean(),
        "caught": comparison["recall_successful"],
        "false_alarms": comparison["false_alarms"],
        "worst_false_alarms": build_false_alarm_table(results)["rate"].max(),
        "unaware_evasion": select_max_budget_rows(budgets, comparison["detector"])["evasion"]["unaware"],
        "evasion": comparison["evasion"],
    }
    return pd.DataFrame([record])


def _build_conditions_table(results: Results) -> pd.DataFrame:
    false_alarm_rates = build_false_alarm_table(results).set_index("noise")["rate"]
    record = {
        "accuracy": build_run_metadata(results)["accuracy"],
        "set_for": results.flagged["rate"].max(),
        "worst_noise": false_alarm_rates.idxmax() if false_alarm_rates.max() else "",
    }
    return pd.DataFrame([record])


def _build_attack_table(results: Results, against_permuted: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """Return `success`, `caught` and the `metrics` of `against_permuted` per attack configuration.

    `caught` is the recall on successful attacks. A targeted attack succeeds only with its target label.
    """
    scores = results.select_scores("attack").rename(columns={"name": "attack"})
    attempts = results.full_attacks.merge(scores[[*ATTACK_CONFIG_COLUMNS, "window", "flagged"]], how="left")
    attempts["caught"] = attempts["flagged"].eq(True).astype(float).where(attempts["success"])
    table = attempts.groupby(ATTACK_CONFIG_COLUMNS, sort=False)[["success", "caught"]].mean().reset_index()
    table = table.merge(against_permuted[[*ATTACK_CONFIG_COLUMNS, *metrics]], how="left")
    # As text, `eps` identifies a row and is not averaged.
    return table.assign(eps=table["eps"].astype(str))


def _build_noise_table(results: Results, detection: pd.DataFrame) -> pd.DataFrame:
    table = detection.groupby("negative", sort=False)["auroc"].mean().rename_axis("noise").reset_index()
    false_alarm_rates = build_false_alarm_table(results).set_index("noise")["rate"]
    false_alarm_rates["permuted"] = results.select_scores("permuted")["flagged"].mean()
    return table.assign(false_alarms=table["noise"].map(false_alarm_rates))


def _build_score_table(results: Results) -> pd.DataFrame:
    scores = results.flagged
    recordings = results.windows["recording"].to_numpy().take(scores["window"], mode="clip")
    scores = scores.assign(recording=recordings)
    # The indices of calibration windows refer to another split.
    scores["recording"] = scores["recording"].where(scores["role"] != "calibration", "")
    return scores[["role", "name", "access", "eps", "window", "recording", "score", "fooled", "flagged"]]


METHOD = Measure(
    measure_detection, lambda graph, options: {"files": graph.build_results([options["detector"]])}
)
