"""The checks of a window's packet rate and recording length. This module does not import torch."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from noifi.core.settings import StrictConfig
from noifi.data.recipe import Recipe, WindowTiming

MAX_DEVIATION_FACTOR = 3
"""Largest accepted ratio between the actual and nominal packet rate or recording length."""
# Factor between the most extreme benign value and the limit.
_MARGIN_FACTOR = 1.5


class Range(StrictConfig):
    """A closed interval. A `lower` of 0 and an `upper` of None mean unbounded."""

    lower: Annotated[float, Field(ge=0)] = 0.0
    upper: Annotated[float, Field(ge=0)] | None = None

    @classmethod
    def from_nominal(cls, nominal: float | None) -> Self:
        """Return the values within `MAX_DEVIATION_FACTOR` of `nominal`, or all values if it is None."""
        if nominal is None:
            return cls()
        return cls(lower=nominal / MAX_DEVIATION_FACTOR, upper=nominal * MAX_DEVIATION_FACTOR)

    @classmethod
    def from_benign(cls, values: np.ndarray) -> Self:
        """Return the range of `values` with a margin, widened to `MAX_DEVIATION_FACTOR` around the median."""
        # This also excludes NaN. A packet rate is negative where a clock was reset.
        values = values[values >= 0]
        median = np.median(values) if len(values) else math.inf
        if math.isinf(median):
            return cls()
        lower = min(values.min() / _MARGIN_FACTOR, median / MAX_DEVIATION_FACTOR)
        upper = max(values.max() * _MARGIN_FACTOR, median * MAX_DEVIATION_FACTOR)
        return cls(lower=lower, upper=upper if math.isfinite(upper) else None)

    def merge(self, other: "Range") -> "Range":
        """Return the smallest range that includes this one and `other`."""
        upper = None if self.upper is None or other.upper is None else max(self.upper, other.upper)
        return Range(lower=min(self.lower, other.lower), upper=upper)

    def find_violation(self, value: float) -> float | None:
        """Return the bound that `value` violates, or None. NaN, an unknown value, violates neither."""
        if self.lower and value < self.lower:
            return self.lower
        return self.upper if self.upper is not None and value > self.upper else None


class TimingLimits(StrictConfig):
    """The accepted timing of a window. The field names are values of `Verdict.reason`."""

    packet_rate: Range = Range()
    """Packets per second, from a window's first to its last packet."""
    recording_length: Range = Range()
    """Packets that a window covers. It varies only if recordings are resampled."""

    @classmethod
    def from_recipe(cls, recipe: Recipe | None) -> Self:
        """Return the limits around the nominal values of `recipe`, for a guard that has no measured ones."""
        if recipe is None:
            return cls()
        recording_packets = recipe.recording_packets if recipe.mode == "resample" else None
        return cls(
            packet_rate=Range.from_nominal(recipe.packet_rate),
            recording_length=Range.from_nominal(recording_packets),
        )

    @classmethod
    def from_benign(cls, timing: WindowTiming) -> Self:
        """Return limits that accept every benign window of `timing`."""
        return cls(
            packet_rate=Range.from_benign(timing.packet_rates),
            recording_length=Range.from_benign(timing.packet_counts),
        )

    def update_from_benign(self, timing: WindowTiming, keep_previous: bool) -> "TimingLimits":
        """Return the limits for `timing`, widened to include these if `keep_previous`.

        Without timestamps in `timing`, the limits on the packet rate are unchanged.
        """
        ranges = dict(self.from_benign(timing))
        if keep_previous:
            ranges = {name: limits.merge(getattr(self, name)) for name, limits in ranges.items()}
        if np.isnan(timing.durations).all():
            ranges["packet_rate"] = self.packet_rate
        return TimingLimits(**ranges)

    def find_violation(self, packet_rate: float, packet_count: float) -> tuple[str, float, float] | None:
        """Return the name, value and limit of the first check that a window fails, or None."""
        for name, value in ("recording_length", packet_count), ("packet_rate", packet_rate):
            limit = getattr(self, name).find_violation(value)
            if limit is not None:
                return name, value, limit
        return None
