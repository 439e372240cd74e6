"""A split-conformal threshold shared by several benign noise types. Does not import torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from noifi.core.errors import NoifiError

if TYPE_CHECKING:
    import pandas as pd

# Prevents floating-point error in expressions such as 1 / 0.01 from changing the result of `ceil`.
_ROUNDING_TOLERANCE = 1e-9


def compute_min_window_count(false_alarm_rate: float) -> int:
    """Return the minimum number of calibration windows for `false_alarm_rate`: ceil(1 / rate - 1)."""
    if not 0 < false_alarm_rate < 1:
        raise NoifiError(f"false_alarm_rate must lie between 0 and 1, got {false_alarm_rate}")
    return math.ceil(1 / false_alarm_rate - 1 - _ROUNDING_TOLERANCE)


def compute_attainable_rate(false_alarm_rate: float, window_count: int) -> float:
    """Return `false_alarm_rate`, raised if necessary to the minimum that `window_count` windows support."""
    return max(false_alarm_rate, 1 / (window_count + 1))


def _require_window_count(window_count: int, false_alarm_rate: float) -> None:
    required_count = compute_min_window_count(false_alarm_rate)
    if window_count < required_count:
        raise NoifiError(
            f"a false alarm rate of {false_alarm_rate:g} needs at least {required_count} calibration windows "
            f"that do not overlap; got {window_count}"
        )


@dataclass(frozen=True)
class Calibration:
    """A detector's benign score distributions, and the threshold and p-values derived from them."""

    benign_scores: dict[str, np.ndarray]
    """The scores of held-out benign windows, keyed by noise type."""
    rate: float
    """The target false alarm rate for each noise type."""

    def __post_init__(self) -> None:
        _require_window_count(min(map(len, self.benign_scores.values())), self.rate)
        if not all(np.isfinite(scores).all() for scores in self.benign_scores.values()):
            raise NoifiError("the detector returned a NaN or infinite score for a calibration window")

    @property
    def threshold(self) -> float:
        """The maximum over noise types of the score of rank ceil((n + 1)(1 - rate)) among n scores."""
        thresholds = []
        for scores in self.benign_scores.values():
            rank = math.ceil((len(scores) + 1) * (1 - self.rate) - _ROUNDING_TOLERANCE)
            thresholds.append(float(np.sort(scores)[rank - 1]))
        return max(thresholds)

    def flag_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the mask of `scores` that exceed the threshold or are NaN."""
        return ~(scores <= self.threshold)

    def compute_p_values(self, scores: np.ndarray) -> np.ndarray:
        """Return each score's conformal p-value, maximized over noise types. At most `rate` if flagged."""
        p_values_by_type = [
            (1 + len(benign) - np.searchsorted(np.sort(benign), scores)) / (len(benign) + 1)
            for benign in self.benign_scores.values()
        ]
        return np.max(p_values_by_type, axis=0)


def build_calibration(
    scores: "pd.DataFrame", noise_types: Sequence[str], false_alarm_rate: float
) -> Calibration:
    """Calibrate on one detector's `calibration` scores for `noise_types`.

    If there are too few windows for `false_alarm_rate`, the smallest attainable rate is used.
    """
    held_out = scores[scores["role"] == "calibration"]
    scores_by_type = {
        noise_type: held_out.loc[held_out["name"] == noise_type, "score"].to_numpy()
        for noise_type in noise_types
    }
    window_count = min(map(len, scores_by_type.values()))
    return Calibration(scores_by_type, compute_attainable_rate(false_alarm_rate, window_count))
