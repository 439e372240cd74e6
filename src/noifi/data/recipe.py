"""Conversion of packets to windows, shared by preprocessing, `scan` and `watch`."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig
from noifi.data.captures.capture import Capture
from noifi.data.captures.options import ReadOptions

Mode = Literal["resample", "sliding"]
Length = Annotated[int, Field(ge=8, strict=True)]
Stride = Annotated[int, Field(ge=1, strict=True)]
Seconds = Annotated[float, Field(gt=0)]
REVISION_1_READ_OPTIONS = ReadOptions.model_fields.keys() - {"label_column", "merge_antennas", "revision"}


class WindowTiming(NamedTuple):
    """The extent of each window in its recording, as float arrays. NaN means unknown."""

    packet_counts: np.ndarray
    """Packets that the window covers, before any resampling."""
    durations: np.ndarray
    """Seconds from its first to its last packet."""

    @property
    def packet_rates(self) -> np.ndarray:
        """Packets per second. It is infinite if all timestamps of a window are equal."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self.packet_counts - 1) / self.durations

    def take(self, indices: np.ndarray) -> "WindowTiming":
        """Return the timing of the windows at `indices`."""
        return WindowTiming(self.packet_counts[indices], self.durations[indices])

    @classmethod
    def concatenate(cls, timings: Sequence["WindowTiming"]) -> "WindowTiming":
        """Return the timing of the windows of all `timings`, in order."""
        return cls(*np.concatenate(timings, axis=1))


class Recipe(StrictConfig):
    """Parameters that define how a capture is cut into windows."""

    layout: tuple[int, int]
    """Required (stream count, subcarrier count) of a capture after the channel selection in `read`."""
    mode: Mode
    """`resample` interpolates a whole capture to one window; `sliding` cuts a window every `step` packets."""
    length: Length
    stride: Stride | None = None
    """Packets between the starts of consecutive sliding windows. Defaults to `length` (no overlap)."""
    gap_limit: Seconds | None = None
    """Maximum interval, in seconds, between consecutive packets of a sliding window."""
    packet_rate: Annotated[float, Field(gt=0)] | None = None
    """Packets per second in the recordings. A guard reports a very different rate as `foreign`."""
    recording_packets: Stride | None = None
    """Nominal packet count per recording, relevant when each recording is resampled to one window."""
    stack_streams: bool = True
    """Concatenate the streams along the subcarrier axis into a single image, as the NoiFi paper does."""
    read: ReadOptions = ReadOptions()
    """File parsing options, including the antenna and subcarrier selection."""

    @field_validator("read", mode="before")
    @classmethod
    def _migrate_read_options(cls, read: object) -> object:
        """Mark options saved by version 0.1 as revision 1, so its guards keep their channel selection.

        That version serialized every option, so the key set identifies it.
        """
        if isinstance(read, dict) and read.keys() == REVISION_1_READ_OPTIONS:
            return read | {"revision": 1}
        return read

    @property
    def step(self) -> int:
        """Effective stride in packets."""
        return self.stride or self.length

    @property
    def shape(self) -> tuple[int, int, int]:
        """Window shape (stream, subcarrier, packet)."""
        streams, subcarriers = self.layout
        if self.stack_streams:
            return 1, streams * subcarriers, self.length
        return streams, subcarriers, self.length

    @property
    def antennas(self) -> int:
        """Number of streams stacked along the subcarrier axis of a window."""
        return self.layout[0] if self.stack_streams else 1

    def cut_windows(self, capture: Capture) -> tuple[np.ndarray, np.ndarray]:
        """Return the start indices and float32 windows (window, stream, subcarrier, packet) of `capture`.

        In sliding mode, a capture shorter than `length` yields no windows. Sliding windows are copies, so cut
        a long capture in chunks to limit memory:
        `extract_windows(capture, compute_starts(capture)[:100])`.
        """
        starts = self.compute_starts(capture)
        return starts, self.extract_windows(capture, starts)

    def compute_starts(self, capture: Capture) -> np.ndarray:
        """Return the index of each window's first packet. Sliding windows restart after each gap."""
        packet_count = len(capture.amplitude)
        if self.mode == "resample":
            if packet_count < 2:
                raise NoifiError(
                    f"resampling requires at least 2 packets, but the capture has {packet_count}"
                )
            return np.zeros(1, dtype=np.int64)
        gap_indices: list[int] = []
        if self.gap_limit is not None and capture.times is not None:
            gap_indices = (np.flatnonzero(np.diff(capture.times) > self.gap_limit) + 1).tolist()
        segments = zip([0, *gap_indices], [*gap_indices, packet_count], strict=True)
        return np.concatenate([np.arange(start, end - self.length + 1, self.step) for start, end in segments])

    def measure_timing(self, capture: Capture, starts: np.ndarray) -> WindowTiming:
        """Return the packet count and duration of the windows that begin at `starts`."""
        packet_count = self.length if self.mode == "sliding" else len(capture.amplitude)
        durations = np.full(len(starts), np.nan)
        if capture.times is not None:
            durations[:] = capture.times[starts + packet_count - 1] - capture.times[starts]
        return WindowTiming(np.full(len(starts), float(packet_count)), durations)

    def extract_windows(self, capture: Capture, starts: np.ndarray) -> np.ndarray:
        """Return the float32 windows (window, stream, subcarrier, packet) that begin at `starts`."""
        amplitude = capture.amplitude
        if amplitude.shape[1:] != self.layout:
            raise NoifiError(
                f"{capture.format} capture has {amplitude.shape[1]} x {amplitude.shape[2]} streams x "
                f"subcarriers, but the recipe's layout is {self.layout[0]} x {self.layout[1]}"
            )
        if self.mode == "resample":
            windows = _resample_packets(amplitude, self.length)[None]
        else:
            windows = amplitude[starts[:, None] + np.arange(self.length)]
        return np.ascontiguousarray(np.moveaxis(windows, 1, -1), dtype=np.float32).reshape(-1, *self.shape)


def _resample_packets(amplitude: np.ndarray, length: int) -> np.ndarray:
    """Linearly interpolate `amplitude` (packet, stream, subcarrier) to `length` packets."""
    positions = np.linspace(0, len(amplitude) - 1, length)
    lower_indices = np.minimum(positions.astype(int), len(amplitude) - 2)
    weight = (positions - lower_indices).astype(np.float32)[:, None, None]
    return amplitude[lower_indices] * (1 - weight) + amplitude[lower_indices + 1] * weight
