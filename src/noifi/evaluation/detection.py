"""Detection metrics as in the NoiFi paper: how well each detector separates attacks from benign windows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from noifi.core.constants import SWEEP_ATTACKS
from noifi.evaluation.intervals import summarize_bootstrap
from noifi.evaluation.results import ATTACK_CONFIG_COLUMNS, PAPER_ATTACKS, Results
from noifi.noise import MATCHED_CONTROLS


class _ScoreArrays(NamedTuple):
    """Score table columns as arrays, which avoids pandas overhead in thousands of small comparisons."""

    score: np.ndarray
    window: np.ndarray
    run: np.ndarray
    flagged: np.ndarray
    fooled: np.ndarray

    def select_rows(self, indices: np.ndarray) -> "_ScoreArrays":
        return _ScoreArrays(*(column[indices] for column in self))

    def select_matched(self, controls: "_ScoreArrays") -> "_ScoreArrays":
        """Return the rows whose (run, window) occurs in `controls`: only those attacks count as positives."""
        keys = (self.run << 32) + self.window
        control_keys = (controls.run << 32) + controls.window
        return self.select_rows(np.isin(keys, control_keys))


def _group_scores(scores: pd.DataFrame, key_columns: list[str]) -> dict[tuple, _ScoreArrays]:
    """Group `scores` by `key_columns`, in order of first appearance."""
    arrays = _ScoreArrays(*(scores[column].to_numpy() for column in _ScoreArrays._fields))
    groups = sorted(scores.groupby(key_columns).indices.items(), key=lambda group: group[1][0])
    return {key: arrays.select_rows(indices) for key, indices in groups}


def compute_precisions(positive_scores: np.ndarray, negative_scores: np.ndarray) -> np.ndarray:
    """Return the precision with each positive score as threshold, highest first. The mean is the AUPRC."""
    thresholds = np.sort(positive_scores)[::-1]
    true_positives = len(positive_scores) - np.searchsorted(np.sort(positive_scores), thresholds)
    false_positives = len(negative_scores) - np.searchsorted(np.sort(negative_scores), thresholds)
    return true_positives / (true_positives + false_positives)


def _compute_ranking_metrics(
    results: Results, positives: _ScoreArrays, negatives: _ScoreArrays
) -> tuple[np.ndarray, float]:
    """Return (the AUROC followed by its bootstrap resamples, the AUPRC), each averaged over runs."""
    aurocs = []
    auprcs = []
    for run in np.intersect1d(positives.run, negatives.run):
        attacks = positives.select_rows(positives.run == run)
        benign = negatives.select_rows(negatives.run == run)
        aurocs.append(
            results.bootstrap.compute_aurocs(attacks.score, attacks.window, benign.score, benign.window)
        )
        auprcs.append(compute_precisions(attacks.score, benign.score).mean())
    return np.mean(aurocs, axis=0), float(np.mean(auprcs))


def _compute_detection_metrics(
    results: Results, positives: _ScoreArrays, negatives: _ScoreArrays
) -> dict[str, float]:
    aurocs, auprc = _compute_ranking_metrics(results, positives, negatives)
    true_positive_count = positives.flagged.sum()
    flagged_count = true_positive_count + negatives.flagged.sum()
    successful_flags = positives.flagged[positives.fooled]
    return {
        "n": len(positives.score),
        **summarize_bootstrap("auroc", aurocs),
        "auprc": auprc,
        "precision": true_positive_count / flagged_count if flagged_count else np.nan,
        "recall": positives.flagged.mean(),
        "recall_successful": successful_flags.mean() if len(successful_flags) else np.nan,
        "f1": 2 * true_positive_count / (flagged_count + len(positives.score)),
        "n_successful": positives.fooled.sum(),
    }


def build_detection_table(results: Results) -> pd.DataFrame:
    """Return one row per detector, attack configuration and negative set (matched control or noise type)."""
    groups = _group_scores(
        results.select_scores("attack", *MATCHED_CONTROLS), ["detector", "name", "access", "eps", "role"]
    )
    benign_groups = _group_scores(results.select_scores("benign"), ["detector", "name"])
    records = []
    for (*key, role), attack_scores in groups.items():
        if role != "attack":
            continue
        detector, attack, access, _ = key
        negative_sets = {
            control: groups[*key, control] for control in MATCHED_CONTROLS if (*key, control) in groups
        }
        for (benign_detector, noise_type), benign_scores in benign_groups.items():
            if benign_detector == detector and noise_type not in MATCHED_CONTROLS:
                negative_sets[noise_type] = benign_scores
        for negative_name, negatives in negative_sets.items():
            positives = (
                attack_scores.select_matched(negatives)
                if negative_name in MATCHED_CONTROLS
                else attack_scores
            )
            records.append(
                {
                    **dict(zip(["detector", *ATTACK_CONFIG_COLUMNS], key, strict=True)),
                    "negative": negative_name,
                    **_compute_detection_metrics(results, positives, negatives),
                    "in_fitting": access == "white"
                    and attack in results.detector_metadata[detector]["seen_attacks"],
                }
            )
    # If no attack perturbed any window, the table still needs a header to be a valid CSV file.
    key_columns = ["detector", *ATTACK_CONFIG_COLUMNS, "negative"]
    return pd.DataFrame(records) if records else pd.DataFrame(columns=key_columns)


def build_false_alarm_table(results: Results) -> pd.DataFrame:
    """Return the false alarm rate per detector and benign noise type."""
    records = []
    for (detector, noise_type), scores in _group_scores(
        results.select_scores("benign"), ["detector", "name"]
    ).items():
        records.append(
            {
                "detector": detector,
                "noise": noise_type,
                "in_calibration": noise_type in results.noise_types,
                "n": len(scores.score),
                **results.estimate_rate("rate", scores.flagged, scores.window),
                "in_fitting": noise_type in results.detector_metadata[detector]["seen_noise"],
            }
        )
    return pd.DataFrame(records)


def _compute_mean_aurocs(results: Results, control: str) -> dict[str, np.ndarray]:
    """Return, per detector, the mean AUROC against `control`, followed by its bootstrap resamples.

    The mean is over the eight attack configurations of the NoiFi paper's Table 2.
    """
    scores = results.select_table2_rows(results.select_scores("attack", control))
    groups = _group_scores(scores, ["detector", "name", "access", "role"])
    aurocs_by_detector: dict[str, list[np.ndarray]] = {}
    for (detector, attack, access, role), negatives in groups.items():
        if role == control:
            positives = groups[detector, attack, access, "attack"].select_matched(negatives)
            aurocs, _ = _compute_ranking_metrics(results, positives, negatives)
            aurocs_by_detector.setdefault(detector, []).append(aurocs)
    return {detector: np.mean(aurocs, axis=0) for detector, aurocs in aurocs_by_detector.items()}


def build_sweep_table(results: Results) -> pd.DataFrame:
    """Return each detector's mean AUROC over `SWEEP_ATTACKS` and both access types, for each budget."""
    scores = results.select_scores("attack", "permuted", "sweep", "sweep-control")
    scores = scores[scores["name"].isin(SWEEP_ATTACKS)]
    sweep_windows = scores.loc[scores["role"] == "sweep", ["run", "window"]].drop_duplicates()
    if len(sweep_windows):
        # Every budget is measured on the same windows.
        scores = scores.merge(sweep_windows)
    scores["is_attack"] = scores["role"].isin(["attack", "sweep"])
    records = []
    for (detector, eps), budget_scores in scores.groupby(["detector", "eps"], sort=False):
        groups = _group_scores(budget_scores, ["name", "access", "is_attack"])
        aurocs = [
            _compute_ranking_metrics(results, positives, groups[attack, access, False])[0]
            for (attack, access, is_attack), positives in groups.items()
            if is_attack
        ]
        attempts = budget_scores[budget_scores["is_attack"]]
        records.append(
            {
                "detector": detector,
                "eps": eps,
                "n": len(attempts),
                "success": attempts["fooled"].mean(),
                "recall": attempts["flagged"].mean(),
                **summarize_bootstrap("auroc", np.mean(aurocs, axis=0)),
            }
        )
    columns = ["detector", "eps", "n", "success", "recall", "auroc", "auroc_low", "auroc_high"]
    return pd.DataFrame(records, columns=columns).sort_values("eps", kind="stable")


def _build_calibration_variants(results: Results) -> dict[str, Results]:
    """Return `results` as `chosen` and, if applicable, as `all`: calibrated on every scored noise type."""
    run_counts = results.select_scores("calibration").groupby("name", sort=False)["run"].nunique()
    all_noise_types = run_counts.index[run_counts == run_counts.max()].tolist()
    variants = {"chosen": results}
    if set(all_noise_types) != set(results.noise_types):
        variants["all"] = replace(results, noise_types=all_noise_types)
    return variants


def build_comparison_table(results: Results, budgets: pd.DataFrame) -> pd.DataFrame:
    """Return one row per detector and calibration (`chosen` and, if more noise types were scored, `all`).

    `budgets` is the output of `build_budget_table`.
    """
    permuted_aurocs = _compute_mean_aurocs(results, "permuted")
    coloured_aurocs = _compute_mean_aurocs(results, "coloured")
    missing_aurocs = np.full(1, np.nan)
    first_detector_aurocs = permuted_aurocs.get(results.detectors[0], missing_aurocs)
    informed = budgets[(budgets["attacker"] == "informed") & (budgets["eps"] == results.headline_eps)]
    is_correct = results.windows["label"] == results.windows["predicted"]
    correct_windows = results.windows.loc[is_correct, ["run", "window"]]
    records = []
    for calibration, variant in _build_calibration_variants(results).items():
        seen_noise = {
            detector: {*variant.noise_types, *metadata["seen_noise"]}
            for detector, metadata in results.detector_metadata.items()
        }
        noise_seen_by_any = set().union(*seen_noise.values())
        for detector, scores in variant.select_scores("attack", "benign").groupby("detector", sort=False):
            aurocs = permuted_aurocs.get(detector, missing_aurocs)
            successful = scores[scores["fooled"] & (scores["eps"] == results.headline_eps)]
            benign = scores[scores["role"] == "benign"]
            clean = benign[benign["name"] == "clean"]
            alarm_rates = benign.groupby("name")["flagged"].mean()
            is_seen = alarm_rates.index.isin(seen_noise[detector])
            is_seen_by_any = alarm_rates.index.isin(noise_seen_by_any)
            # Adaptive attacks stop at the `chosen` threshold, so their results do not apply to another one.
            audit_rows = informed[(informed["detector"] == detector) & (calibration == "chosen")]
            records.append(
                {
                    "detector": detector,
                    "calibration": calibration,
                    "supervised": results.detector_metadata[detector]["supervised"],
                    "rate": scores["rate"].max(),
                    **summarize_bootstrap("auroc", aurocs),
                    **summarize_bootstrap("behind_first", first_detector_aurocs - aurocs),
                    **summarize_bootstrap("auroc_coloured", coloured_aurocs.get(detector, missing_aurocs)),
                    "n_successful": len(successful),
                    **results.estimate_rate("recall_successful", successful["flagged"], successful["window"]),
                    **results.estimate_rate("false_alarms", clean["flagged"], clean["window"]),
                    "false_alarms_seen": alarm_rates[is_seen].max(),
                    "false_alarms_unseen": alarm_rates[~is_seen].max(),
                    "correct_unflagged": (~clean.merge(correct_windows)["flagged"]).sum() / len(clean),
                    "n_audited": int(audit_rows["n"].sum()),
                    **audit_rows[["evasion", "evasion_low", "evasion_high"]].max(),
                    "false_alarms_new_to_all": alarm_rates[~is_seen_by_any].max(),
                }
            )
    return pd.DataFrame(records)


def count_table2_configurations(results: Results) -> int:
    """Return how many of the eight attack configurations of Table 2 ran at `results.headline_eps`."""
    attacks = results.full_attacks
    in_table2 = attacks["attack"].isin(PAPER_ATTACKS) & (attacks["eps"] == results.headline_eps)
    return attacks[in_table2].groupby(ATTACK_CONFIG_COLUMNS).ngroups
