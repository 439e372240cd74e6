"""Detect calibration windows that share packets with each other or with the training windows."""

import math
import warnings
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.detectors.calibration import compute_min_window_count
from noifi.guard.layout import Layout, validate_window_batch

# Cross-validation of the input checks requires two folds.
_MIN_WINDOWS = 2
# Fingerprints of fewer values than these may collide by chance.
_MIN_FINGERPRINT_ROWS = 16
_MIN_DISTINCT_ANGLES = 12
_PATCH_SHAPE = (2, 9)
_MAX_PATCH_BANDS = 12
_ANGLE_BINS_PER_RADIAN = 200
_HASH_COEFFICIENTS = np.random.default_rng(0).integers(2**62, size=math.prod(_PATCH_SHAPE))


def select_calibration_windows(
    layout: Layout, windows: Any, false_alarm_rate: float, training_windows: np.ndarray | None = None
) -> np.ndarray:
    """Return the non-overlapping subset of the calibration `windows`, in the canonical layout.

    `windows` is in the model's input layout and `training_windows` in the canonical layout. Raises
    `NoifiError` if too few windows remain for `false_alarm_rate`, or if all are training windows.
    """
    required_count = max(compute_min_window_count(false_alarm_rate), _MIN_WINDOWS)
    candidates = layout.to_canonical(
        validate_window_batch(windows, "calibration_windows"), "calibration_windows"
    )
    disjoint_windows = _drop_overlapping_windows(candidates)
    if len(disjoint_windows) < required_count:
        # Rounded up so that the printed rate is attainable.
        min_rate = math.ceil(1e4 / (len(disjoint_windows) + 1)) / 1e4
        advice = f", or pass false_alarm_rate={min_rate:g}" if len(disjoint_windows) >= _MIN_WINDOWS else ""
        raise NoifiError(
            f"a false alarm rate of {false_alarm_rate:g} needs at least {required_count} calibration windows "
            f"that do not overlap; got {len(disjoint_windows)} of {len(candidates)}. Add windows{advice}"
        )
    if training_windows is not None:
        _check_training_overlap(disjoint_windows, training_windows)
    return disjoint_windows


def _drop_overlapping_windows(windows: np.ndarray) -> np.ndarray:
    seen_fingerprints: set[int] = set()
    kept_indices = []
    for index, window in enumerate(windows):
        fingerprints = _compute_fingerprints(window)
        if seen_fingerprints.isdisjoint(fingerprints):
            seen_fingerprints.update(fingerprints)
            kept_indices.append(index)
    return windows[kept_indices]


def _check_training_overlap(windows: np.ndarray, training_windows: np.ndarray) -> None:
    """Raise if all `windows` are training windows, and warn if some share packets with them.

    A detector scores its own training windows too low, which would bias the threshold downwards.
    """
    fingerprints_by_window = [_compute_fingerprints(window) for window in windows]
    calibration_fingerprints = set().union(*fingerprints_by_window)
    shared_fingerprints: set[int] = set()
    for window in training_windows:
        shared_fingerprints.update(calibration_fingerprints.intersection(_compute_fingerprints(window)))
    if all(fingerprints[0] in shared_fingerprints for fingerprints in fingerprints_by_window):
        raise NoifiError("calibration_windows: all windows are in train_windows; hold out other recordings")
    overlap_count = sum(
        not shared_fingerprints.isdisjoint(fingerprints) for fingerprints in fingerprints_by_window
    )
    if overlap_count:
        warnings.warn(
            f"calibration_windows: {overlap_count} of {len(windows)} share packets with train_windows, so "
            "false alarms may exceed false_alarm_rate; split by recording",
            stacklevel=1,
        )


def _compute_fingerprints(window: np.ndarray) -> list[int]:
    """Return hashes of the whole window (first), of each packet, and of small patches."""
    channels = window.reshape(-1, window.shape[-1])
    # Constant packets are skipped because padding is identical in all windows.
    packets = channels.T[np.ptp(channels, axis=0) > 0] if len(channels) >= _MIN_FINGERPRINT_ROWS else ()
    fingerprints = [hash(values.tobytes()) for values in (window, *packets)]
    patch_height, patch_width = _PATCH_SHAPE
    if len(channels) < patch_height or channels.shape[1] < patch_width + 2:
        return fingerprints
    # The ratio of consecutive time differences is invariant to per-window and per-channel standardization.
    # A local patch of ratios is also unaffected by a filter that replaces outliers elsewhere.
    differences = np.diff(channels[: patch_height * _MAX_PATCH_BANDS])
    angles = np.arctan2(differences[:, 1:], differences[:, :-1])
    angle_bins = np.rint(_ANGLE_BINS_PER_RADIAN * angles).astype(np.int64)
    patches = np.lib.stride_tricks.sliding_window_view(angle_bins, _PATCH_SHAPE)[::patch_height]
    patches = patches.reshape(-1, len(_HASH_COEFFICIENTS))
    is_distinctive = (np.diff(np.sort(patches)) > 2).sum(1) >= _MIN_DISTINCT_ANGLES
    return fingerprints + (patches[is_distinctive] @ _HASH_COEFFICIENTS).tolist()
