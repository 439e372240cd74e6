"""Infer the read options of a directory's recordings from a sample of them."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.captures.options import AmbiguousLayoutError, ReadOptions
from noifi.data.captures.packets import MIN_SUBCARRIERS
from noifi.data.captures.read import read_capture

Options = dict[str, Any]

_PROBE_FILE_COUNT = 9
_LABEL_NAMES = ("label", "Label", "class", "activity", "gesture")
_TIME_COLUMNS = ("timestamp", "local_timestamp", "time", 0, 1, 2, -1, -2)
_SECONDS_PER_UNIT = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
# The units differ by a factor of 1000, so at most one gives an interval in this range (2 to 2000 Hz).
_MIN_INTERVAL_SECONDS = 5e-4
_MAX_INTERVAL_SECONDS = 0.5
_MIN_TIMESTAMP_COUNT = 16
_MAX_BACKWARD_STEP_FRACTION = 0.02


def infer_read_options(directory: Path, recordings: list[str], user_options: Options) -> Options:
    """Return `user_options` with the further options that a sample of `recordings` requires.

    The result includes `time_column` and `label_column` if the tables have such columns.
    """
    probes = [directory / name for name in recordings[:: max(1, len(recordings) // _PROBE_FILE_COUNT)]]
    options, captures = _apply_reader_advice(probes, user_options)
    if not captures:
        return options
    file = sorted(captures, key=lambda file: captures[file].amplitude.size)[len(captures) // 2]
    if "time_column" not in user_options and ("time_column" in options or captures[file].times is None):
        options |= _find_time_column(file, options)
    if "label_column" not in options:
        options |= _find_label_column(file, options)
    return options | user_options


def _apply_reader_advice(probes: list[Path], options: Options) -> tuple[Options, dict[Path, Capture]]:
    """Add `suggested_options` iteratively. Return the options that read most `probes`, and their captures."""
    best_options = options
    best_captures: dict[Path, Capture] = {}
    while True:
        captures = {}
        advice: Counter[str] = Counter()
        for file in probes:
            try:
                captures[file] = _read_file(file, options)
            except NoifiError as error:
                if (
                    isinstance(error, AmbiguousLayoutError)
                    and error.suggested_options.keys() - options.keys()
                ):
                    advice[json.dumps(error.suggested_options)] += 1
        if len(captures) > len(best_captures):
            best_options, best_captures = options, captures
        if 2 * advice.total() < len(probes):
            return dict(best_options), best_captures
        options = json.loads(advice.most_common(1)[0][0]) | options


def _read_file(file: Path, options: Options) -> Capture:
    return read_capture(file, ReadOptions.model_validate(options))


def _find_time_column(file: Path, options: Options) -> Options:
    """Return `time_column` and `time_unit` for the first candidate column that holds timestamps, or {}."""
    advised_columns = [options["time_column"]] if "time_column" in options else []
    for column in [*advised_columns, *_TIME_COLUMNS]:
        try:
            times = _read_file(file, options | {"time_column": column, "time_unit": "s"}).times
        except NoifiError:
            continue
        if times is None or len(times) < _MIN_TIMESTAMP_COUNT:
            continue
        # The median ignores pauses.
        interval = float(np.median(np.diff(times)))
        is_packet_counter = isinstance(column, int) and interval == 1
        for unit, seconds in _SECONDS_PER_UNIT.items():
            if (
                _MIN_INTERVAL_SECONDS <= interval * seconds < _MAX_INTERVAL_SECONDS
                and not is_packet_counter
                and not _has_backward_steps(file, options, column)
            ):
                return {"time_column": column, "time_unit": unit}
    return {}


def _has_backward_steps(file: Path, options: Options, column: int | str) -> bool:
    """Return whether `column` often decreases. `Capture.times` hides that, so it is read as amplitudes."""
    table_options = {name: options[name] for name in options.keys() & {"key", "axes", "sender"}}
    try:
        capture = _read_file(
            file, table_options | {"columns": [column] * MIN_SUBCARRIERS, "form": "amplitude"}
        )
    except NoifiError:
        # Unix timestamps are constant in float32, which the reader rejects.
        return False
    return bool((np.diff(capture.amplitude[:, 0, 0]) < 0).mean() > _MAX_BACKWARD_STEP_FRACTION)


def _find_label_column(file: Path, options: Options) -> Options:
    """Return `label_column` for the first of `_LABEL_NAMES` that is a column of `file`, or {}.

    A table with its CSI in one list column is unambiguous, so no advice names its label column.
    """
    for name in _LABEL_NAMES:
        with suppress(NoifiError):
            return (
                {}
                if _read_file(file, options | {"label_column": name}).labels is None
                else {"label_column": name}
            )
    return {}
