"""Forecast the false alerts of every kind on a benign stream, as an interval.

A conformal threshold bounds the false alarm rate only on average over calibration sets. The rate of one
guard is uncertain, by an amount that depends on its number of calibration windows.
"""

import math
from typing import NamedTuple

from noifi.commands.alerts import AlertRule
from noifi.evaluation.intervals import compute_wilson_interval
from noifi.guard.thresholds import Thresholds


class AlertForecast(NamedTuple):
    """Bounds on the expected number of false alerts per window."""

    low: float
    high: float
    monitor_high: float
    """The part of `high` that is due to drift and dispute-run alerts."""

    def describe_alerts(self, window_count: float, unit: str) -> str:
        """Describe the false alerts in `window_count` windows, which `unit` names, such as "per hour"."""
        low, high, monitor_high = (_format_number(rate * window_count) for rate in self)
        return (
            f"Expect {low} to {high} false alerts of all kinds {unit}, "
            f"including 0 to {monitor_high} for drift and runs of disputes."
        )


def forecast_false_alerts(thresholds: Thresholds, alert_rule: AlertRule) -> AlertForecast:
    """Combine the 95% intervals of the false alarm rate and of the monitor's alert rate.

    The lower bound assumes that false alarms are independent. The upper bound assumes that they occur in
    long runs, in which each one satisfies `alert_rule`.
    """
    calibration = thresholds.calibration
    window_count = min(map(len, calibration.benign_scores.values()))
    min_rate = min(calibration.flag_scores(scores).mean() for scores in calibration.benign_scores.values())
    # The number of calibration windows that the conformal threshold permits to be adversarial.
    max_alarm_count = max(0, math.floor(calibration.rate * (window_count + 1)) - 1)
    low_rate = compute_wilson_interval(min_rate, window_count)[0] if min_rate else 0.0
    high_rate = compute_wilson_interval(max_alarm_count / window_count, window_count)[1]
    # The monitor's limits were set so that it raises no alert on the calibration windows.
    monitor_high = compute_wilson_interval(0, window_count)[1]
    if thresholds.stream_limits is None:
        # Without limits, only the dispute rate is known. An alert takes at least four disputes.
        dispute_rate = thresholds.disputes.rate if thresholds.disputes else None
        monitor_high = (
            0 if dispute_rate is None else compute_wilson_interval(dispute_rate, window_count)[1] / 4
        )
    return AlertForecast(
        alert_rule.compute_alert_probability(low_rate), high_rate + monitor_high, monitor_high
    )


def _format_number(number: float) -> str:
    return f"{number:.0f}" if number >= 10 else f"{number:.2g}"
