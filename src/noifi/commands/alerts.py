"""The alert rule "K of the last N windows are adversarial"."""

import math
import re
from collections import deque

from noifi.core.errors import NoifiError

MAX_HISTORY_LENGTH = 1000


class AlertRule:
    """K-of-N alert rule, parsed from the string `K/N`. `count` is the number of alerts so far."""

    def __init__(self, rule: str) -> None:
        match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", rule)
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_HISTORY_LENGTH:
            raise NoifiError(
                f"--alert: expected K/N with 1 <= K <= N <= {MAX_HISTORY_LENGTH}, such as 3/5; got {rule!r}"
            )
        self.min_flag_count = int(match[1])
        self.history_length = int(match[2])
        self.count = 0
        self._recent_flags: deque[bool] = deque(maxlen=self.history_length)

    def update(self, flagged: bool) -> bool:
        """Add a window and return whether it triggers an alert, which requires `flagged` to be true."""
        self._recent_flags.append(flagged)
        alert = flagged and sum(self._recent_flags) >= self.min_flag_count
        self.count += alert
        return alert

    def compute_alert_probability(self, false_alarm_rate: float) -> float:
        """Return the per-window alert probability, given independent flags at `false_alarm_rate`."""
        previous_count = self.history_length - 1
        sufficient_counts = range(self.min_flag_count - 1, self.history_length)
        return false_alarm_rate * sum(
            math.comb(previous_count, k)
            * false_alarm_rate**k
            * (1 - false_alarm_rate) ** (previous_count - k)
            for k in sufficient_counts
        )
