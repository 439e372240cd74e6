"""Per-window results for `scan` and `watch`: evaluation, packet coverage and printing."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from noifi.commands.terminal import log_message
from noifi.core.errors import NoifiError, escape_unprintable
from noifi.data.captures.capture import Capture
from noifi.data.captures.health import describe_drops
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.packets import DROP_OTHER_SENDER
from noifi.guard.guard import Guard
from noifi.guard.monitor import DRIFTED, StreamMonitor, StreamVerdict

BATCH_SIZE = 16
MAX_UNEVALUATED_FRACTION = 0.1
# An event has the keys of an untrusted window, so that a consumer of verdicts needs no special case for it.
_EVENT_DEFAULTS = {
    "file": "-",
    **dict.fromkeys(("start", "label", "score", "p_value", "status")),
    **dict.fromkeys(("adversarial", "trusted", "alert"), False),
}


class WindowResult(NamedTuple):
    """The `StreamVerdict` of the window at packet index `start`. Missing and non-finite values are None."""

    start: int
    label: str | None
    score: float | None
    p_value: float
    adversarial: bool
    status: str
    trusted: bool
    reason: str
    reason_value: float | None
    reason_limit: float | None
    confidence: float | None
    opinion_label: str | None
    drift_detected: bool
    drift_alert: bool
    dispute_alert: bool
    capture_seconds: float | None
    """The timestamp of the window's first packet, relative to the start of the capture."""

    def describe_reason(self) -> str:
        """Format the status with the check that decided it, and that check's value and limit."""
        if self.reason_value is None or self.reason_limit is None:
            return f"{self.status}: {self.reason}"
        return f"{self.status}: {self.reason} is {self.reason_value:.4g}, limit {self.reason_limit:.4g}"


def check_windows_in_batches(
    monitor: StreamMonitor, capture: Capture, starts: np.ndarray, seed: int | None, fractions: np.ndarray
) -> Iterator[tuple[np.ndarray, StreamVerdict]]:
    """Yield batches of the packet indices `starts` with the verdict for those windows of `capture`.

    `fractions` holds each window's fraction of new packets.
    """
    # Use batches, because materializing all overlapping windows takes many times the capture's memory.
    for offset in range(0, len(starts), BATCH_SIZE):
        batch = slice(offset, offset + BATCH_SIZE)
        yield starts[batch], monitor.check_capture_windows(capture, starts[batch], seed, fractions[batch])


def compute_new_packet_fractions(
    starts: np.ndarray, window_length: int, previous_start: float = -math.inf
) -> np.ndarray:
    """Return the fraction of each window's packets that follow the end of the previous window."""
    return np.minimum(1, np.diff(starts, prepend=previous_start) / window_length)


def list_window_results(
    classes: list[str], capture: Capture, starts: np.ndarray, verdict: StreamVerdict
) -> list[WindowResult]:
    """Split the `verdict` for the windows of `capture` at `starts` into results with class names."""
    seconds = np.full(len(starts), np.nan) if capture.times is None else capture.times[starts]
    arrays = {**vars(verdict), "start": starts, "capture_seconds": seconds}
    columns = []
    for name in WindowResult._fields:
        values = arrays[name].tolist()
        if name in ("label", "opinion_label"):
            values = [classes[index] if index >= 0 else None for index in values]
        elif arrays[name].dtype.kind == "f":
            values = [value if math.isfinite(value) else None for value in values]
        columns.append(values)
    return list(map(WindowResult._make, zip(*columns, strict=True)))


def resolve_recording_length(guard: Guard, packet_count: int | None) -> int | None:
    """Return the packets per recording for a resampling guard: `packet_count`, or else the recipe's value.

    Return None if neither is set, or for a sliding-window guard, which rejects `--packets`.
    """
    recipe = guard.require_recipe()
    if recipe.mode == "sliding" and packet_count is not None:
        raise NoifiError(f"--packets: this guard's windows are always {recipe.length} packets long")
    return None if recipe.mode == "sliding" else packet_count or recipe.recording_packets


def describe_statuses(status_counts: Counter[str]) -> str:
    """Format the number of flagged windows and the nonzero counts of the other non-clean statuses."""
    other_counts = "".join(
        f", {status_counts[name]} {name}"
        for name in ("foreign", "unusable", "disputed", DRIFTED)
        if status_counts[name]
    )
    return f"{status_counts['flagged']} of {status_counts.total()} windows flagged{other_counts}"


def describe_alerts(result: WindowResult) -> dict[str, str]:
    """Return a message for each alert of the monitor at the window of `result`, keyed by event name."""
    messages = {}
    if result.drift_alert:
        messages["drift"] = (
            f"the static channel has drifted, as of the window at packet {result.start}; "
            "label a few recordings and run `noifi evaluate`"
        )
    if result.dispute_alert:
        messages["dispute_run"] = f"run of disputed windows, ending with the window at packet {result.start}"
    return messages


class PacketCoverage:
    """Counts the packets of a capture that lie in at least one evaluated window."""

    def __init__(self, window_length: int, options: ReadOptions) -> None:
        self.evaluated_count = 0
        self._last_window_end = 0
        self._window_length = window_length
        self._options = options

    def add_window(self, start: int) -> None:
        """Record the window at packet index `start`."""
        self.evaluated_count += min(self._window_length, start + self._window_length - self._last_window_end)
        self._last_window_end = start + self._window_length

    def is_insufficient(self, kept_count: int, dropped: Mapping[str, int], skipped_count: int = 0) -> bool:
        """Return whether more than `MAX_UNEVALUATED_FRACTION` of the packets were not evaluated.

        `kept_count` packets were read successfully, and `dropped` counts the others by reason. Exempt are
        an incomplete last window, `skipped_count` packets skipped by the stride, and packets from other
        senders if the `sender` option is set.
        """
        exempt_count = min(kept_count - self._last_window_end, self._window_length - 1) + skipped_count
        exempt_count += dropped.get(DROP_OTHER_SENDER, 0) if self._options.sender else 0
        required_count = kept_count + sum(dropped.values()) - exempt_count
        return required_count - self.evaluated_count > MAX_UNEVALUATED_FRACTION * required_count

    def describe_counts(self, kept_count: int, dropped: Mapping[str, int]) -> str:
        """Format the number of evaluated packets and the counts of the excluded ones by reason."""
        excluded_counts = +Counter({**dropped, "in no complete window": kept_count - self.evaluated_count})
        text = f"{self.evaluated_count} of {kept_count + sum(dropped.values())} packets evaluated"
        if excluded_counts:
            text += f"; excluded: {describe_drops(excluded_counts)}"
        if DROP_OTHER_SENDER in excluded_counts and not self._options.sender:
            text += " (select a sender with --read sender=MAC)"
        return text


class ResultPrinter:
    """Prints window results to stdout as a table or as JSON lines."""

    def __init__(self, guard: Guard, as_json: bool) -> None:
        self._as_json = as_json
        self._guard_checksum = guard.checksum
        self._label_width = max(len(escape_unprintable(name)) for name in (*guard.classes, "label"))
        self._header_printed = False

    def print_result(self, file: str, result: WindowResult, alert: bool | None = None) -> None:
        """Print one result. `alert` is None for commands whose JSON output has no `alert` key."""
        if self._as_json:
            record = {"file": file, **result._asdict()}
            if alert is not None:
                record["alert"] = alert
            self._print_json(record)
            return
        if not self._header_printed:
            self._print_row("start", "label", "score", "p-value", "verdict", "file")
            self._header_printed = True
        verdict = result.status.upper() if result.adversarial else result.status
        score = "-" if result.score is None else f"{result.score:.4g}"
        if alert:
            verdict = "ALERT" if result.status == "flagged" else f"ALERT {result.status}"
        self._print_row(str(result.start), result.label or "-", score, f"{result.p_value:.4f}", verdict, file)

    def print_event(self, event: str, message: str, **values: object) -> None:
        """Log a change of the stream's health. With JSON output, also print it as the record `event`."""
        log_message(message)
        if self._as_json:
            self._print_json({"event": event, "message": message, **_EVENT_DEFAULTS, **values})

    def _print_json(self, record: dict[str, object]) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        print(json.dumps({**record, "time": time, "guard_checksum": self._guard_checksum}), flush=True)

    def _print_row(self, start: str, label: str, score: str, p_value: str, verdict: str, file: str) -> None:
        label = escape_unprintable(label).ljust(self._label_width)
        print(
            f"{start:>8}  {label}  {score:>10}  {p_value:>7}  {verdict:<8}  {escape_unprintable(file)}",
            flush=True,
        )
