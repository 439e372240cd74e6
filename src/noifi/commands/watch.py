"""`noifi watch`: evaluate a live capture read from stdin."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from noifi.commands.alerts import AlertRule
from noifi.commands.forecast import forecast_false_alerts
from noifi.commands.live import BacklogMonitor, InactivityMonitor, StreamEvaluator, read_chunks
from noifi.commands.read_settings import apply_read_overrides
from noifi.commands.results import (
    MAX_UNEVALUATED_FRACTION,
    PacketCoverage,
    ResultPrinter,
    WindowResult,
    describe_alerts,
    describe_statuses,
    resolve_recording_length,
)
from noifi.commands.terminal import EXIT_CLEAN, EXIT_ERROR, EXIT_FLAGGED, log_message
from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.captures.health import describe_drops
from noifi.data.captures.live import LiveReader
from noifi.data.captures.options import ReadOptions
from noifi.guard.guard import Guard

MAX_PACKETS = 1_000_000


def watch_stream(
    guard_directory: Path,
    read_overrides: list[str],
    *,
    as_json: bool,
    alert: str,
    stride: int | None,
    packets: int | None,
    silence: float,
    seed: int | None,
) -> int:
    """Print a verdict per window of stdin until EOF or SIGINT, and return the process exit code.

    `read_overrides` holds the `NAME=VALUE` arguments of `--read`, and `alert` the `K/N` alert rule. `stride`
    overrides the guard's window stride, `packets` is the nominal recording length for a resampling guard,
    `silence` the inactivity timeout in seconds, and `seed` the seed of the detector's random draws.
    """
    for option, count in ("--stride", stride), ("--packets", packets):
        if count and count > MAX_PACKETS:
            raise NoifiError(f"{option}: at most {MAX_PACKETS} packets are allowed, got {count}")
    alert_rule = AlertRule(alert)
    guard = Guard.load(guard_directory)
    recipe = guard.require_recipe()
    recording_length = resolve_recording_length(guard, packets)
    if recipe.mode == "resample" and recording_length is None:
        log_message(
            f"warning: this guard was calibrated on whole recordings. Treating every {recipe.length} packets "
            "as one recording; set --packets to the nominal recording length."
        )
    evaluator = StreamEvaluator(guard, stride, recording_length, seed)
    session = _Session(
        guard, apply_read_overrides(recipe.read, read_overrides), evaluator, alert_rule, as_json
    )
    reader = session.reader
    inactivity_monitor = InactivityMonitor(session.printer, silence, time.monotonic())
    try:
        with suppress(KeyboardInterrupt):
            for chunk in read_chunks(timeout=silence / 4):
                start_time = time.monotonic()
                previous_usable_count = reader.usable_count
                capture = reader.feed(chunk) if chunk else None
                inactivity_monitor.update(reader.usable_count > previous_usable_count, start_time)
                session.process_packets(capture, start_time)
        session.process_packets(reader.feed(b"", is_final=True), time.monotonic())
    except NoifiError as error:
        raise NoifiError(f"standard input: {error}") from None
    return session.finish_stream()


class _Session:
    """The state of one `watch` run: reader, alert rules, counters and output."""

    def __init__(
        self,
        guard: Guard,
        options: ReadOptions,
        evaluator: StreamEvaluator,
        alert_rule: AlertRule,
        as_json: bool,
    ) -> None:
        self.reader = LiveReader(options)
        self._evaluator = evaluator
        self._forecast = forecast_false_alerts(guard.thresholds, alert_rule)
        self._alert_rule = alert_rule
        self._monitor_alert_count = 0
        self._drift_detected = False
        self.printer = ResultPrinter(guard, as_json)
        self._backlog_monitor = BacklogMonitor(self.printer)
        self._coverage = PacketCoverage(evaluator.sliding_recipe.length, options)
        self._status_counts: Counter[str] = Counter()
        self._packet_count = 0
        self._last_timestamp = 0.0
        self._has_warned_of_coverage = False

    def process_packets(self, capture: Capture | None, start_time: float) -> None:
        """Evaluate the new packets in `capture`, if any. `start_time` is when their processing began."""
        if capture is not None:
            self._evaluate_capture(capture, start_time)
        # Warn now rather than in the summary, because the stream may never end.
        if (
            self._packet_count > self._evaluator.sliding_recipe.length
            and not self._has_warned_of_coverage
            and self._has_insufficient_coverage()
        ):
            coverage_summary = self._coverage.describe_counts(self._packet_count, self.reader.dropped)
            self.printer.print_event("low_coverage", f"warning: so far only {coverage_summary}.")
            self._has_warned_of_coverage = True

    def finish_stream(self) -> int:
        """Log the summary and return the exit code. Raise `NoifiError` if no window was evaluated."""
        if not self._status_counts:
            raise NoifiError(
                f"standard input: shorter than one window: no {self._evaluator.sliding_recipe.length} "
                f"consecutive packets among {self._packet_count} "
                f"(dropped: {describe_drops(self.reader.dropped)})"
            )
        alert_count = self._alert_rule.count + self._monitor_alert_count
        coverage_summary = self._coverage.describe_counts(self._packet_count, self.reader.dropped)
        log_message(f"{describe_statuses(self._status_counts)}, {alert_count} alerts; {coverage_summary}.")
        if self._has_insufficient_coverage():
            log_message(
                f"error: standard input: over {MAX_UNEVALUATED_FRACTION:.0%} of packets were not evaluated"
            )
            return EXIT_ERROR
        return EXIT_FLAGGED if alert_count else EXIT_CLEAN

    def _evaluate_capture(self, capture: Capture, start_time: float) -> None:
        if not self._packet_count:
            sender = f" from {capture.sender}" if capture.sender else ""
            log_message(f"Watching {capture.format} packets of group '{capture.group}'{sender}.")
        self._packet_count += len(capture.amplitude)
        timestamp = 0.0 if capture.times is None else float(capture.times[-1])
        for result in self._evaluator.evaluate_packets(capture):
            if not self._status_counts:
                log_message(self._describe_false_alarms(timestamp))
            self._report_window(result)
        if timestamp:
            self._backlog_monitor.update(time.monotonic() - start_time, timestamp - self._last_timestamp)
        self._last_timestamp = timestamp

    def _report_window(self, result: WindowResult) -> None:
        self._status_counts[result.status] += 1
        self._coverage.add_window(result.start)
        alert_messages = describe_alerts(result)
        self._monitor_alert_count += len(alert_messages)
        is_rule_alert = self._alert_rule.update(result.adversarial)
        self.printer.print_result("-", result, alert=is_rule_alert or bool(alert_messages))
        for event, message in alert_messages.items():
            self.printer.print_event(event, f"alert: {message}")
        if self._drift_detected and not result.drift_detected:
            self.printer.print_event("drift_cleared", "The static channel is back in its calibration range.")
        self._drift_detected = result.drift_detected

    def _has_insufficient_coverage(self) -> bool:
        sliding_recipe = self._evaluator.sliding_recipe
        skipped_count = self._status_counts.total() * max(0, sliding_recipe.step - sliding_recipe.length)
        return self._coverage.is_insufficient(self._packet_count, self.reader.dropped, skipped_count)

    def _describe_false_alarms(self, timestamp: float) -> str:
        if not timestamp:
            return (
                f"The packets have no timestamps. {self._forecast.describe_alerts(1000, 'per 1000 windows')}"
            )
        packet_rate = (self._packet_count - 1) / timestamp
        windows_per_hour = 3600 * packet_rate / self._evaluator.sliding_recipe.step
        return self._forecast.describe_alerts(windows_per_hour, f"per hour ({windows_per_hour:.0f} windows)")
