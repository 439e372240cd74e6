"""`noifi inspect`: summarize a capture's contents and the reader's parsing decisions."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from noifi.commands.figures import plot_capture
from noifi.commands.read_settings import apply_read_overrides
from noifi.core.errors import escape_unprintable
from noifi.data.captures.capture import Capture
from noifi.data.captures.health import describe_drops, format_number_ranges
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.read import read_capture

# A gap is an inter-packet interval longer than this multiple of the mean interval.
GAP_THRESHOLD_FACTOR = 10


def inspect_capture(file: Path, read_overrides: list[str], as_json: bool, plot_path: Path | None) -> None:
    """Print a summary of `file` as text or JSON, and plot its amplitudes to `plot_path` if that is set.

    `read_overrides` holds the `NAME=VALUE` arguments of `--read`.
    """
    capture = read_capture(file, apply_read_overrides(ReadOptions(), read_overrides))
    summary = _summarize_capture(file, capture)
    print(
        json.dumps(summary)
        if as_json
        else "\n".join(map(escape_unprintable, _format_summary(summary, capture)))
    )
    if plot_path is not None:
        plot_capture(capture, file.name, plot_path)


def _summarize_capture(file: Path, capture: Capture) -> dict[str, Any]:
    timing: dict[str, float | None] = dict.fromkeys(("seconds", "rate", "gaps", "longest_gap"))
    if capture.times is not None and capture.times[-1] > capture.times[0]:
        intervals = np.diff(capture.times)
        timing = {
            "seconds": float(intervals.sum()),
            "rate": float(1 / intervals.mean()),
            # Use the mean interval, because the median is near zero for bursty traffic.
            "gaps": int((intervals > GAP_THRESHOLD_FACTOR * intervals.mean()).sum()),
            "longest_gap": float(intervals.max()),
        }
    return {
        "file": str(file),
        "format": capture.format,
        "packets": len(capture.amplitude),
        "dropped": capture.dropped,
        "shape": list(capture.amplitude.shape),
        "sender": capture.sender,
        "group": capture.group,
        "antennas": list(capture.antennas),
        "subcarriers": capture.subcarriers.tolist(),
        **timing,
        "decisions": capture.decisions,
        "warnings": capture.warnings,
    }


def _format_summary(summary: dict[str, Any], capture: Capture) -> list[str]:
    fields = [
        ("file", summary["file"]),
        ("format", capture.format),
        ("shape", "{} packets x {} streams x {} subcarriers".format(*summary["shape"])),
        ("sender", capture.sender or "not recorded"),
        ("group", capture.group),
        ("antennas", ", ".join(map(str, capture.antennas))),
        ("subcarriers", format_number_ranges(capture.subcarriers)),
        ("dropped", describe_drops(capture.dropped)),
    ]
    if summary["rate"] is None:
        fields.append(("rate", "unknown"))
    else:
        gaps = f"{summary['gaps']} over {GAP_THRESHOLD_FACTOR / summary['rate']:.3g} s"
        fields.append(("rate", f"{summary['rate']:.1f} packets/s over {summary['seconds']:.2f} s"))
        fields.append(("gaps", f"{gaps}; the longest interval is {summary['longest_gap']:.3g} s"))
    fields += [("decision", decision) for decision in capture.decisions]
    fields += [("warning", warning) for warning in capture.warnings]
    return [f"{name:<12} {value}" for name, value in fields]
