"""Quality checks on a decoded capture: invalid subcarriers, constant channels and packet loss."""

from collections.abc import Mapping

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.captures.packets import DROP_OTHER_SENDER, DROP_TRUNCATED

MAX_DROP_FRACTION = 0.1
# With fewer packets, a value can be constant by chance.
MIN_CONSTANT_TEST_PACKETS = 16
OUTLIER_FACTOR = 3
SAMPLE_PACKET_COUNT = 32


def detect_invalid_bins(amplitude: np.ndarray, suspect_mask: np.ndarray | None) -> np.ndarray:
    """Return the mask of subcarriers that contain no channel measurement.

    `amplitude` has axes (packet, receive antenna, transmit stream, subcarrier). A subcarrier is static if its
    change count is at most 1 / `OUTLIER_FACTOR` of the median, and an outlier if its magnitude exceeds
    `OUTLIER_FACTOR` times the largest valid one. Either condition suffices for the subcarriers in
    `suspect_mask`; all others must meet both.
    """
    bin_count = amplitude.shape[-1]
    stride = max(len(amplitude) // SAMPLE_PACKET_COUNT, 1)
    if suspect_mask is None:
        # A static outlier is present in nearly every packet, so one packet rules it out in most captures.
        middle_packet = np.abs(amplitude[len(amplitude) // 2])
        suspect_mask = np.zeros(bin_count, bool)
        scaled_peak = float(middle_packet.max()) * middle_packet.size
        if scaled_peak <= (OUTLIER_FACTOR - 1) * middle_packet.sum(dtype=float):
            return suspect_mask
    sample = amplitude[::stride].reshape(-1, bin_count)
    magnitudes = np.abs(sample).sum(axis=0, dtype=float)
    is_static = magnitudes == 0
    if len(amplitude) >= MIN_CONSTANT_TEST_PACKETS:
        successors = amplitude[1::stride].reshape(-1, bin_count)
        change_counts = (successors != sample[: len(successors)]).sum(axis=0)
        # The threshold is relative because some loggers repeat entire packets to keep a fixed packet rate.
        nonzero_counts = np.sort(change_counts[change_counts > 0])
        if len(nonzero_counts):
            is_static = OUTLIER_FACTOR * change_counts <= nonzero_counts[len(nonzero_counts) // 2]
    is_candidate = suspect_mask | is_static
    is_reference = ~is_static if is_candidate.all() else ~is_candidate
    is_outlier = magnitudes > OUTLIER_FACTOR * magnitudes.max(where=is_reference, initial=0)
    return np.where(suspect_mask, is_static | is_outlier, is_static & is_outlier)


def detect_invalid_bins_legacy(amplitude: np.ndarray, suspect_mask: np.ndarray | None) -> np.ndarray:
    """Return the mask of subcarriers in `suspect_mask` that are exactly constant or outliers.

    This is the test of noifi 0.1. It misses invalid subcarriers whose values vary.
    """
    if suspect_mask is None:
        return np.zeros(amplitude.shape[-1], bool)
    reference = amplitude[0] if len(amplitude) >= MIN_CONSTANT_TEST_PACKETS else 0
    magnitudes = np.abs(amplitude).mean(axis=(0, 1, 2), dtype=float)
    max_valid_magnitude = np.inf if suspect_mask.all() else magnitudes[~suspect_mask].max()
    is_outlier = magnitudes > OUTLIER_FACTOR * max_valid_magnitude
    is_constant = (amplitude == reference).all(axis=(0, 1, 2))
    return suspect_mask & (is_constant | is_outlier)


def format_number_ranges(numbers: np.ndarray) -> str:
    """Format the integers in `numbers` as inclusive ranges, such as `-26..-1, 1..26`."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def describe_drops(dropped: Mapping[str, int]) -> str:
    """Format packet counts by drop reason, such as `3 broken, 1 cut short`."""
    return ", ".join(f"{count} {reason}" for reason, count in dropped.items()) or "none"


def check_capture_quality(capture: Capture) -> list[str]:
    """Return warnings about constant channels and a high drop rate in `capture`.

    Raises `NoifiError` if the entire recording is constant, since it cannot be normalized or scored.
    """
    amplitude = capture.amplitude
    has_enough_packets = len(amplitude) >= MIN_CONSTANT_TEST_PACKETS
    # A subsample rules out nearly every channel, which usually avoids a pass over all packets.
    sample = amplitude[:: max(len(amplitude) // 16, 1)]
    is_constant = (sample == (amplitude[0] if has_enough_packets else 0)).all(axis=0)
    if is_constant.any():
        is_constant &= (amplitude == amplitude[0]).all(axis=0)
    if is_constant.all() or (not has_enough_packets and np.ptp(amplitude) == 0):
        raise NoifiError("the recording is constant")
    warnings = []
    if is_constant.any():
        stream_mask = is_constant.all(axis=1)
        subcarrier_mask = is_constant[~stream_mask].any(axis=0)
        if stream_mask.any():
            ranges = format_number_ranges(np.flatnonzero(stream_mask))
            warnings.append(f"Dead streams, which never change: {ranges}.")
        if subcarrier_mask.any():
            ranges = format_number_ranges(capture.subcarriers[subcarrier_mask])
            warnings.append(f"Dead subcarriers, which never change: {ranges}.")
    # Other transmitters' packets and a truncated final packet do not indicate a faulty recording.
    lost_count = sum(
        count
        for reason, count in capture.dropped.items()
        if reason not in (DROP_OTHER_SENDER, DROP_TRUNCATED)
    )
    drop_fraction = lost_count / (lost_count + len(amplitude))
    if drop_fraction > MAX_DROP_FRACTION:
        warnings.append(
            f"{drop_fraction:.0%} of the packets were dropped: {describe_drops(capture.dropped)}."
        )
    return warnings
