"""Measure the latency of saved guards against Algorithm 1 in eager PyTorch, classification included.

Each implementation runs in a new process to isolate its peak memory. Weights are random because latency
does not depend on them. Run with `make bench` on an idle machine.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WINDOW_SHAPES = ((1, 90, 256), (1, 90, 500), (1, 360, 360))
DETECTOR_NAMES = ("noifi-paper", "noifi", "noifi-one-pass", "noifi-plus")
WINDOWS_PER_SPLIT = 20
OUTPUT_PATH = Path("docs/results/guard-speed.csv")
BATCH_SIZE = 16
MEASUREMENT_MS_BY_BATCH_SIZE = {1: 2000, BATCH_SIZE: 1000}
Shape = tuple[int, int, int]


def build_baseline_cnn(shape: Shape) -> Any:
    """Return the paper's CNN with the default memory format, ReLU before pooling and no layer folding."""
    from torch import nn

    from noifi.core.methods import find_method

    network = find_method("models", "cnn")(shape, 16)
    blocks = [
        nn.Sequential(convolution, norm, relu, pool) for convolution, norm, pool, relu in network.blocks
    ]
    return nn.Sequential(nn.Sequential(*blocks, network.hidden), network.head).eval()


def build_baseline_check(shape: Shape) -> Callable[[np.ndarray], object]:
    """Return Algorithm 1 as a function from (window, stream, subcarrier, packet) to labels and scores."""
    import torch

    from noifi.core.methods import find_method

    feature_extractor, head = build_baseline_cnn(shape)
    autoencoder = find_method("samplers", "bottleneck")(shape).eval()

    @torch.no_grad()
    def check_windows(windows: np.ndarray) -> object:
        batch = torch.from_numpy(windows)
        minimum = batch.amin((1, 2, 3), keepdim=True)
        maximum = batch.amax((1, 2, 3), keepdim=True)
        normalized_windows = (batch - minimum) / (maximum - minimum)
        scores = []
        for noise in autoencoder(normalized_windows):
            shuffled = [noise.flatten()[torch.randperm(noise.numel())].view_as(noise) for _ in range(5)]
            features = feature_extractor(torch.stack([noise, *shuffled]))
            scores.append((features[1:] - features[0]).norm(dim=1).mean())
        return head(feature_extractor(normalized_windows)).argmax(1), scores

    return check_windows


def save_guard(directory: Path, shape: Shape, detector_name: str, recipe: Any = None) -> None:
    """Save a 16-class guard with random weights for windows of `shape` to `directory`."""
    from noifi.detectors.fitting import build_untrained_detector, fit_detector
    from noifi.guard.assembly import build_guard_components
    from noifi.guard.guard import Guard
    from noifi.models.contract import build_network

    classifier = build_network("cnn", shape, 16).eval().requires_grad_(False)
    robust_classifier = build_network("second-opinion", shape, 16).eval().requires_grad_(False)
    training_windows, calibration_windows = np.split(make_random_windows(2 * WINDOWS_PER_SPLIT, shape), 2)
    detector = build_untrained_detector(detector_name, classifier, shape)
    if detector_name == "noifi-one-pass":
        # Its tensors exist only after fitting. The number of examples has no measurable effect on its time.
        detector = fit_detector(
            detector_name, classifier, training_windows, 0, options={"examples": 50}, sampler=detector.sampler
        )
    components = build_guard_components(
        detector,
        robust_classifier,
        training_windows,
        calibration_windows,
        classes=list("abcdefghijklmnop"),
        false_alarm_rate=0.1,
        noise_types=["clean"],
        seed=0,
        recipe=recipe,
    )
    Guard(*components).save(directory)


def measure_latency(shape: Shape, guard_directory: Path | None) -> list[float]:
    """Time the guard in `guard_directory`, or the baseline if it is None.

    Returns the median and 99th percentile for one window (ms), the median per window in a batch (ms), and
    the peak resident memory (MB).
    """
    from noifi import Guard

    check_windows = Guard.load(guard_directory).check if guard_directory else build_baseline_check(shape)
    latencies_by_batch_size = {}
    for batch_size, measurement_ms in MEASUREMENT_MS_BY_BATCH_SIZE.items():
        windows = make_random_windows(batch_size, shape)
        check_windows(windows[:1])
        latencies: list[float] = []
        while sum(latencies) * batch_size < measurement_ms:
            start_time = time.perf_counter()
            check_windows(windows)
            latencies.append(1000 * (time.perf_counter() - start_time) / batch_size)
        latencies_by_batch_size[batch_size] = latencies
    # Unlike getrusage, VmHWM does not inherit the parent process's peak.
    peak_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    median_ms, p99_ms = np.percentile(latencies_by_batch_size[1], [50, 99])
    return [median_ms, p99_ms, float(np.median(latencies_by_batch_size[BATCH_SIZE])), peak_kb / 1024]


def make_random_windows(count: int, shape: Shape) -> np.ndarray:
    return np.random.default_rng(0).random((count, *shape), dtype=np.float32)


def main() -> None:
    import pandas as pd

    records: list[dict[str, Any]] = []
    for shape in WINDOW_SHAPES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            medians = []
            # None selects the baseline. It runs first because the speed-up is relative to it.
            for detector_name in None, *DETECTOR_NAMES:
                guard_directory = None
                if detector_name:
                    guard_directory = Path(temporary_directory, detector_name)
                    save_guard(guard_directory, shape, detector_name)
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    measurements = pool.apply(measure_latency, (shape, guard_directory))
                median_ms, p99_ms, batched_ms, peak_mb = measurements
                medians.append(median_ms)
                record = {
                    "Window": f"{shape[1]} x {shape[2]}",
                    "Path": f"guard with `{detector_name}`" if detector_name else "plain PyTorch",
                    "Median ms": median_ms,
                    "99th percentile": p99_ms,
                    "ms a window, batch of 16": batched_ms,
                    "Peak MB": round(peak_mb),
                    "Speed-up": medians[0] / median_ms,
                }
                records.append(record)
                print(record, flush=True)
    pd.DataFrame(records).to_csv(OUTPUT_PATH, index=False, float_format="%.1f")


if __name__ == "__main__":
    main()
