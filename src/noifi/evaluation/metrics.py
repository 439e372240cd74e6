"""The tables in `metrics/`. docs/metrics.md defines every column."""

from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from noifi.core.constants import GUARD
from noifi.evaluation.detection import (
    build_comparison_table,
    build_detection_table,
    build_false_alarm_table,
    build_sweep_table,
    count_table2_configurations,
)
from noifi.evaluation.evasion import (
    build_budget_table,
    build_evasion_table,
    build_guard_table,
    select_max_budget_rows,
)
from noifi.evaluation.results import ATTACK_CONFIG_COLUMNS, PAPER_ATTACKS, Results

Tables = dict[str, pd.DataFrame]
# These get every metric in the summary. Other detectors get two, so that a metrics diff fits on a screen.
_PRIMARY_DETECTORS = ("noifi-plus", "noifi", "noifi-one-pass")
# Samples are small, so a sanity check attributes a smaller difference in success rate to sampling error.
_CHECK_TOLERANCE = 0.1
GRADIENT_CHECK = "the gradient is not masked"


def build_all_tables(results: Results) -> Tables:
    """Return every metric table that applies to `results`, keyed by file stem."""
    attacks = build_attack_table(results)
    budgets = build_budget_table(results)
    tables = {
        "budgets": budgets,
        "attacks": attacks,
        "classes": build_class_table(results),
        "confusion": build_confusion_table(results),
        "checks": run_sanity_checks(results, attacks),
    }
    if len(results.identity):
        tables["identity"] = results.identity
    if results.detectors:
        tables["detection"] = build_detection_table(results)
        tables["sweep"] = build_sweep_table(results)
        tables["evasion"] = build_evasion_table(results, budgets)
        tables["false_alarms"] = build_false_alarm_table(results)
        tables["comparison"] = build_comparison_table(results, budgets)
    if GUARD in results.defences:
        tables["guard"] = build_guard_table(results)
    return tables


def build_attack_table(results: Results) -> pd.DataFrame:
    """Return the undefended success rate and the perturbation norms per attack configuration."""
    records = []
    for configuration, outcomes in results.full_attacks.groupby(ATTACK_CONFIG_COLUMNS, sort=False):
        success = results.estimate_rate("success", outcomes["success"], outcomes["window"])
        power_ratio = outcomes["power_ratio"].mean()
        records.append(
            {
                **dict(zip(ATTACK_CONFIG_COLUMNS, configuration, strict=True)),
                "n": len(outcomes),
                "success": success["success"],
                "l2": outcomes["l2"].mean(),
                "linf": outcomes["linf"].max(),
                "psr_db": 10 * np.log10(power_ratio) if power_ratio > 0 else np.nan,
                "success_low": success["success_low"],
                "success_high": success["success_high"],
            }
        )
    return pd.DataFrame(records)


def build_class_table(results: Results) -> pd.DataFrame:
    """Return, per class, the accuracy and, at `headline_eps`, the fooled rate and each detector's recall."""
    windows = results.windows
    eps = results.headline_eps
    labels = windows[["run", "window", "label"]]
    is_correct = windows["label"] == windows["predicted"]
    table = is_correct.groupby(windows["label"]).agg(n="size", accuracy="mean")
    attacks = results.full_attacks[results.full_attacks["eps"] == eps]
    table["fooled"] = attacks.merge(labels).groupby("label")["fooled"].mean()
    attempts = results.select_scores("attack").drop(columns="label")
    for detector in results.detectors:
        successful = attempts[
            attempts["fooled"] & (attempts["detector"] == detector) & (attempts["eps"] == eps)
        ]
        table[f"recall_{detector}"] = successful.merge(labels).groupby("label")["flagged"].mean()
    table.insert(0, "class", [results.classes[label] for label in table.index])
    return table.reset_index(drop=True)


def build_confusion_table(results: Results) -> pd.DataFrame:
    """Return the nonzero entries of the confusion matrix on clean windows."""
    counts = results.windows.groupby(["label", "predicted"]).size()
    records = [
        (results.classes[true_label], results.classes[predicted_label], count)
        for (true_label, predicted_label), count in counts.items()
    ]
    return pd.DataFrame(records, columns=["true", "predicted", "n"])


def run_sanity_checks(results: Results, attacks: pd.DataFrame) -> pd.DataFrame:
    """Check for signs of under-optimized attacks, following Carlini et al. (2019).

    `attacks` is the output of `build_attack_table`. Returns the columns `check`, `passed` and `detail`.
    """
    records = []

    def check_at_least(
        name: str,
        actual: tuple[str, float],
        reference: tuple[str, float],
        tolerance: float = _CHECK_TOLERANCE,
    ) -> None:
        actual_label, actual_rate = actual
        reference_label, reference_rate = reference
        passed = bool(actual_rate >= reference_rate - tolerance)
        detail = f"{actual_label}: {actual_rate:.0%}; {reference_label}: {reference_rate:.0%}"
        records.append({"check": name, "passed": passed, "detail": detail})

    for eps, table in attacks.groupby("eps"):
        white_box = table[table["access"] == "white"].set_index("attack")["success"]
        black_box = table[table["access"] == "black"].set_index("attack")["success"]
        if "pgd" in white_box:
            pgd = (f"white-box pgd at eps {eps:g}", white_box["pgd"])
            if "fgsm" in white_box:
                check_at_least("iterative beats one-step", pgd, ("fgsm", white_box["fgsm"]))
            if len(black_box):
                best_black_box = (f"black-box {black_box.idxmax()}", black_box.max())
                check_at_least("white-box beats transfer and gradient-free", pgd, best_black_box)
    if controls := results.controls:
        check_at_least(
            "more steps change little",
            ("pgd", controls["usual"]),
            ("with twice the steps", controls["longer"]),
        )
        check_at_least(
            "a large budget reaches 100%",
            ("pgd at eps 0.5", controls["unbounded"]),
            ("expected", 1.0),
            tolerance=0,
        )
    if "zero_gradient" in controls:
        zero_rate, failure_rate = controls["zero_gradient"], 1 - controls["unbounded"]
        detail = f"it is zero at {zero_rate:.0%} of windows, and pgd at eps 0.5 fails on {failure_rate:.0%}"
        passed = max(zero_rate, failure_rate) <= _CHECK_TOLERANCE
        records.append({"check": GRADIENT_CHECK, "passed": passed, "detail": detail})
    adaptive_groups = results.select_scores("adaptive").groupby(["detector", "name", "eps"], sort=False)
    for (detector, attack, eps), attempts in adaptive_groups:
        is_evaded = attempts["fooled"] & ~attempts["flagged"]
        is_evaded_early = is_evaded & attempts["late"].ne(True)
        early_label = f"{attack} against {detector} at eps {eps:g}, by three quarters of the steps"
        check_at_least(
            "more steps change little",
            (early_label, is_evaded_early.mean()),
            ("by the end", is_evaded.mean()),
        )
    has_minimum_norm_attack = bool("minimal" in results.attacks and results.attacks["minimal"].eq(True).any())
    if has_minimum_norm_attack:
        detail = "one ran"
    else:
        detail = "none ran, so the unaware attacker may do far better; add `smallest`"
    records.append(
        {"check": "an attack stops once the label flips", "passed": has_minimum_norm_attack, "detail": detail}
    )
    return pd.DataFrame(records)


def build_run_metadata(results: Results) -> dict[str, Any]:
    """Return the contents of `run.json`."""
    attack_names = results.full_attacks["attack"].unique()
    return {
        "simulated": False,
        **results.metadata,
        "version": version("noifi"),
        "runs": int(results.windows["run"].nunique()),
        "windows": len(results.recordings),
        "accuracy": float((results.windows["label"] == results.windows["predicted"]).mean()),
        "static_probe": results.controls.get("static_probe"),
        "classes": len(results.classes),
        "eps": results.headline_eps,
        "cells": count_table2_configurations(results),
        "paper_attacks": [name for name in PAPER_ATTACKS if name in attack_names],
        "asked_rate": results.rate,
        "kinds": results.noise_types,
    }


def build_summary(metadata: dict[str, Any], tables: Tables) -> dict[str, Any]:
    """Return the contents of `summary.json`, from `build_run_metadata` and `build_all_tables`."""
    entries = {
        **({"suite": metadata["suite"]} if "suite" in metadata else {}),
        "dataset": metadata["dataset"],
        "split": metadata["split"],
        "accuracy": _round_metric(metadata["accuracy"]),
    }
    if "guard" in tables:
        clean_rates = tables["guard"].set_index("noise").loc["clean", ["trusted", "trusted_error"]]
        evasion_rates = select_max_budget_rows(tables["budgets"])["evasion"]
        entries[GUARD] = {**clean_rates.map(_round_metric), **evasion_rates.map(_round_metric)}
    for row in tables["comparison"].query("calibration == 'chosen'").itertuples():
        evasion_rates = select_max_budget_rows(tables["budgets"], row.detector)["evasion"]
        metrics = {"auroc": row.auroc, "unaware": evasion_rates["unaware"]}
        if row.detector in _PRIMARY_DETECTORS:
            metrics |= {"recall": row.recall_successful, "false_alarms": row.false_alarms}
        if row.detector in _PRIMARY_DETECTORS or row.n_audited:
            metrics["evasion"] = row.evasion
        # DVC treats a dot in a key as a nesting separator.
        key = row.detector.replace(".", "_")
        entries[key] = {name: _round_metric(value) for name, value in metrics.items()}
    return entries


def _round_metric(value: float) -> float | str:
    return "not evaluated" if pd.isna(value) else round(float(value), 4)
