"""Suggest the options `mode`, `length` and `stride` from the recordings' lengths."""

from collections import Counter
from statistics import median
from typing import Any

import numpy as np

from noifi.core.errors import escape_unprintable
from noifi.data.custom.reading import RecordingMetadata, count_windows
from noifi.data.dataset import SPLITS
from noifi.data.recipe import Recipe
from noifi.data.windowing.gaps import infer_gap_limit
from noifi.data.windowing.splits import MIN_WINDOWS_FOR_ONE_PERCENT, SPLIT_PERCENTAGES

WINDOW_LENGTHS = (256, 128, 64, 32, 16, 8)
_MIN_SLIDING_LENGTH = 32
_MAX_SINGLE_EVENT_PACKETS = 1000
_MIN_EVENTS_PER_CLASS = 8
# With 50% overlap: one window per split, plus three discarded between adjacent splits.
_MIN_WINDOWS_FOR_TEMPORAL_SPLIT = 4 * len(SPLITS) - 3
_MAX_SHORT_RECORDING_FRACTION = 0.05
_MIN_PAUSE_FRACTION = 0.25


def suggest_window_options(metadata_list: list[RecordingMetadata]) -> tuple[dict[str, Any], str]:
    """Return the options `mode`, `length` and `stride`, and a message that explains them."""
    median_packet_count = int(median(len(metadata.capture.amplitude) for metadata in metadata_list))
    min_class_size = min(Counter(metadata.annotation.label for metadata in metadata_list).values())
    single_events = (
        median_packet_count <= _MAX_SINGLE_EVENT_PACKETS and min_class_size >= _MIN_EVENTS_PER_CLASS
    )
    is_short = median_packet_count < 2 * _MIN_SLIDING_LENGTH or single_events
    has_pauses = 2 * sum(_has_pause(metadata.capture.times) for metadata in metadata_list) > len(
        metadata_list
    )
    if min_class_size >= len(SPLITS) and is_short and not has_pauses:
        length = next(
            (length for length in WINDOW_LENGTHS if length <= median_packet_count), WINDOW_LENGTHS[-1]
        )
        reason = (
            f"Recordings are short (about {median_packet_count} packets), so each is resampled "
            f"to one window of {length}."
        )
        return {"mode": "resample", "length": length, "stride": None}, reason
    calibration_packets = len(metadata_list) * median_packet_count * SPLIT_PERCENTAGES["calibration"] / 100
    max_length = max(
        min(calibration_packets / MIN_WINDOWS_FOR_ONE_PERCENT, median_packet_count / 2), _MIN_SLIDING_LENGTH
    )
    for length in (length for length in WINDOW_LENGTHS if length <= max_length):
        window_options: dict[str, Any] = {"mode": "sliding", "length": length, "stride": length // 2}
        timestamp_arrays = [metadata.capture.times for metadata in metadata_list]
        gap_limit = infer_gap_limit(timestamp_arrays, length, length // 2)
        recipe = Recipe(layout=(1, 1), gap_limit=gap_limit, **window_options)
        if _has_enough_windows(recipe, metadata_list):
            break
    reason = (
        f"Recordings are long, few or interrupted (about {median_packet_count} packets), so windows of "
        f"{length} slide through them."
    )
    return window_options, reason


def _has_pause(times: np.ndarray | None) -> bool:
    """Return whether one interval takes up much of the recording, so that resampling would span it."""
    return times is not None and np.diff(times).max(initial=0) > max(_MIN_PAUSE_FRACTION * np.ptp(times), 1)


def _has_enough_windows(recipe: Recipe, metadata_list: list[RecordingMetadata]) -> bool:
    """Return whether `recipe` yields windows from almost every file, and enough per class for all splits."""
    window_counts: dict[str, list[int]] = {metadata.annotation.label: [] for metadata in metadata_list}
    short_file_count = 0
    for metadata in metadata_list:
        if window_count := count_windows(recipe, metadata.capture):
            window_counts[metadata.annotation.label].append(window_count)
        elif metadata.name == escape_unprintable(metadata.file):
            short_file_count += 1
    return short_file_count <= _MAX_SHORT_RECORDING_FRACTION * len(metadata_list) and all(
        len(counts) >= len(SPLITS) or max(counts, default=0) >= _MIN_WINDOWS_FOR_TEMPORAL_SPLIT
        for counts in window_counts.values()
    )
