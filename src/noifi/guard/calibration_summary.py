"""A summary of calibration windows, with which recalibration compares new windows."""

from typing import Self

import numpy as np
from pydantic import PositiveInt

from noifi.core.settings import StrictConfig

_MOTION_QUANTILE = 0.9
_MIN_MOTION_POWER_RATIO = 1e-12


class CalibrationSummary(StrictConfig):
    """What the models and the signal show on clean calibration windows. A field is None if it is unknown."""

    class_count: PositiveInt
    """Number of distinct labels that the guarded model predicts."""
    agreement: float | None = None
    """Fraction of windows on which the robust classifier predicts the same label."""
    motion_level: float | None = None
    """The 90th percentile of a window's variance over time relative to its power, in dB."""

    @classmethod
    def from_windows(cls, windows: np.ndarray, labels: np.ndarray, agreement: float | None) -> Self:
        """Summarize `windows` (window, stream, subcarrier, packet) and their predicted `labels`."""
        ratios = [window.var(-1, float).mean() / np.square(window, dtype=float).mean() for window in windows]
        motion_ratio = max(np.quantile(ratios, _MOTION_QUANTILE), _MIN_MOTION_POWER_RATIO)
        return cls(
            class_count=len(set(labels)), agreement=agreement, motion_level=10 * np.log10(motion_ratio)
        )
