"""CPU time and peak memory of preprocessing, on generated Intel logs of WiAR's size and ten times that.

Run `python benchmarks/preprocess.py` on Linux. It needs about 5 GB in the temporary directory.
"""

import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

RECORDING_COUNT = 1920
PACKET_COUNT = 290
PAYLOAD_BYTES = 192
HEADER = struct.pack(">HB", 21 + PAYLOAD_BYTES, 0xBB) + struct.pack(
    "<8x8BH2x", 3, 1, 40, 40, 40, 0, 30, 36, PAYLOAD_BYTES
)
PREPROCESS_SCRIPT = """
from pathlib import Path
from noifi.data.source import bind_source_step
from noifi.data.windowing.store import store_windows
store_windows("wiar", bind_source_step("wiar", "preprocess", {})(Path("raw"), Path()), Path("windows"), 0)
"""


def generate_intel_log(packet_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the bytes of `packet_count` random 3 x 30 packets at 1 kHz, one packet per row."""
    log = rng.integers(256, size=(packet_count, len(HEADER) + PAYLOAD_BYTES), dtype=np.uint8)
    log[:, : len(HEADER)] = np.frombuffer(HEADER, np.uint8)
    log[:, 3:7] = (1000 * np.arange(packet_count)).astype("<u4")[:, None].view(np.uint8)
    return log


def write_logs(directory: Path, recording_count: int) -> None:
    directory.mkdir()
    rng = np.random.default_rng(0)
    for index in range(recording_count):
        generate_intel_log(PACKET_COUNT, rng).tofile(directory / f"csi_a{index % 16 + 1}_{index}.dat")


def measure_preprocessing(recording_count: int) -> str:
    with tempfile.TemporaryDirectory() as directory:
        write_logs(Path(directory, "raw"), recording_count)
        with subprocess.Popen(
            [sys.executable, "-c", PREPROCESS_SCRIPT], cwd=directory, stdout=subprocess.DEVNULL
        ) as child:
            _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"preprocessing failed with wait status {status}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return f"{recording_count} recordings: {cpu_seconds:.1f} s CPU, {usage.ru_maxrss >> 10} MiB peak"


if __name__ == "__main__":
    for scale in (1, 10):
        print(measure_preprocessing(scale * RECORDING_COUNT))
