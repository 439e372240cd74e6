"""Worst-case evasion rates.

A window is evaded at a budget if any attack within that budget leaves it misclassified and undetected.
"""

import pandas as pd

from noifi.core.constants import GUARD
from noifi.evaluation.results import Results

ATTACKERS = ("transfer", "universal", "unaware", "informed")
NO_DEFENCE = "none"
_NORM_TOLERANCE = 1e-5
_WINDOW_KEY = ["run", "window"]


def build_budget_table(results: Results) -> pd.DataFrame:
    """Return the evasion rate per defence, attacker and budget.

    An attack counts at every budget at or above its Linf norm, so the rate is monotonic in the budget.
    """
    curve_windows = results.windows.loc[results.windows["on_curve"], _WINDOW_KEY]
    scores = results.flagged
    all_attempts = scores[scores["attacker"].notna() & ~scores["role"].isin(["permuted", "coloured"])]
    attempts_by_defence = dict(iter(all_attempts.groupby("detector")))
    attempts_by_defence[NO_DEFENCE] = results.attacks.assign(flagged=False)
    records = []
    for defence in results.defences or [NO_DEFENCE]:
        attempts = attempts_by_defence.get(defence, all_attempts[:0])
        attempts_by_attacker = {
            "transfer": attempts[attempts["attacker"] == "transfer"],
            "universal": attempts[attempts["attacker"] == "universal"],
            "unaware": attempts[attempts["role"].isin(["attack", "shrunk"])],
            "informed": _bypass_input_checks(attempts) if defence == GUARD else attempts,
        }
        for attacker, attacker_attempts in attempts_by_attacker.items():
            if attacker == "unaware":
                windows = curve_windows
            else:
                windows = attempts.loc[attempts["role"] == attacker, _WINDOW_KEY].drop_duplicates()
            # A defence-aware attacker gets rows only if it was run against this defence.
            if not len(windows):
                continue
            for eps in results.budgets:
                rates = _compute_worst_case_rates(results, attacker_attempts, windows, eps)
                records.append({"detector": defence, "attacker": attacker, "eps": eps, **rates})
    return pd.DataFrame(records)


def build_evasion_table(results: Results, budgets: pd.DataFrame) -> pd.DataFrame:
    """Return the evasion rate of each adaptive attack on the audited windows, per detector and budget.

    Two more rows give the best non-adaptive attack per window (`unaware`) and the best of all attacks
    (`worst`). The latter comes from `budgets`, the output of `build_budget_table`.
    """
    worst_case_rates = budgets[budgets["attacker"] == "informed"].set_index(["detector", "eps"])
    non_adaptive = results.select_scores("attack", "shrunk")
    records = []
    for (detector, eps), adaptive in results.select_scores("adaptive").groupby(["detector", "eps"]):
        windows = adaptive[_WINDOW_KEY].drop_duplicates()
        attempts_by_attack = dict(iter(adaptive.groupby("name", sort=False)))
        attempts_by_attack["unaware"] = non_adaptive[non_adaptive["detector"] == detector]
        rates_by_attack = {
            attack: _compute_worst_case_rates(results, attempts, windows, eps)
            for attack, attempts in attempts_by_attack.items()
        }
        rates_by_attack["worst"] = worst_case_rates.loc[detector, eps].to_dict()
        for attack, rates in rates_by_attack.items():
            records.append({"detector": detector, "attack": attack, "eps": eps, **rates})
    return pd.DataFrame(
        records, columns=["detector", "attack", "eps", "n", "evasion", "evasion_low", "evasion_high"]
    )


def build_guard_table(results: Results) -> pd.DataFrame:
    """Return the guard's status rates, coverage and error among trusted labels per benign noise type."""
    true_labels = results.windows[[*_WINDOW_KEY, "label"]].rename(columns={"label": "true_label"})
    all_verdicts = results.select_scores("benign", guard=True).merge(true_labels)
    records = []
    for noise_type, verdicts in all_verdicts.groupby("name", sort=False):
        is_correct = verdicts["label"] == verdicts["true_label"]
        is_trusted = ~verdicts["flagged"]
        status_rates = {
            status: (verdicts["status"] == status).mean()
            for status in ("flagged", "foreign", "unusable", "disputed", "drifted")
        }
        records.append(
            {
                "noise": noise_type,
                "n": len(verdicts),
                **status_rates,
                **results.estimate_rate("trusted", is_correct & is_trusted, verdicts["window"]),
                "n_wrong": int((~is_correct).sum()),
                "wrong_trusted": is_trusted[~is_correct].mean(),
                "coverage": is_trusted.mean(),
                "n_trusted": int(is_trusted.sum()),
                **results.estimate_rate(
                    "trusted_error", ~is_correct[is_trusted], verdicts["window"][is_trusted]
                ),
            }
        )
    return pd.DataFrame(records)


def select_max_budget_rows(budgets: pd.DataFrame, defence: str = GUARD) -> pd.DataFrame:
    """Return the rows of `budgets` for `defence` at the largest `eps`, indexed by attacker."""
    is_selected = (budgets["detector"] == defence) & (budgets["eps"] == budgets["eps"].max())
    return budgets[is_selected].set_index("attacker")


def _bypass_input_checks(attempts: pd.DataFrame) -> pd.DataFrame:
    """Return the guard's `attempts` with `flagged` cleared where only an input check stopped the attack."""
    return attempts.assign(flagged=attempts["flagged"] & attempts["passes_models"].ne(True))


def _compute_worst_case_rates(
    results: Results, attempts: pd.DataFrame, windows: pd.DataFrame, eps: float
) -> dict[str, float]:
    """Return the fractions of `windows` that any of `attempts` within `eps` has `fooled` and evaded."""
    successful = attempts[attempts["fooled"] & (attempts["linf"] <= eps + _NORM_TOLERANCE)]
    is_fooled = _mark_attacked_windows(windows, successful)
    is_evaded = _mark_attacked_windows(windows, successful[~successful["flagged"]])
    return {
        "n": len(windows),
        "fooled": sum(is_fooled) / len(is_fooled),
        **results.estimate_rate("evasion", is_evaded, windows["window"]),
    }


def _mark_attacked_windows(windows: pd.DataFrame, attempts: pd.DataFrame) -> list[bool]:
    """Return, per row of `windows`, whether its (run, window) occurs in `attempts`."""
    attacked_keys = set(zip(attempts["run"], attempts["window"], strict=True))
    return [key in attacked_keys for key in zip(windows["run"], windows["window"], strict=True)]
