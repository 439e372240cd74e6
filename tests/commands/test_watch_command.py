import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from noifi import Guard
from noifi.commands import live
from noifi.commands.alerts import AlertRule
from noifi.commands.forecast import forecast_false_alerts
from noifi.commands.live import StreamEvaluator
from noifi.commands.results import ResultPrinter
from noifi.data.captures.capture import Capture
from noifi.data.captures.read import read_capture
from noifi.detectors.calibration import Calibration
from noifi.guard.thresholds import Thresholds
from tests.captures.builders import PACKET_INTERVAL_US, make_intel_log, make_radio_captures
from tests.commands.stub_guard import make_packets, parse_json_lines, run_cli, save_guard

SAMPLES = make_radio_captures(70)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")


def start_watch_process(*arguments):
    command = [sys.executable, "-c", "from noifi.cli import app; app()", "watch", *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.parametrize("format", SAMPLES)
def test_watch_matches_scan_on_corrupt_stream(tmp_path, monkeypatch, format):
    monkeypatch.setattr(live, "CHUNK_SIZE", 777)
    file = tmp_path / "capture"
    file.write_bytes(SAMPLES[format][:5000] + SAMPLES[format][5050:])
    guard = save_guard(tmp_path / "guard", layout=read_capture(file).amplitude.shape[1:], stride=5)
    scan_results = parse_json_lines(run_cli("scan", guard, file, "--json", "--seed", 1))
    result = run_cli("watch", guard, "--json", "--seed", 1, stdin=file.read_bytes())
    assert len(scan_results) == 11 and "broken" in result.stderr
    # A format without a checksum may accept the truncated packet, whose window is then flagged.
    assert result.exit_code == any(line["adversarial"] for line in scan_results)
    assert parse_json_lines(result) == [
        {**line, "file": "-", "alert": line["adversarial"]} for line in scan_results
    ]


@pytest.mark.parametrize("stride", [1, 5, 16, 40])
def test_stream_window_starts_match_recipe(tmp_path, stride):
    guard = Guard.load(save_guard(tmp_path / "guard", stride=stride, gap_limit=1))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        amplitude = rng.random((300, 3, 30), np.float32)
        times = rng.choice([0.01, 2], 300, p=[0.97, 0.03]).cumsum()
        evaluator = StreamEvaluator(guard, stride, None, None)
        starts = []
        for indices in np.split(np.arange(300), np.unique(rng.integers(1, 300, 3 + seed * 20))):
            starts += [
                result.start
                for result in evaluator.evaluate_packets(
                    Capture("", amplitude[indices], times[indices], np.arange(30))
                )
            ]
        assert starts == guard.recipe.compute_starts(Capture("", amplitude, times, np.arange(30))).tolist()


def test_resampling_guard_treats_each_segment_as_recording(tmp_path):
    guard = save_guard(tmp_path / "guard", mode="resample")
    stream = make_intel_log(make_packets(100, spike_indices=[30]))
    lines = parse_json_lines(run_cli("watch", guard, "--json", "--packets", 30, stdin=stream))
    assert [(line["start"], line["adversarial"]) for line in lines] == [(0, False), (30, True), (60, False)]
    assert "set --packets" in run_cli("watch", guard, stdin=stream).stderr


def test_k_of_n_alerts_and_false_alarm_estimate(tmp_path):
    guard = save_guard(tmp_path / "guard")
    stream = make_intel_log(make_packets(112, spike_indices=[0, 48, 80]))
    result = run_cli("watch", guard, "--json", "--alert", "2/3", stdin=stream)
    assert [line["start"] for line in parse_json_lines(result) if line["alert"]] == [
        80
    ] and result.exit_code == 1
    # 100 packets/s give 22,500 windows per hour. No alert in 99 calibration windows bounds a rate by 3.7%.
    assert "0 to 1681 false alerts of all kinds per hour (22500 windows), including 0 to 840" in result.stderr
    assert run_cli("watch", guard, "--alert", "3/3", stdin=stream).exit_code == 0


def test_forecast_lower_bound_follows_alert_rule():
    thresholds = Thresholds(Calibration({"clean": np.arange(999.0)}, 0.1))
    single, repeated = (forecast_false_alerts(thresholds, AlertRule(rule)) for rule in ("1/1", "2/2"))
    assert single == pytest.approx((0.0821, 0.1192, 0), abs=1e-4)
    assert repeated == pytest.approx((single.low**2, single.high, 0))


def test_packets_skipped_by_stride_are_not_coverage_error(tmp_path):
    result = run_cli(
        "watch", save_guard(tmp_path / "guard"), "--stride", 50, stdin=make_intel_log(make_packets(200))
    )
    assert result.exit_code == 0 and "64 of 200 packets evaluated" in result.stderr


def test_alert_probability_matches_enumeration():
    expected_probability = 0
    for flags in itertools.product([False, True], repeat=5):
        alert_rule = AlertRule("3/5")
        is_alert = [alert_rule.update(flag) for flag in flags][-1]
        expected_probability += is_alert * 0.2 ** sum(flags) * 0.8 ** (5 - sum(flags))
    assert AlertRule("3/5").compute_alert_probability(0.2) == pytest.approx(expected_probability)


@pytest.mark.parametrize(
    "arguments, stream, expected_message",
    [
        ([], b"", "standard input: is empty"),
        ([], b"hello\n" * 20_000, "no CSI in a known format"),
        ([], make_intel_log(make_packets(15)), "shorter than one window"),
        ([], SAMPLES["esp32"], "esp32 capture has 1 x 51"),
        (["--read", "group=1x1x30"], SAMPLES["intel"], "no packets have group 1x1x30"),
        (["--alert", "4/3"], b"", "--alert: expected K/N"),
        (["--stride", "9" * 30], SAMPLES["intel"], "--stride: at most"),
        (["--packets", "99"], b"", "always 16 packets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_reports_error(tmp_path, arguments, stream, expected_message):
    result = run_cli("watch", save_guard(tmp_path / "guard"), *arguments, stdin=stream)
    assert result.exit_code == 2 and expected_message in result.stderr


def test_backlog_warning_and_recovery_are_logged_once(tmp_path, capsys):
    backlog = live.BacklogMonitor(ResultPrinter(Guard.load(save_guard(tmp_path / "guard")), as_json=True))
    for processing_seconds, capture_seconds in [(0.1, 9), (2, 0.5), (2, 0.5), (2, 0.5), (0.1, 9), (0.1, 9)]:
        backlog.update(processing_seconds, capture_seconds)
    output = capsys.readouterr()
    assert [json.loads(line)["event"] for line in output.out.splitlines()] == ["backlog", "backlog_cleared"]
    warning_line, cleared_line = output.err.splitlines()
    assert "processing backlog of 3.0 s" in warning_line and "backlog cleared" in cleared_line


@posix_only
def test_open_pipe_yields_results_immediately_and_logs_inactivity(tmp_path):
    with start_watch_process(save_guard(tmp_path / "guard"), "--json", "--silence", 0.05) as process:
        assert b"the stream is inactive" in process.stderr.readline()
        process.stdin.write(make_intel_log(make_packets(32, spike_indices=[20])))
        process.stdin.flush()
        records = [json.loads(process.stdout.readline()) for _ in range(4)]
        assert [record.get("event") for record in records] == ["inactive", "resumed", None, None]
        assert [record["alert"] for record in records] == [False, False, False, True]
        assert b"Stream resumed" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert b"1 of 2 windows flagged" in process.stderr.read()
        assert process.wait() == 1


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak memory from /proc")
@pytest.mark.slow
def test_memory_is_bounded_over_million_packets(tmp_path):
    records = np.frombuffer(make_intel_log(make_packets(100)) * 10, np.uint8).reshape(1000, -1).copy()
    peak_memory_kb = []
    with start_watch_process(
        save_guard(tmp_path / "guard", length=250), "--json", "--silence", 600
    ) as process:
        for chunk_index in range(1000):
            timestamps = (np.arange(1000) + 1000 * chunk_index) * PACKET_INTERVAL_US
            records[:, 3:7] = timestamps.astype("<u4")[:, None].view(np.uint8)
            process.stdin.write(records.tobytes())
            process.stdin.flush()
            verdicts = [process.stdout.readline() for _ in range(4)]
            if chunk_index in (99, 999):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_memory_kb.append(int(status.split("VmHWM:")[1].split()[0]))
    assert json.loads(verdicts[-1])["start"] == 999_750
    print(f"peak memory in kB after 100,000 and 1,000,000 packets: {peak_memory_kb}")
    assert peak_memory_kb[1] - peak_memory_kb[0] < 4096
