from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from noifi.core.errors import NoifiError
from noifi.detectors.calibration import Calibration
from noifi.evaluation.detection import compute_precisions
from noifi.evaluation.intervals import Bootstrap, compute_wilson_interval
from noifi.evaluation.metrics import build_all_tables, build_run_metadata, build_summary
from noifi.evaluation.plots import build_curve_table, plot_score_distributions
from noifi.evaluation.report import Report
from noifi.evaluation.results import Results


@pytest.fixture
def results():
    """Four windows and a threshold of 9, the largest of nine calibration scores (false alarm rate 10%)."""

    def make_score_table(role, name, scores, fooled=False, linf=0.05):
        attacker = "informed" if role in ("adaptive", "informed") else "unaware"
        attack_columns = {}
        if role not in ("calibration", "benign"):
            attack_columns = {"access": "white", "eps": 0.05, "linf": linf, "attacker": attacker}
        table = {"role": role, "name": name, "window": range(len(scores)), "score": scores, "fooled": fooled}
        return pd.DataFrame({**table, **attack_columns, "late": False})

    fooled = [True, True, True, False]
    scores = pd.concat(
        [
            make_score_table("calibration", "clean", np.arange(1.0, 10)),
            make_score_table("calibration", "burst", np.arange(11.0, 20)),
            make_score_table("benign", "clean", [1, 2, 3, 9]),
            make_score_table("benign", "burst", [1, 10, 11, 12]),
            make_score_table("attack", "pgd", [20, 12, 5, 10], fooled),
            make_score_table("permuted", "pgd", [1, 2, 6, 11]),
            make_score_table("coloured", "pgd", [12, 30]),
            make_score_table("adaptive", "selective", [3, 10, 10, 2], fooled),
            make_score_table("informed", "joint", [10, 10, 8, 1], [True, False, True, False], 0.01),
        ],
        ignore_index=True,
    )
    attacks = {"attack": "pgd", "access": "white", "eps": 0.05, "window": range(4), "fooled": fooled}
    return Results(
        metadata={"dataset": "<b>lab</b>", "split": "test", "model": "cnn", "seed": 0},
        classes=["-5 dB", "<script>"],
        windows=pd.DataFrame(
            {"label": [0, 0, 1, 1], "predicted": [0, 0, 1, 1], "recording": list("aabc"), "on_curve": True}
        ),
        attacks=pd.DataFrame(
            {**attacks, "role": "attack", "success": fooled, "l2": 2.0, "linf": 0.05, "power_ratio": 0.01}
        ),
        scores=scores.assign(detector="noifi"),
        detector_metadata={"noifi": {"supervised": False, "seen_noise": ["clean"], "seen_attacks": []}},
        budgets=[0.005, 0.01, 0.05],
        noise_types=["clean"],
        rate=0.01,
        controls={"usual": 0.5, "longer": 0.9, "unbounded": 1.0},
    )


def test_tables_match_worked_example(results):
    tables = build_all_tables(results)

    assert tables["attacks"].iloc[0, :8].tolist() == ["pgd", "white", 0.05, 4, 0.75, 2.0, 0.05, -20.0]
    detection = tables["detection"].set_index("negative")
    expected = {"auroc": 13 / 16, "auprc": (1 + 1 + 3 / 4 + 4 / 6) / 4, "precision": 3 / 4, "recall": 3 / 4}
    expected |= {"recall_successful": 2 / 3, "f1": 3 / 4, "n": 4}
    assert detection.loc["permuted", list(expected)].to_dict() == pytest.approx(expected)
    assert detection.loc["coloured", ["n", "auroc"]].tolist() == [2, 1.5 / 4]
    assert tables["false_alarms"].iloc[:, :5].to_numpy().tolist() == [
        ["noifi", "clean", True, 4, 0],
        ["noifi", "burst", False, 4, 0.75],
    ]
    assert tables["evasion"].set_index("attack")["evasion"].to_dict() == {
        "selective": 0.25,
        "unaware": 0.25,
        "worst": 0.5,
    }
    comparison = tables["comparison"].set_index("calibration")
    assert comparison["recall_successful"].to_dict() == pytest.approx({"chosen": 2 / 3, "all": 1 / 3})
    assert comparison.loc["chosen", "rate"] == 0.1
    assert build_summary(build_run_metadata(results), tables)["noifi"] == {
        "unaware": 0.25,
        "auroc": 0.8125,
        "recall": 0.6667,
        "false_alarms": 0,
        "evasion": 0.5,
    }


def test_budget_table_uses_best_attack_within_budget_per_window(results):
    budgets = build_all_tables(results)["budgets"]

    assert budgets.iloc[:, :6].to_numpy().tolist() == [
        ["noifi", "unaware", 0.005, 4, 0, 0],
        ["noifi", "unaware", 0.01, 4, 0, 0],
        ["noifi", "unaware", 0.05, 4, 0.75, 0.25],
        ["noifi", "informed", 0.005, 4, 0, 0],
        ["noifi", "informed", 0.01, 4, 0.5, 0.25],
        ["noifi", "informed", 0.05, 4, 0.75, 0.5],
    ]


@pytest.fixture
def guard_results(results):
    """`results` with a guard. An input check alone stops `pgd` on window 0, and the detector on window 1."""
    scores = results.scores.query("name != 'burst' and role in ['benign', 'attack', 'informed']")
    guard_scores = scores.assign(
        detector="guard",
        label=[0, 1, 1, 0] * 3,
        status=["clean", "clean", "clean", "drifted", "foreign", "foreign", *["flagged"] * 6],
        passes_models=[True] * 5 + [False] * 7,
    )
    metadata = results.metadata | {"validation_accuracy": 0.98}
    windows = results.windows.assign(predicted=[0, 1, 1, 0])
    scores = pd.concat([results.scores, guard_scores], ignore_index=True)
    return replace(results, metadata=metadata, windows=windows, scores=scores)


def test_informed_attacker_bypasses_input_checks_with_unaware_attacks(guard_results):
    budgets = build_all_tables(guard_results)["budgets"].query("detector == 'guard' and eps == 0.05")

    assert budgets.set_index("attacker")["evasion"].to_dict() == {"unaware": 0, "informed": 0.25}


def test_summary_and_headline_give_trusted_error_and_accuracy_gap(guard_results):
    report = Report.from_results(guard_results, figures=False)

    summary = build_summary(report.metadata, report.tables)
    assert [summary["guard"][key] for key in ("trusted", "trusted_error")] == [0.5, 0.3333]
    assert report.tables["guard"]["coverage"].tolist() == [0.75]
    assert "33.3% of the 3 trusted labels are wrong" in report.format_findings()[0]
    assert "large gap between validation accuracy (98.0%) and test accuracy (50.0%)" in report.render_html()


def test_intervals_agree_across_tables_and_training_noise_counts_as_seen(results):
    tables = build_all_tables(results)
    burst_seen_tables = build_all_tables(
        replace(
            results,
            detector_metadata={"noifi": {**results.detector_metadata["noifi"], "seen_noise": ["burst"]}},
        )
    )

    assert (
        tables["comparison"]["false_alarms_high"][0]
        == tables["false_alarms"]["rate_high"][0]
        == compute_wilson_interval(0, 3)[1]
    )
    assert (
        tables["comparison"]["false_alarms_unseen"][0]
        == burst_seen_tables["comparison"]["false_alarms_seen"][0]
        == 0.75
    )
    assert pd.isna(burst_seen_tables["comparison"]["false_alarms_unseen"][0])


def test_curves_agree_with_scikit_learn():
    scores = np.random.default_rng(0).integers(0, 30, 200) + np.repeat([9, 0], 100)
    is_attack = np.arange(200) < 100
    score_table = pd.DataFrame(
        {"detector": "one", "role": np.where(is_attack, "attack", "permuted"), "score": scores}
    )

    table = build_curve_table(score_table)

    fpr, tpr, _ = roc_curve(is_attack, scores, drop_intermediate=False)
    np.testing.assert_allclose(table["tpr"], tpr[np.searchsorted(fpr, table["fpr"] + 1e-9) - 1])
    assert compute_precisions(scores[:100], scores[100:]).mean() == pytest.approx(
        average_precision_score(is_attack, scores)
    )


def test_pooled_runs_are_ranked_and_calibrated_separately(results):
    shifted = replace(results, scores=results.scores.assign(score=results.scores["score"] + 100))

    row = build_all_tables(Results.from_runs([results, shifted]))["detection"].iloc[0]

    assert row[["n", "auroc", "recall"]].tolist() == [8, 13 / 16, 3 / 4]


def test_report_shows_warnings_and_escapes_names(results, tmp_path):
    Report.from_results(results, figures=False).save_tables(tmp_path)
    (tmp_path / "scores.png").write_bytes(plot_score_distributions(results))

    page = Report.from_directories(tmp_path, tmp_path).render_html()

    assert "<script>" not in page and "<b>lab</b>" not in page and "&lt;script&gt;" in page
    assert "Expected that more steps change little" in page and "a large budget" not in page
    assert "Thresholds are set for 10.0%" in page and "50% of 4 for the informed attacker" in page
    assert "data:image/png;base64," in page and "http" not in page.split("base64")[0]
    assert (tmp_path / "classes.csv").read_text().splitlines()[1].startswith("'-5 dB") and "<th>-5 dB" in page


def test_bootstrap_agrees_with_scikit_learn_and_resamples_recordings():
    rng = np.random.default_rng(0)
    positives = np.repeat(rng.integers(2, 9, 10), 20)
    negatives = np.repeat(rng.integers(0, 6, 10), 20)
    windows = np.arange(200)

    by_window = Bootstrap(windows).compute_aurocs(positives, windows, negatives, windows)
    by_recording = Bootstrap(windows // 20).compute_aurocs(positives, windows, negatives, windows)

    assert by_window[0] == pytest.approx(roc_auc_score([1] * 200 + [0] * 200, np.r_[positives, negatives]))
    assert by_recording.std() > 3 * by_window.std()
    assert compute_wilson_interval(0.0, 100) == pytest.approx((0, 0.037), abs=1e-3)


def test_threshold_is_maximum_conformal_quantile_over_noise_types():
    calibration = Calibration({"clean": np.arange(199.0), "noisy": np.arange(199.0) + 5}, 0.01)
    scores = np.array([202.0, 202.5, np.nan])

    assert calibration.threshold == 202
    assert calibration.flag_scores(scores).tolist() == [False, True, True]
    assert calibration.compute_p_values(scores[:2]).tolist() == [3 / 200, 2 / 200]
    assert Calibration({"clean": np.arange(99.0)}, 0.01).threshold == 98
    with pytest.raises(NoifiError, match=r"at least 99 calibration windows.*got 98"):
        Calibration({"clean": np.arange(98.0)}, 0.01)


def test_sweep_gives_auroc_per_budget_and_changes_no_worst_case(results):
    columns = {"detector": "noifi", "name": "fgsm", "access": "white", "window": range(4), "linf": 0.01}
    sweep_scores = [
        pd.DataFrame({**columns, "role": "sweep", "eps": 0.01, "score": [1, 3, 5, 7], "fooled": True}),
        pd.DataFrame(
            {**columns, "role": "sweep-control", "eps": 0.01, "score": [2, 4, 6, 8], "fooled": False}
        ),
        pd.DataFrame({**columns, "role": "sweep", "eps": 0.2, "score": [9, 10, 11, 12], "fooled": True}),
        pd.DataFrame(
            {**columns, "role": "sweep-control", "eps": 0.2, "score": [2, 4, 6, 8], "fooled": False}
        ),
    ]
    scores = pd.concat([results.scores, *sweep_scores], ignore_index=True).assign(run=0)

    tables = build_all_tables(replace(results, scores=scores))

    assert tables["sweep"][["eps", "auroc", "recall"]].to_numpy().tolist() == [
        [0.01, 6 / 16, 0],
        [0.2, 1, 0.75],
    ]
    assert tables["budgets"].equals(build_all_tables(results)["budgets"])
