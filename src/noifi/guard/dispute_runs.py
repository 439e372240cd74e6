"""Page's cumulative sum (CUSUM) test for a run of `disputed` windows. This module does not import torch.

A single dispute is usually a classifier error, and benign errors repeat in consecutive windows. The null
hypothesis is therefore a first-order Markov chain, fitted to the calibration windows in time order. The
alternative is a dispute rate of 0.75.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from noifi.core.settings import StrictConfig

_ALTERNATIVE_DISPUTE_RATE = 0.75
# Under the null hypothesis, the mean number of windows between alerts is at least this likelihood ratio.
_MIN_THRESHOLD = math.log(10_000)
# Ratio of the threshold to the highest statistic of the calibration windows. It covers dependence that the
# Markov chain does not model.
_THRESHOLD_MARGIN = 2
# A small calibration set cannot resolve a lower rate, and a higher rate is too close to the alternative.
_MIN_DISPUTE_RATE = 0.05
_MAX_DISPUTE_RATE = 0.5

_DisputeRate = Annotated[float, Field(ge=_MIN_DISPUTE_RATE, le=_MAX_DISPUTE_RATE)]


class DisputeRunLimits(StrictConfig):
    """The transition probabilities of the null hypothesis, and the threshold of the test."""

    rate_after_agreement: _DisputeRate
    rate_after_dispute: _DisputeRate
    threshold: Annotated[float, Field(gt=0)] = _MIN_THRESHOLD
    """Log-likelihood ratio above which an alert is raised."""

    @classmethod
    def from_rate(cls, dispute_rate: float) -> Self:
        """Return the limits for independent disputes at `dispute_rate`."""
        rate = _clamp_rate(dispute_rate)
        return cls(rate_after_agreement=rate, rate_after_dispute=rate)

    @classmethod
    def from_sequence(cls, is_disputed: np.ndarray) -> Self:
        """Return the limits for the mask `is_disputed` of non-overlapping benign windows in time order."""
        previous, current = is_disputed[:-1], is_disputed[1:]
        rate_after_agreement = _estimate_rate(current[~previous])
        rate_after_dispute = max(rate_after_agreement, _estimate_rate(current[previous]))
        limits = cls(rate_after_agreement=rate_after_agreement, rate_after_dispute=rate_after_dispute)
        detector = DisputeRunDetector(limits.model_copy(update={"threshold": math.inf}))
        max_statistic = 0.0
        for is_window_disputed in is_disputed.tolist():
            detector.add_window(is_window_disputed)
            max_statistic = max(max_statistic, detector.statistic)
        threshold = max(_MIN_THRESHOLD, _THRESHOLD_MARGIN * max_statistic)
        return limits.model_copy(update={"threshold": threshold})


class DisputeRunDetector:
    """Accumulates the log-likelihood ratio `statistic`, and resets it at each alert."""

    def __init__(self, limits: DisputeRunLimits) -> None:
        self.statistic = 0.0
        self._limits = limits
        self._was_disputed = False

    def add_window(self, is_disputed: bool, new_packet_fraction: float = 1) -> bool:
        """Add a window, weighted by `new_packet_fraction`, and return whether it raises an alert."""
        limits = self._limits
        null_rate = limits.rate_after_dispute if self._was_disputed else limits.rate_after_agreement
        if is_disputed:
            likelihood_ratio = _ALTERNATIVE_DISPUTE_RATE / null_rate
        else:
            likelihood_ratio = (1 - _ALTERNATIVE_DISPUTE_RATE) / (1 - null_rate)
        self._was_disputed = is_disputed
        statistic = self.statistic + new_packet_fraction * math.log(likelihood_ratio)
        is_alert = statistic > limits.threshold
        self.statistic = 0.0 if is_alert else max(0.0, statistic)
        return is_alert


def _estimate_rate(is_disputed: np.ndarray) -> float:
    """Return the Laplace estimate of the rate plus one standard error, as too low a rate causes alerts."""
    count = len(is_disputed) + 2
    rate = (int(is_disputed.sum()) + 1) / count
    return _clamp_rate(rate + math.sqrt(rate * (1 - rate) / count))


def _clamp_rate(rate: float) -> float:
    return min(max(rate, _MIN_DISPUTE_RATE), _MAX_DISPUTE_RATE)
