"""Recordings whose packets arrive in bursts, from preprocessing to the guard's verdict."""

from dataclasses import replace

import numpy as np
import pytest

from noifi import Guard
from noifi.data.dataset import Split
from noifi.data.recipe import WindowTiming
from noifi.data.windowing.gaps import infer_gap_limit
from noifi.experiment.scoring import scan_split
from noifi.experiment.window_sets import get_timing
from noifi.guard.timing import TimingLimits
from tests.commands.stub_guard import parse_json_lines, run_cli, save_guard


def make_burst_times(packet_count, burst_length, pause):
    return np.cumsum(np.where(np.arange(packet_count) % burst_length, 0.001, pause))


@pytest.mark.parametrize(
    ("burst_length", "pause", "expected"), [(30, 3, 4), (10, 1.5, 2), (32, 3, 1), (500, 60, 1), (30, 0.5, 1)]
)
def test_gap_limit_exceeds_pauses_only_if_they_lose_packets(burst_length, pause, expected):
    assert infer_gap_limit([make_burst_times(1000, burst_length, pause), None], 16, 16) == expected


def test_learned_limits_accept_every_benign_length_and_rate():
    timing = WindowTiming(np.array([30.0, 300, 300, 300, 2000]), np.array([np.nan, 10, 10, 10, 0]))

    limits = TimingLimits.from_benign(timing)

    assert not any(map(limits.find_violation, timing.packet_rates, timing.packet_counts))
    assert limits.find_violation(30, 3001) == ("recording_length", 3001, 3000)
    assert limits.find_violation(5, 300) == pytest.approx(("packet_rate", 5, 29.9 / 3))


@pytest.mark.filterwarnings("ignore:this guard has no drift limit")
def test_scan_of_bursty_recordings_matches_pipeline(project, tmp_path):
    rng = np.random.default_rng(0)
    header = ",".join(["time", *(f"csi_{index}" for index in range(8))])
    for name in (f"{label}/{index}.csv" for label in ("sit", "walk") for index in range(4)):
        table = np.c_[make_burst_times(120, 30, 3), rng.uniform(40, 50, (120, 8))]
        (project.recordings / name).parent.mkdir(exist_ok=True)
        np.savetxt(project.recordings / name, table, "%.4f", ",", header=header, comments="")
    project.download("custom")
    dataset = project.preprocess("custom", length=16, read={"columns": ["csi_*"], "time_column": "time"})
    test = dataset.split("test")
    guard = Guard.load(save_guard(tmp_path / "guard", **dataset.recipe))
    # The nominal rate is averaged over the pauses, so windows inside a burst violate its limits.
    assert "packet_rate" in scan_split(guard, test, 0).reason

    limits = TimingLimits.from_benign(get_timing(dataset.split("train")))
    guard.thresholds = replace(guard.thresholds, timing_limits=limits)
    guard.save(tmp_path / "guard")
    files = [project.recordings / name for name in dict.fromkeys(test.recordings)]
    result = run_cli("scan", tmp_path / "guard", *files, "--json")

    assert result.exit_code == 0
    statuses = [record["status"] for record in parse_json_lines(result)]
    assert statuses == scan_split(guard, test, 0).status.tolist() == ["clean"] * 14


@pytest.mark.filterwarnings("ignore:this guard has no drift limit")
def test_scan_split_accepts_windows_with_equal_starts(tmp_path):
    guard = Guard.load(save_guard(tmp_path / "guard"))
    windows = np.random.default_rng(0).uniform(40, 50, (2, 1, 90, 16)).astype(np.float32)
    zeros = np.zeros(2, int)
    split = Split(windows, zeros, zeros, np.ones(2, bool), starts=zeros)
    assert scan_split(guard, split, 0).trusted.all()


def test_guard_without_packet_rate_ignores_decreasing_timestamps(tmp_path):
    guard = Guard.load(save_guard(tmp_path / "guard"))
    packets = np.random.default_rng(0).uniform(40, 50, (16, 3, 30))
    assert guard.check_packets(packets, -np.arange(16))[1].trusted.all()
