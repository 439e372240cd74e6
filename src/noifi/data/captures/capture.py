"""The result type of all capture readers."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Capture:
    """The CSI amplitudes of one packet group, with a log of how they were selected."""

    format: str
    amplitude: np.ndarray
    """float32 (packet, stream, subcarrier), without empty antenna slots and null or invalid subcarriers."""
    times: np.ndarray | None
    """Non-decreasing seconds since the first packet, or None if the file has no timestamps."""
    subcarriers: np.ndarray
    """The subcarrier number of each index on the last axis of `amplitude`."""
    dropped: dict[str, int] = field(default_factory=dict)
    """Dropped packet counts by reason."""
    decisions: list[str] = field(default_factory=list)
    """Messages that describe the reader's parsing and selection decisions."""
    warnings: list[str] = field(default_factory=list)
    antennas: tuple[int, ...] = ()
    """The selected receive antenna slots. Streams are ordered by receive antenna, then by transmit stream."""
    sender: str | None = None
    """The transmitter's MAC address, if the file records it."""
    group: str | None = None
    """The name of the selected packet group, in the format of `ReadOptions.group`."""
    labels: np.ndarray | None = None
    """Each packet's text in `ReadOptions.label_column`."""
