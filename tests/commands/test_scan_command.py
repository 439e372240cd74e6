import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from noifi import Guard
from noifi.data.captures.read import read_capture
from noifi.guard.timing import Range, TimingLimits
from tests.captures.builders import (
    OTHER_SENDER_ADDRESS,
    PACKET_INTERVAL_US,
    SENDER,
    make_atheros_log,
    make_intel_log,
    make_intel_record,
    make_random_csi,
    save_to_bytes,
)
from tests.commands.stub_guard import make_packets, parse_json_lines, run_cli, save_guard


@pytest.fixture
def guard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clean.dat").write_bytes(make_intel_log(make_packets(40)))
    (tmp_path / "attacked.dat").write_bytes(make_intel_log(make_packets(48, spike_indices=[20])))
    return save_guard(tmp_path / "guard")


def test_clean_capture_prints_table(guard):
    result = run_cli("scan", guard, "clean.dat")
    header, *rows = (line.split() for line in result.stdout.splitlines())
    assert result.exit_code == 0 and header[:2] == ["start", "label"]
    assert [(row[0], row[1], row[4]) for row in rows] == [("0", "walk", "clean"), ("16", "walk", "clean")]


def test_json_output_matches_library_verdicts(guard):
    result = run_cli("scan", guard, "attacked.dat", "--json", "--seed", 3)
    starts, _, verdict = Guard.load(guard).check_capture(read_capture("attacked.dat"), seed=3)
    assert result.exit_code == 1 and verdict.adversarial.tolist() == [False, True, False]
    assert parse_json_lines(result) == [
        {
            "file": "attacked.dat",
            "start": start,
            "label": "walk",
            "score": score,
            "p_value": p_value,
            "adversarial": flag,
            "status": "flagged" if flag else "clean",
            "trusted": not flag,
            "reason": "detector" if flag else "",
            "reason_value": score if flag else None,
            "reason_limit": 100 if flag else None,
            "confidence": pytest.approx(1 / (1 + np.exp(-1))),
            "opinion_label": "walk",
            "drift_detected": False,
            "drift_alert": False,
            "dispute_alert": False,
            "capture_seconds": pytest.approx(start * PACKET_INTERVAL_US / 1e6),
            "guard_checksum": json.loads((guard / "guard.json").read_text())["checksum"],
        }
        for start, score, p_value, flag in zip(
            starts, verdict.score, verdict.p_value, verdict.adversarial, strict=True
        )
    ]
    assert datetime.fromisoformat(json.loads(result.stdout.splitlines()[0])["time"]).tzinfo == UTC


def test_directory_is_scanned_recursively_in_path_order(guard, tmp_path):
    for name in "day/b.dat", "day/a/1.dat":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(make_intel_log(make_packets(16)))
    (tmp_path / "day/notes.md").write_text("Recorded on Monday.")
    result = run_cli("scan", guard, "day", "--json")
    assert [Path(line["file"]) for line in parse_json_lines(result)] == [
        Path("day/a/1.dat"),
        Path("day/b.dat"),
    ]
    assert result.exit_code == 0
    (tmp_path / "empty").mkdir()
    assert "empty holds no recording" in run_cli("scan", guard, "empty").stderr


def test_unseeded_scans_differ(guard):
    assert (
        run_cli("scan", guard, "clean.dat", "--json").stdout
        != run_cli("scan", guard, "clean.dat", "--json").stdout
    )


@pytest.mark.parametrize(
    "content, expected_message",
    [
        (make_intel_log(make_packets(15)), "shorter than one window of 16 packets: got 15 packets"),
        (make_atheros_log(make_random_csi(16, 1, 1, 56)), "atheros capture has 1 x 56"),
        (b"", "is empty"),
    ],
    ids=["short", "other radio", "empty"],
)
def test_invalid_file_reports_error_and_scan_continues(guard, tmp_path, content, expected_message):
    (tmp_path / "bad.dat").write_bytes(content)
    result = run_cli("scan", guard, "bad.dat", "attacked.dat", "--json")
    assert result.exit_code == 2 and f"error: bad.dat: {expected_message}" in result.stderr
    assert len(parse_json_lines(result)) == 3


def test_constant_window_is_unusable_and_has_no_label(guard, tmp_path):
    amplitude = np.abs(make_packets(32)[:, :, 0])
    amplitude[16:] = 5
    (tmp_path / "constant.npy").write_bytes(save_to_bytes(np.save, amplitude))
    constant_result = parse_json_lines(run_cli("scan", guard, "constant.npy", "--json"))[1]
    assert (constant_result["label"], constant_result["score"], constant_result["status"]) == (
        None,
        None,
        "unusable",
    )


def test_invalid_guard_is_rejected(guard, tmp_path):
    for directory, expected_message in [
        (save_guard(tmp_path / "no-recipe", has_recipe=False), "no window recipe"),
        (".", "not a saved guard"),
    ]:
        result = run_cli("scan", directory, "clean.dat")
        assert result.exit_code == 2 and expected_message in result.stderr


def test_explain_plots_only_flagged_windows(guard, tmp_path):
    result = run_cli("scan", guard, "clean.dat", "attacked.dat", "--explain", "plots")
    assert re.search(
        r"attacked.dat, from packet 16: flagged: detector is 12\d\S*, limit 100\n", result.stderr
    )
    assert [plot_path.name for plot_path in (tmp_path / "plots").iterdir()] == ["2-attacked-16.png"]


@pytest.mark.parametrize("cause", ["missing matplotlib", "not a directory"])
def test_plot_failure_does_not_stop_scan(guard, monkeypatch, cause):
    if cause == "missing matplotlib":
        monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    else:
        Path("plots").touch()
    result = run_cli("scan", guard, "attacked.dat", "clean.dat", "--explain", "plots")
    assert result.exit_code == 2 and "error: --explain: attacked.dat: " in result.stderr
    assert "1 of 5 windows flagged" in result.stderr


def test_control_characters_in_file_names_are_escaped(guard, tmp_path):
    name = "\x1b]0;title\x07\nßą\udcff.dat"
    (tmp_path / "clean.dat").rename(name)
    assert r"\x1b]0;title\x07\nßą\udcff.dat" in run_cli("scan", guard, name).stdout
    assert parse_json_lines(run_cli("scan", guard, name, "--json"))[0]["file"] == name


@pytest.mark.parametrize(
    "arguments", [["scan", "guard", "attacked.dat"], ["watch", "guard"]], ids=["scan", "watch"]
)
def test_commands_run_without_optional_dependencies(guard, tmp_path, arguments):
    blocked_modules = (
        "torch",
        "dvc",
        "pandas",
        "scipy",
        "matplotlib",
        "tqdm",
        "onnx",
        "csiread",
        "yaml",
        "sklearn",
    )
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); from noifi.cli import app; app()"
    )
    stream = (tmp_path / "attacked.dat").read_bytes()
    process = subprocess.run([sys.executable, "-c", program, *arguments], input=stream, capture_output=True)
    assert process.returncode == 1 and b"1 of 3 windows flagged" in process.stderr


def run_scan_and_watch(guard, content, *options):
    """Return the CLI results of `scan` and `watch` on the capture bytes `content`."""
    (guard.parent / "input.dat").write_bytes(content)
    return run_cli("scan", guard, "input.dat", *options), run_cli("watch", guard, *options, stdin=content)


def test_dominant_other_sender_does_not_mask_attack(guard, tmp_path):
    content = make_intel_log(make_packets(101), sender=OTHER_SENDER_ADDRESS) + make_intel_log(
        make_packets(100, range(100)), sender=SENDER
    )
    for result in run_scan_and_watch(guard, content):
        assert result.exit_code == 2 and "96 of 201 packets evaluated" in result.stderr
        assert "100 other sender" in result.stderr and "--read sender=MAC" in result.stderr
    for result in run_scan_and_watch(save_guard(tmp_path / "with-sender", read={"sender": SENDER}), content):
        assert result.exit_code == 1 and "6 of 6 windows flagged" in result.stderr


def test_bursts_shorter_than_window_report_insufficient_coverage(guard, tmp_path):
    bursts = b"".join(
        make_intel_record(packet, index * PACKET_INTERVAL_US + index // 10 * 2_000_000 + 9_000_000)
        for index, packet in enumerate(make_packets(50, range(50)))
    )
    for result in run_scan_and_watch(
        save_guard(tmp_path / "gaps", gap_limit=1), make_intel_log(make_packets(64)) + bursts
    ):
        assert result.exit_code == 2 and "64 of 114 packets evaluated" in result.stderr


def test_file_tail_and_stride_gaps_are_evaluated(guard, tmp_path):
    result = run_scan_and_watch(guard, make_intel_log(make_packets(30, spike_indices=[29])))[0]
    assert result.exit_code == 1 and "30 of 30 packets evaluated" in result.stderr
    for result in run_scan_and_watch(
        save_guard(tmp_path / "wide", stride=32), make_intel_log(make_packets(64, spike_indices=[20]))
    ):
        assert result.exit_code == 1


def test_resampling_guard_rejects_overlong_recording(guard, tmp_path):
    content = make_intel_log(make_packets(200))
    guard_without_length = save_guard(tmp_path / "unknown", mode="resample")
    result = run_scan_and_watch(guard_without_length, content)[0]
    assert result.exit_code == 2 and "200 packets would be downsampled" in result.stderr and not result.stdout
    with pytest.warns(UserWarning, match="200 packets are downsampled"):
        Guard.load(guard_without_length).check_packets(np.abs(make_packets(200)[:, :, 0]))

    guard_with_length = save_guard(tmp_path / "known", mode="resample", recording_packets=200)
    for result in (
        *run_scan_and_watch(guard_without_length, content, "--packets", 200),
        *run_scan_and_watch(guard_with_length, content),
    ):
        assert result.exit_code == 0 and "200 of 200 packets evaluated" in result.stderr
    assert "1 foreign" in run_cli("scan", guard_with_length, "clean.dat").stderr


def test_recording_within_learned_length_limit_is_scanned(guard, tmp_path):
    loaded = Guard.load(save_guard(tmp_path / "long", mode="resample", recording_packets=10))
    limits = TimingLimits(recording_length=Range(upper=45))
    loaded.thresholds = replace(loaded.thresholds, timing_limits=limits)
    loaded.save("long")
    assert run_cli("scan", "long", "clean.dat").exit_code == 0
    assert "48 packets would be downsampled" in run_cli("scan", "long", "attacked.dat").stderr


@pytest.mark.parametrize(
    "nominal_rate, status", [(20, "foreign"), (50, "clean"), (200, "clean"), (500, "foreign")]
)
def test_packet_rate_far_from_nominal_is_foreign(guard, tmp_path, nominal_rate, status):
    for result in run_scan_and_watch(
        save_guard(tmp_path / "with-rate", packet_rate=nominal_rate),
        make_intel_log(make_packets(32)),
        "--json",
    ):
        assert [line["status"] for line in parse_json_lines(result)] == [status] * 2
        assert result.exit_code == (status == "foreign")


@pytest.mark.parametrize("disputed, expected_exit_code", [([0, 4, 5, 9], 0), (range(3, 9), 1)])
def test_only_run_of_disputed_windows_triggers_alert(guard, disputed, expected_exit_code):
    for result in run_scan_and_watch(
        guard,
        make_intel_log(make_packets(160, disputed_indices=[16 * index for index in disputed])),
        "--json",
    ):
        lines = parse_json_lines(result)
        assert [index for index, line in enumerate(lines) if not line["trusted"]] == list(disputed)
        assert result.exit_code == expected_exit_code and not any(line["adversarial"] for line in lines)
    assert sum(line["alert"] for line in lines) == expected_exit_code


def test_unexpected_exception_prints_one_line_and_exits_with_error(guard, monkeypatch):
    monkeypatch.setattr(Guard, "check_canonical_windows", lambda *_: 1 / 0)
    result = run_cli("scan", guard, "clean.dat")
    assert (result.exit_code, result.stderr) == (2, "error: unexpected ZeroDivisionError: division by zero\n")


def test_ascii_stdout_escapes_non_ascii_file_name(guard, tmp_path):
    (tmp_path / "clean.dat").rename("ßą.dat")
    command = [sys.executable, "-c", "from noifi.cli import app; app()", "scan", "guard", "ßą.dat"]
    process = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert process.returncode == 0 and rb"\xdf\u0105.dat" in process.stdout
