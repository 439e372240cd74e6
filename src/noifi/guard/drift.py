"""Drift detection with two exponentially weighted moving average (EWMA) control charts.

Both compare a window's static channel response with its nearest reference profile. The `offset` chart
averages the difference as a vector: motion causes differences in varying directions, which cancel, whereas a
constant change of the channel remains. The `distance` chart averages the size of the difference, and responds
to a change whose effect depends on the activity. This module does not import torch.
"""

import math
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from noifi.core.settings import StrictConfig


class _ChartDesign(NamedTuple):
    smoothing_factor: float
    """Weight of one non-overlapping window in the average."""
    limit_margin: float
    """Ratio of the limit to the highest statistic of the calibration windows."""


_OFFSET_DESIGN = _ChartDesign(smoothing_factor=0.1, limit_margin=math.sqrt(2))
_DISTANCE_DESIGN = _ChartDesign(smoothing_factor=0.2, limit_margin=1.75)
# Inputs are clipped so that one window moves a statistic by at most this fraction of its limit.
_MAX_STEP_FRACTION = 0.4
# Consecutive non-overlapping windows in the calibration range that end a drift. Some activities look normal
# in a changed environment, so a few such windows are no evidence that it has returned.
_RETURN_WINDOW_COUNT = 20
_CALIBRATION_ITERATION_COUNT = 4
# Keeps a limit positive if the calibration windows do not vary.
_MIN_LIMIT = 1e-3


class DriftLimits(StrictConfig):
    """The parameters of a `DriftDetector`."""

    offset: Annotated[float, Field(gt=0)]
    """Limit of the averaged residual's norm, in units of the spacing of the reference profiles."""
    distance: Annotated[float, Field(gt=0)]
    """Limit of the averaged distance above `median_distance`, in dB."""
    median_distance: float

    @classmethod
    def from_sequence(cls, residuals: np.ndarray, distances: np.ndarray) -> Self:
        """Return the limits for non-overlapping, held-out benign windows in time order.

        `residuals` has axes (window, channel), and `distances` holds the `distance` feature of each window.
        """
        median_distance = float(np.median(distances))
        return cls(
            offset=_calibrate_chart(_OFFSET_DESIGN, residuals),
            distance=_calibrate_chart(_DISTANCE_DESIGN, distances - median_distance),
            median_distance=median_distance,
        )

    def merge(self, other: "DriftLimits") -> "DriftLimits":
        """Return limits that accept the benign windows of both these limits and `other`."""
        return DriftLimits(**{name: max(value, getattr(other, name)) for name, value in self})


class ControlChart:
    """An EWMA of numbers or vectors. `statistic` is the averaged number, or the averaged vector's norm."""

    def __init__(self, design: _ChartDesign, limit: float) -> None:
        self.limit = limit
        self.max_benign_statistic = limit / design.limit_margin
        self.statistic = 0.0
        self._smoothing_factor = design.smoothing_factor
        self._average = np.zeros(())

    def add_value(self, value: np.ndarray | float, new_packet_fraction: float = 1) -> None:
        """Add the `value` of a window, weighted by `new_packet_fraction`. A non-finite value is ignored."""
        norm = float(np.linalg.norm(value))
        if not math.isfinite(norm):
            return
        max_norm = _MAX_STEP_FRACTION * self.limit / self._smoothing_factor
        clipped_value = value * (max_norm / norm) if norm > max_norm else value
        decay = (1 - self._smoothing_factor) ** new_packet_fraction
        self._average = decay * self._average + (1 - decay) * clipped_value
        self.statistic = float(np.linalg.norm(self._average) if np.ndim(value) else self._average)


class DriftDetector:
    """Reports drift from when a chart exceeds its limit until both have stayed in their calibration range."""

    def __init__(self, limits: DriftLimits) -> None:
        self.violation: tuple[str, float, float] | None = None
        """The `Verdict.reason`, statistic and limit of the last limit violation, or None without drift."""
        self._median_distance = limits.median_distance
        self._offset_chart = ControlChart(_OFFSET_DESIGN, limits.offset)
        self._distance_chart = ControlChart(_DISTANCE_DESIGN, limits.distance)
        self._in_range_window_count = 0.0

    @property
    def drift_detected(self) -> bool:
        return self.violation is not None

    def add_window(self, residual: np.ndarray, distance: float, new_packet_fraction: float = 1) -> bool:
        """Add a window, weighted by `new_packet_fraction`, and return whether drift begins with it."""
        was_detected = self.drift_detected
        self._offset_chart.add_value(residual, new_packet_fraction)
        self._distance_chart.add_value(distance - self._median_distance, new_packet_fraction)
        self._in_range_window_count += new_packet_fraction
        for reason, chart in ("drift_offset", self._offset_chart), ("drift_distance", self._distance_chart):
            if chart.statistic > chart.limit:
                self.violation = reason, chart.statistic, chart.limit
            if chart.statistic > chart.max_benign_statistic:
                self._in_range_window_count = 0
        if self._in_range_window_count >= _RETURN_WINDOW_COUNT:
            self.violation = None
        return self.drift_detected and not was_detected


def _calibrate_chart(design: _ChartDesign, values: np.ndarray) -> float:
    """Return the limit for benign `values`. The clipping depends on it, so it is found by iteration."""
    limit = math.inf
    for _ in range(_CALIBRATION_ITERATION_COUNT):
        chart = ControlChart(design, limit)
        max_statistic = 0.0
        for value in values:
            chart.add_value(value)
            max_statistic = max(max_statistic, chart.statistic)
        limit = max(_MIN_LIMIT, design.limit_margin * max_statistic)
    return limit
