"""Selection of a recipe's `gap_limit` from the recordings' timestamps."""

from collections.abc import Iterable

import numpy as np

_MIN_GAP_LIMIT_SECONDS = 1.0
_MIN_BURST_GAP_COUNT = 3
_MAX_LOST_PACKET_FRACTION = 0.05
_MAX_AFFECTED_RECORDING_FRACTION = 0.05


def infer_gap_limit(timestamp_arrays: Iterable[np.ndarray | None], length: int, step: int) -> float:
    """Return the smallest of 1, 2, 4, ... seconds at which almost no recording loses many packets to gaps.

    Windowing restarts after a gap, so the packets between the last complete window and the gap are in no
    window. If packets arrive in bursts, the result therefore exceeds the usual pause between two bursts.
    `length` and `step` are those of the sliding windows.
    """
    recordings = [times for times in timestamp_arrays if times is not None and len(times) >= length]
    max_affected_count = _MAX_AFFECTED_RECORDING_FRACTION * len(recordings)
    gap_limit = _MIN_GAP_LIMIT_SECONDS
    while True:
        lost_fractions = np.array(
            [_compute_lost_fraction(times, gap_limit, length, step) for times in recordings]
        )
        if (lost_fractions > _MAX_LOST_PACKET_FRACTION).sum() <= max_affected_count:
            return gap_limit
        gap_limit *= 2


def _compute_lost_fraction(times: np.ndarray, gap_limit: float, length: int, step: int) -> float:
    """Return the fraction of packets that follow a segment's last window, except in the last segment."""
    segment_lengths = np.diff(np.flatnonzero(np.diff(times) > gap_limit) + 1, prepend=0)
    # A few isolated gaps are pauses, not bursts, and must not raise the limit.
    if len(segment_lengths) < _MIN_BURST_GAP_COUNT:
        return 0.0
    remainders = (segment_lengths - length) % min(step, length)
    return np.where(segment_lengths < length, segment_lengths, remainders).sum() / len(times)
