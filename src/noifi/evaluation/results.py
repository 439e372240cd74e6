"""Per-window measurements of one run, or of several runs on the same split.

The `role` column of a score says how its window was produced:

- `calibration`, `benign`: benign noise, whose type is in the `name` column.
- `attack`: a non-adaptive attack. `permuted` and `coloured` are its matched controls, and `shrunk` is a
  copy rescaled to a smaller budget.
- `sweep`, `sweep-control`: an attack at a further budget, and its permuted control.
- `adaptive`: one adaptive attack, run on every audited window.
- `informed`, `universal`, `transfer`: an attack by that defence-aware attacker.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from noifi.core.constants import GUARD, PAPER_EPS
from noifi.detectors.calibration import build_calibration
from noifi.evaluation.intervals import Bootstrap, compute_wilson_interval

PAPER_ATTACKS = ("fgsm", "bim", "pgd", "uap")
ATTACK_CONFIG_COLUMNS = ["attack", "access", "eps"]
"""The columns that identify an attack configuration."""
_ATTACK_COLUMNS = ("access", "eps", "attacker", "fooled", "linf", "late", "status", "label", "passes_models")


@dataclass(frozen=True)
class Results:
    """The input of all metrics. Pooled runs keep separate thresholds, and their AUROCs are averaged."""

    metadata: dict[str, Any]
    """Identifies the run in the report: `dataset`, `split`, `model`, `seed` and optional further keys."""
    classes: list[str]
    windows: pd.DataFrame
    """Per window of the split: `label`, `predicted`, `recording` and `on_curve` (every attack ran on it)."""
    attacks: pd.DataFrame
    """Per-window attack outcomes, from `attacks.suite`."""
    scores: pd.DataFrame
    """The score tables from `experiment.scoring`, with an added `detector` column."""
    detector_metadata: dict[str, dict[str, Any]]
    """Per detector, in table order: its training metadata (`supervised`, `seen_noise`, `seen_attacks`)."""
    noise_types: list[str]
    """The benign noise types used for calibration."""
    rate: float
    """The requested false alarm rate."""
    budgets: list[float]
    controls: dict[str, float] = field(default_factory=dict)
    """The success rates of the sanity-check attacks, and the accuracy of the static probe."""
    identity: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Verification error rates, from `evaluation.identity`."""

    def __post_init__(self) -> None:
        expected_columns = ("detector", "name", "window", *_ATTACK_COLUMNS)
        missing_columns = {column: np.nan for column in expected_columns if column not in self.scores}
        object.__setattr__(self, "scores", self.scores.assign(**missing_columns))
        if "run" not in self.windows:
            windows = self.windows.assign(run=0, window=np.arange(len(self.windows)))
            object.__setattr__(self, "windows", windows)
            for name in "attacks", "scores":
                object.__setattr__(self, name, getattr(self, name).assign(run=0).reset_index(drop=True))

    @classmethod
    def from_runs(cls, runs: list["Results"]) -> "Results":
        """Concatenate `runs` on the same split. The `run` column holds each row's index into `runs`."""
        pooled_tables = {}
        for name in "windows", "attacks", "scores", "identity":
            tables = [getattr(run, name).assign(run=run_index) for run_index, run in enumerate(runs)]
            pooled_tables[name] = pd.concat(tables, ignore_index=True)
        seeds = ", ".join(str(run.metadata["seed"]) for run in runs)
        return replace(runs[0], metadata={**runs[0].metadata, "seed": seeds}, **pooled_tables)

    @property
    def detectors(self) -> list[str]:
        return list(self.detector_metadata)

    @cached_property
    def defences(self) -> list[str]:
        """The guard, if it was scored, followed by the detectors."""
        has_guard = (self.scores["detector"] == GUARD).any()
        return [GUARD, *self.detectors] if has_guard else self.detectors

    @cached_property
    def full_attacks(self) -> pd.DataFrame:
        """The attack outcomes, excluding copies rescaled to smaller budgets."""
        return self.attacks[self.attacks["role"] == "attack"]

    @cached_property
    def recordings(self) -> np.ndarray:
        """The integer recording ID of each window."""
        return pd.factorize(self.windows.loc[self.windows["run"] == 0, "recording"], sort=True)[0]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.recordings)

    @cached_property
    def headline_eps(self) -> float:
        """`PAPER_EPS` if the paper's attacks (or, without them, any) ran at it, else their first budget."""
        paper_attacks = self.full_attacks[self.full_attacks["attack"].isin(PAPER_ATTACKS)]
        attacks = paper_attacks if len(paper_attacks) else self.full_attacks
        budgets = attacks["eps"].unique().tolist()
        return PAPER_EPS if PAPER_EPS in budgets else budgets[0]

    @cached_property
    def flagged(self) -> pd.DataFrame:
        """`scores` with `flagged` (for the guard: not trusted) and each threshold's false alarm `rate`."""
        flags = self.scores["status"].ne("clean").to_numpy(copy=True)
        false_alarm_rates = np.full(len(self.scores), np.nan)
        for (detector, _), indices in self.scores.groupby(["detector", "run"]).indices.items():
            if detector != GUARD:
                detector_scores = self.scores.iloc[indices]
                calibration = build_calibration(detector_scores, self.noise_types, self.rate)
                flags[indices] = calibration.flag_scores(detector_scores["score"].to_numpy())
                false_alarm_rates[indices] = calibration.rate
        return self.scores.assign(
            flagged=flags, rate=false_alarm_rates, fooled=self.scores["fooled"].eq(True)
        )

    def select_scores(self, *roles: str, guard: bool = False) -> pd.DataFrame:
        """Return the rows of `flagged` with one of `roles`: the guard's if `guard`, else the detectors'."""
        is_guard = self.flagged["detector"] == GUARD
        return self.flagged[self.flagged["role"].isin(roles) & (is_guard == guard)]

    def select_table2_rows(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `scores` for the attacks of the NoiFi paper's Table 2 at `headline_eps`."""
        return scores[scores["name"].isin(PAPER_ATTACKS) & (scores["eps"] == self.headline_eps)]

    def estimate_rate(self, name: str, outcomes: Any, window_indices: Any) -> dict[str, float]:
        """Return the mean of the boolean `outcomes` as `name`, with `{name}_low` and `{name}_high`.

        The bounds are a 95% Wilson interval whose sample size is the number of distinct recordings among
        `window_indices`. Every reported rate uses this interval. Empty `outcomes` give NaN.
        """
        if not len(outcomes):
            return dict.fromkeys((name, f"{name}_low", f"{name}_high"), np.nan)
        mean = float(np.mean(outcomes))
        recording_count = len(set(self.recordings[np.asarray(window_indices, int)]))
        low, high = compute_wilson_interval(mean, recording_count)
        return {name: mean, f"{name}_low": low, f"{name}_high": high}
