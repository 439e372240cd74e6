"""Convert raw packets to the captures and windows that a guard checks. This module does not import torch."""

import warnings
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.recipe import Recipe
from noifi.guard.layout import as_array
from noifi.guard.timing import MAX_DEVIATION_FACTOR


def build_capture(amplitude: Any, times: Any) -> Capture:
    """Validate the arguments of `Guard.check_packets`, and return them as a capture."""
    packets = as_array(amplitude, "amplitude")
    if packets.ndim not in (3, 4):
        raise NoifiError(f"amplitude: expected (packet, stream, subcarrier), got shape {packets.shape}")
    timestamps = None if times is None else np.asarray(times, dtype=float)
    if timestamps is not None and timestamps.shape != (len(packets),):
        raise NoifiError(
            f"times: expected one timestamp for each of {len(packets)} packets, got shape {timestamps.shape}"
        )
    packet_count, *stream_shape, subcarrier_count = packets.shape
    packets = packets.reshape(packet_count, np.prod(stream_shape), subcarrier_count)
    antennas = tuple(range(stream_shape[0])) if len(stream_shape) == 2 else ()
    return Capture("array", packets, timestamps, np.arange(subcarrier_count), antennas=antennas)


def warn_about_downsampling(recipe: Recipe, packet_count: int) -> None:
    """Warn if `packet_count` far exceeds the window length, and `recipe` has no nominal recording length."""
    is_long = packet_count > MAX_DEVIATION_FACTOR * recipe.length
    if is_long and recipe.mode == "resample" and not recipe.recording_packets:
        warnings.warn(
            f"amplitude: {packet_count} packets are downsampled to one window of {recipe.length}, so most "
            "are never read. If this is the nominal recording length, set the recipe's recording_packets",
            stacklevel=3,
        )
