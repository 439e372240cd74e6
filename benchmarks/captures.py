"""Compare the CPU time of `read_capture` and csiread's parser: python -m benchmarks.captures FILE..."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import csiread
import numpy as np
import pandas as pd
import typer

from noifi.data.captures.capture import Capture
from noifi.data.captures.read import read_capture
from noifi.evaluation.report import as_csv


def make_csiread_parser(path: Path, capture: Capture) -> Callable[[], object] | None:
    """Return a function that parses `path` with csiread, or None if `capture.format` is not benchmarked.

    csiread has no format detection, so the chip, the bandwidth and the byte order are taken from `capture`.
    """
    filename = str(path)
    decisions = " ".join(capture.decisions)
    if capture.format == "intel":
        # The default of two transmit streams is faster, but fails on a file that has three.
        tx_count = 3 if "x3x" in f"{capture.group} {decisions}" else 2
        return lambda: csiread.Intel(filename, 3, tx_count, if_report=False).read()
    tone_count = len(capture.subcarriers)
    if capture.format == "atheros":
        byte_order = "big" if "big-endian" in decisions else "little"
        return lambda: csiread.Atheros(filename, tones=tone_count, if_report=False).read(byte_order)
    if capture.format == "nexmon":
        # The first decision starts with "Chip <chip>, listening on <bandwidth> MHz".
        _, chip, _, _, bandwidth, *_ = decisions.replace(",", "").split()
        return lambda: csiread.Nexmon(filename, chip, int(bandwidth), if_report=False).read()
    if capture.format == "picoscenes":
        return lambda: csiread.Picoscenes(filename, {"CSI": (tone_count, 3, 2)}, False).read()
    return None


def measure_cpu_milliseconds(function: Callable[[], object]) -> float:
    """Return the process CPU time of one call to `function`."""
    start_time = time.process_time()
    function()
    return 1000 * (time.process_time() - start_time)


def main(files: list[Path], repeats: int = 200) -> None:
    """Print both parsers' median CPU time over `repeats` reads of each of `files`, as CSV."""
    records = []
    for path in files:
        capture = read_capture(path)
        reference_parser = make_csiread_parser(path, capture)
        if reference_parser is None:
            continue
        parsers = partial(read_capture, path), reference_parser
        # Interleave the parsers, so that both run with the same allocator and cache state.
        timings = [[measure_cpu_milliseconds(parser) for parser in parsers] for _ in range(repeats)]
        noifi_ms, csiread_ms = np.median(timings, axis=0)
        records.append(
            (path.name, capture.format, len(capture.amplitude), noifi_ms, csiread_ms, noifi_ms / csiread_ms)
        )
    columns = ["file", "format", "packets", "noifi_ms", "csiread_ms", "ratio"]
    print(as_csv(pd.DataFrame(records, columns=columns), 3), end="")


if __name__ == "__main__":
    typer.run(main)
