"""Split a capture that has a label column into runs of packets with equal labels."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from noifi.data.captures.capture import Capture


def find_label_runs(labels: np.ndarray) -> list[slice]:
    """Return the packet slice of each run of equal `labels`."""
    boundaries = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    return [slice(start, end) for start, end in pairwise(boundaries)]


def slice_capture(capture: Capture, packet_slice: slice) -> Capture:
    """Return `capture` restricted to the packets in `packet_slice`."""
    times = None if capture.times is None else capture.times[packet_slice]
    labels = None if capture.labels is None else capture.labels[packet_slice]
    return replace(capture, amplitude=capture.amplitude[packet_slice], times=times, labels=labels)
