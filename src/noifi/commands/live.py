"""Live input from stdin: chunked reading, inactivity and backlog monitoring, and incremental windowing."""

import queue
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from noifi.commands.results import (
    ResultPrinter,
    WindowResult,
    check_windows_in_batches,
    compute_new_packet_fractions,
    list_window_results,
)
from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.guard.guard import Guard

CHUNK_SIZE = 1 << 16
MAX_QUEUED_CHUNKS = 16
MAX_BACKLOG_SECONDS = 2.0


def read_chunks(timeout: float) -> Iterator[bytes]:
    """Yield chunks of stdin as they arrive, and an empty chunk after every `timeout` seconds without data."""
    if sys.stdin is None or sys.stdin.isatty():
        raise NoifiError(
            "expected a capture piped to standard input, for example: "
            "tcpdump -U -w - udp port 5500 | noifi watch GUARD"
        )
    # Read unbuffered: a blocked buffered read holds a lock that the interpreter needs at shutdown.
    source = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    chunk_queue: queue.Queue[bytes | OSError | None] = queue.Queue(MAX_QUEUED_CHUNKS)

    def fill_queue() -> None:
        try:
            while chunk := source.read(CHUNK_SIZE):
                chunk_queue.put(chunk)
            chunk_queue.put(None)
        except OSError as error:
            chunk_queue.put(error)

    # Use a thread, because `select` cannot wait on a pipe on Windows.
    threading.Thread(target=fill_queue, daemon=True).start()
    while True:
        try:
            item = chunk_queue.get(timeout=timeout)
        except queue.Empty:
            item = b""
        if item is None:
            return
        if isinstance(item, OSError):
            raise item
        yield item


class InactivityMonitor:
    """Warns once after `timeout` seconds without a usable packet. Corrupt packets do not reset the timer."""

    def __init__(self, printer: ResultPrinter, timeout: float, now: float) -> None:
        self._printer = printer
        self._timeout = timeout
        self._last_packet_time = now
        self._has_warned = False

    def update(self, has_new_packets: bool, now: float) -> None:
        seconds = now - self._last_packet_time
        if has_new_packets:
            if self._has_warned:
                self._printer.print_event(
                    "resumed", f"Stream resumed after {seconds:.1f} s.", seconds=seconds
                )
            self._last_packet_time = now
            self._has_warned = False
        elif not self._has_warned and seconds >= self._timeout:
            message = f"warning: the stream is inactive: no usable packet for {self._timeout:g} s."
            self._printer.print_event("inactive", message, seconds=seconds)
            self._has_warned = True


class BacklogMonitor:
    """Warns when processing time exceeds the packets' capture time by over `MAX_BACKLOG_SECONDS`."""

    def __init__(self, printer: ResultPrinter) -> None:
        self._printer = printer
        self._backlog_seconds = 0.0
        self._has_warned = False

    def update(self, processing_seconds: float, capture_seconds: float) -> None:
        self._backlog_seconds = max(0.0, self._backlog_seconds + processing_seconds - capture_seconds)
        if self._backlog_seconds > MAX_BACKLOG_SECONDS and not self._has_warned:
            message = f"warning: processing backlog of {self._backlog_seconds:.1f} s; increase --stride."
            self._printer.print_event("backlog", message, seconds=self._backlog_seconds)
            self._has_warned = True
        elif self._has_warned and not self._backlog_seconds:
            self._printer.print_event("backlog_cleared", "Processing backlog cleared.")
            self._has_warned = False


class StreamEvaluator:
    """Evaluates sliding windows over a packet stream, buffering only the packets that later windows need."""

    def __init__(
        self, guard: Guard, stride: int | None, recording_length: int | None, seed: int | None
    ) -> None:
        self._classes = guard.classes
        self._recipe = guard.require_recipe()
        self._monitor = guard.create_monitor()
        self._seed = seed
        # In `resample` mode, each segment of `length` packets is treated as one recording.
        length = recording_length or self._recipe.length
        stride = stride or min(length, self._recipe.stride or length)
        self.sliding_recipe = self._recipe.model_copy(
            update={"mode": "sliding", "length": length, "stride": stride}
        )
        self._buffer: Capture | None = None
        self._buffer_offset = 0
        self._next_start = 0
        self._previous_start = -np.inf

    def evaluate_packets(self, new_packets: Capture) -> Iterator[WindowResult]:
        """Append `new_packets` and return the results of the windows they complete.

        Each result's `start` is a packet index relative to the start of the stream.
        """
        buffer = new_packets if self._buffer is None else _concatenate_captures(self._buffer, new_packets)
        packet_count = len(buffer.amplitude)
        gap_limit = np.inf if self.sliding_recipe.gap_limit is None else self.sliding_recipe.gap_limit
        segment_starts = (
            np.flatnonzero(np.diff(buffer.times) > gap_limit) + 1
            if buffer.times is not None
            else np.array([])
        )
        # A stride longer than the window skips packets, but never past a gap, where windowing restarts.
        skip_count = int(min(self._next_start - self._buffer_offset, packet_count, *segment_starts[:1]))
        starts = (
            self.sliding_recipe.compute_starts(_slice_capture(buffer, skip_count, packet_count)) + skip_count
        )
        offset = self._buffer_offset
        if len(segment_starts) and not (starts >= segment_starts[-1]).any():
            self._next_start = offset + int(segment_starts[-1])
        elif len(starts):
            self._next_start = offset + int(starts[-1]) + self.sliding_recipe.step
        # Always retain the last packet, so that a gap after it can be detected.
        discard_count = min(self._next_start - offset, packet_count - 1)
        self._buffer = _slice_capture(buffer, discard_count, packet_count)
        self._buffer_offset = offset + discard_count
        fractions = compute_new_packet_fractions(
            offset + starts, self.sliding_recipe.length, self._previous_start
        )
        if len(starts):
            self._previous_start = offset + starts[-1]
        results = self._evaluate_buffer(buffer, starts, fractions)
        return (result._replace(start=offset + result.start) for result in results)

    def _evaluate_buffer(
        self, buffer: Capture, starts: np.ndarray, fractions: np.ndarray
    ) -> Iterator[WindowResult]:
        if self._recipe.mode == "sliding":
            for batch in check_windows_in_batches(self._monitor, buffer, starts, self._seed, fractions):
                yield from list_window_results(self._classes, buffer, *batch)
            return
        for index, start in enumerate(starts.tolist()):
            recording = _slice_capture(buffer, start, start + self.sliding_recipe.length)
            verdict = self._monitor.check_capture_windows(
                recording, np.zeros(1, int), self._seed, fractions[index]
            )
            yield from list_window_results(self._classes, buffer, np.array([start]), verdict)


def _slice_capture(capture: Capture, start: int, stop: int) -> Capture:
    times = None if capture.times is None else capture.times[start:stop]
    return replace(capture, amplitude=capture.amplitude[start:stop], times=times)


def _concatenate_captures(before: Capture, after: Capture) -> Capture:
    times = None if before.times is None or after.times is None else np.append(before.times, after.times)
    return replace(after, amplitude=np.concatenate([before.amplitude, after.amplitude]), times=times)
