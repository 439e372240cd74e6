"""`noifi scan`: evaluate every window of capture files, which are treated as one stream."""

from collections import Counter
from pathlib import Path

import numpy as np

from noifi.commands.alerts import AlertRule
from noifi.commands.figures import plot_explanation
from noifi.commands.forecast import forecast_false_alerts
from noifi.commands.recordings import RecordingReader, list_capture_files
from noifi.commands.results import (
    PacketCoverage,
    ResultPrinter,
    WindowResult,
    describe_alerts,
    describe_statuses,
    list_window_results,
)
from noifi.commands.terminal import EXIT_CLEAN, EXIT_ERROR, EXIT_FLAGGED, log_message
from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.guard.guard import Guard

MAX_PLOTS_PER_FILE = 10


def scan_files(
    guard_directory: Path,
    paths: list[Path],
    read_overrides: list[str],
    *,
    as_json: bool,
    explain: Path | None,
    packets: int | None,
    seed: int | None,
) -> int:
    """Print a verdict per window of the files and directories `paths`, and return the process exit code.

    `read_overrides` holds the `NAME=VALUE` arguments of `--read`. `explain` is the output directory for plots
    of adversarial windows, `packets` the nominal recording length for a resampling guard, and `seed` the seed
    of the detector's random draws.
    """
    guard = Guard.load(guard_directory)
    reader = RecordingReader(guard, read_overrides, packets)
    files = []
    has_error = False
    for path in paths:
        try:
            files += list_capture_files([path])
        except NoifiError as error:
            log_message(f"error: {error}")
            has_error = True
    monitor = guard.create_monitor()
    printer = ResultPrinter(guard, as_json)
    status_counts: Counter[str] = Counter()
    reason_counts: Counter[str] = Counter()
    failed_file_count = 0
    alert_count = 0
    evaluated_count = 0
    total_packet_count = 0
    for file_number, file in enumerate(files, start=1):
        try:
            recording = reader.read_file(file)
        except NoifiError as error:
            log_message(f"error: {error}")
            failed_file_count += 1
            continue
        capture = recording.capture
        results = list_window_results(
            guard.classes, capture, recording.starts, recording.check(monitor, seed)
        )
        coverage = PacketCoverage(recording.window_length, reader.options)
        for result in results:
            printer.print_result(str(file), result)
            coverage.add_window(result.start)
            alert_messages = describe_alerts(result)
            alert_count += result.adversarial + len(alert_messages)
            for message in alert_messages.values():
                log_message(f"alert: {file}: {message}")
        status_counts.update(result.status for result in results)
        reason_counts.update(result.reason for result in results if result.reason)
        kept_count = len(capture.amplitude)
        if coverage.is_insufficient(kept_count, capture.dropped):
            log_message(f"error: {file}: only {coverage.describe_counts(kept_count, capture.dropped)}")
            failed_file_count += 1
        evaluated_count += coverage.evaluated_count
        total_packet_count += kept_count + sum(capture.dropped.values())
        if explain is not None:
            # Prefix the file number, because files in different directories often have the same name.
            path_prefix = explain / f"{file_number}-{file.stem[:100]}"
            try:
                _explain_results(guard, capture, results, file, path_prefix)
            except (NoifiError, OSError) as error:
                log_message(f"error: --explain: {file}: {error}")
                has_error = True
    summary = describe_statuses(status_counts)
    if reason_counts:
        summary += (
            f" (reasons: {', '.join(f'{count} {name}' for name, count in reason_counts.most_common())})"
        )
    summary += f". {evaluated_count} of {total_packet_count} packets evaluated."
    if failed_file_count:
        summary += f" {failed_file_count} of {len(files)} files could not be fully evaluated."
    log_message(summary)
    if window_count := status_counts.total():
        forecast = forecast_false_alerts(guard.thresholds, AlertRule("1/1"))
        log_message(forecast.describe_alerts(window_count, f"in {window_count} benign windows"))
    if failed_file_count or has_error:
        return EXIT_ERROR
    return EXIT_FLAGGED if alert_count else EXIT_CLEAN


def _explain_results(
    guard: Guard, capture: Capture, results: list[WindowResult], file: Path, path_prefix: Path
) -> None:
    """Log why each window is untrusted, and plot the highest-scoring adversarial ones.

    The plots are saved as `<path_prefix>-<start>.png`.
    """
    for result in results:
        if not result.trusted:
            log_message(f"{file}, from packet {result.start}: {result.describe_reason()}")
    scored_results = [
        (result.score, result) for result in results if result.adversarial and result.score is not None
    ]
    for score, result in sorted(scored_results, reverse=True)[:MAX_PLOTS_PER_FILE]:
        window = guard.extract_windows(capture, np.array([result.start]))
        plot_path = path_prefix.with_name(f"{path_prefix.name}-{result.start}.png")
        plot_explanation(
            window,
            guard.compute_residual(window),
            score=score,
            threshold=guard.calibration.threshold,
            benign_scores=np.concatenate(list(guard.calibration.benign_scores.values())),
            title=f"{file.name}, from packet {result.start}, labelled {result.label}; "
            + result.describe_reason(),
            path=plot_path,
        )
        log_message(f"Saved {plot_path}")
