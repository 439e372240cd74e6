"""List, read and check capture files for `scan`, `evaluate` and `recalibrate`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from noifi.commands.read_settings import apply_read_overrides
from noifi.commands.results import (
    check_windows_in_batches,
    compute_new_packet_fractions,
    resolve_recording_length,
)
from noifi.commands.terminal import log_message
from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.captures.read import read_capture
from noifi.data.custom.label_runs import find_label_runs, slice_capture
from noifi.data.custom.labels import list_file_names, select_recording_names
from noifi.data.recipe import Recipe
from noifi.guard.guard import Guard
from noifi.guard.monitor import StreamMonitor, StreamVerdict
from noifi.guard.timing import MAX_DEVIATION_FACTOR

MAX_TAIL_FRACTION = 0.25
"""If more than this fraction of a file follows its last window, add a window aligned to the file's end."""


class WindowedCapture(NamedTuple):
    """A capture with the first packet index of each window, and the packets that a window covers."""

    capture: Capture
    starts: np.ndarray
    window_length: int

    def check(self, monitor: StreamMonitor, seed: int | None) -> StreamVerdict:
        """Return the verdict for all windows, as the continuation of the stream of `monitor`."""
        fractions = compute_new_packet_fractions(self.starts, self.window_length)
        batches = check_windows_in_batches(monitor, self.capture, self.starts, seed, fractions)
        return StreamVerdict.concatenate([verdict for _, verdict in batches])


class RecordingReader:
    """Reads capture files with the recipe of `guard`.

    `read_overrides` holds the `NAME=VALUE` arguments of `--read`, and `packets` the nominal recording length
    for a resampling guard.
    """

    def __init__(self, guard: Guard, read_overrides: list[str], packets: int | None) -> None:
        self._recipe = guard.require_recipe()
        self._recording_length = resolve_recording_length(guard, packets)
        timing_limits = guard.thresholds.timing_limits
        self._max_packet_count = max(
            MAX_DEVIATION_FACTOR * (self._recording_length or self._recipe.length),
            (timing_limits and timing_limits.recording_length.upper) or 0,
        )
        self.options = apply_read_overrides(self._recipe.read, read_overrides)

    def read_file(self, file: Path) -> WindowedCapture:
        """Read `file` and log its warnings. Raise `NoifiError` if it has no window that fits the guard."""
        return self._cut_windows(file, self._read_capture(file))

    def read_recordings(self, file: Path) -> list[WindowedCapture]:
        """Like `read_file`, but for a resampling guard each run of equal labels is a recording.

        A file whose label column is missing or entirely empty is one recording.
        """
        capture = self._read_capture(file)
        labels = capture.labels
        if self._recipe.mode == "sliding" or labels is None or not any(labels):
            return [self._cut_windows(file, capture)]
        runs = [run for run in find_label_runs(labels) if labels[run.start] and len(labels[run]) > 1]
        if not runs:
            raise NoifiError(f"{file}: label_column: no two consecutive packets have the same label")
        return [self._cut_windows(file, slice_capture(capture, run)) for run in runs]

    def _read_capture(self, file: Path) -> Capture:
        capture = read_capture(file, self.options)
        for warning in capture.warnings:
            log_message(f"warning: {file}: {warning}")
        return capture

    def _cut_windows(self, file: Path, capture: Capture) -> WindowedCapture:
        recipe = self._recipe
        try:
            starts = _compute_window_starts(recipe, capture, self._recording_length, self._max_packet_count)
            # Validates the capture's layout.
            recipe.extract_windows(capture, starts[:1])
        except NoifiError as error:
            raise NoifiError(f"{file}: {error}") from None
        return WindowedCapture(
            capture, starts, recipe.length if recipe.mode == "sliding" else len(capture.amplitude)
        )


def list_capture_files(paths: list[Path]) -> list[Path]:
    """Return `paths` with each directory replaced by the recordings under it, sorted by path."""
    files = []
    for path in paths:
        if path.is_dir():
            files += [path / name for name in select_recording_names(path, list_file_names(path))]
        else:
            files.append(path)
    return files


def _compute_window_starts(
    recipe: Recipe, capture: Capture, recording_length: int | None, max_packet_count: float
) -> np.ndarray:
    """Return the start indices of the windows to evaluate, with the stride capped at the window length."""
    packet_count = len(capture.amplitude)
    if recipe.mode == "resample":
        if packet_count > max_packet_count:
            hint = (
                f" of about {recording_length} packets"
                if recording_length
                else ", or set their length with --packets"
            )
            raise NoifiError(
                f"{packet_count} packets would be downsampled to one window of {recipe.length} packets. "
                f"Split the file into recordings{hint}"
            )
        return recipe.compute_starts(capture)
    recipe = recipe.model_copy(update={"stride": min(recipe.step, recipe.length)})
    starts = recipe.compute_starts(capture)
    last_start = packet_count - recipe.length
    if not len(starts):
        gap_clause = f" between gaps of over {recipe.gap_limit} s" if last_start >= 0 else ""
        raise NoifiError(
            f"shorter than one window of {recipe.length} packets{gap_clause}: got {packet_count} packets"
        )
    if last_start - starts[-1] > MAX_TAIL_FRACTION * packet_count:
        valid_starts = recipe.model_copy(update={"stride": 1}).compute_starts(capture)
        if last_start in valid_starts:
            return np.append(starts, last_start)
    return starts
