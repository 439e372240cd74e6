"""Drift alerts of `scan` and `watch`, and the commands `evaluate`, `recalibrate` and `inspect GUARD`."""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from noifi import Guard
from noifi.guard.evaluation import Evaluation
from tests.captures.builders import make_intel_log
from tests.commands.monitored_guard import build_monitored_guard, make_stream, to_packets
from tests.commands.stub_guard import make_packets, parse_json_lines, run_cli, save_guard


@pytest.fixture(scope="module")
def monitored_guard(tmp_path_factory):
    directory = tmp_path_factory.mktemp("monitored") / "guard"
    build_monitored_guard().save(directory)
    return directory


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def format_csv(packets):
    return "".join(",".join(map(str, packet)) + "\n" for packet in packets).encode()


def write_stream(name, window_count, seed, drift=0.0):
    write_file(name, format_csv(to_packets(make_stream(window_count, seed, drift))))


def write_labelled_packets(name, packets, labels):
    header = [*(f"c{index}" for index in range(packets.shape[1])), "activity"]
    rows = [[*packet, label] for packet, label in zip(packets, labels, strict=True)]
    write_file(name, format_csv([header, *rows]))


def test_scan_detects_drift_across_files(monitored_guard):
    for index in range(10):
        write_stream(f"today/{index}.csv", 1, index, drift=1)
    result = run_cli("scan", monitored_guard, "today", "--json")
    lines = parse_json_lines(result)
    assert (lines[0]["status"], lines[-1]["status"], lines[-1]["adversarial"]) == ("clean", "drifted", False)
    assert result.exit_code == 1 and result.stderr.count("the static channel has drifted") == 1


def test_watch_reports_drift_and_its_end_as_events(monitored_guard):
    packets = to_packets(np.concatenate([make_stream(10, 2, drift=1), make_stream(70, 3)]))
    result = run_cli("watch", monitored_guard, "--json", stdin=make_intel_log(packets[:, None, None] + 0j))
    events, windows = parse_json_lines(result, events=True), parse_json_lines(result)
    assert [event["event"] for event in events] == ["drift", "drift_cleared"]
    assert not any(event["trusted"] or event["alert"] for event in events)
    assert [window["status"] for window in windows if window["alert"]] == ["drifted"]
    assert result.exit_code == 1 and windows[-1]["trusted"]


def test_evaluate_reports_results_with_and_without_drift(monitored_guard):
    write_stream("labelled/sit/1.csv", 10, 2, drift=1)
    write_stream("labelled/walk/1.csv", 30, 3, drift=1)
    record = json.loads(run_cli("evaluate", monitored_guard, "labelled", "--json").stdout)
    scanned = parse_json_lines(run_cli("scan", monitored_guard, "labelled", "--json"))
    assert record["accuracy"] == 0.75 and record["drift_detected"]
    assert record["trusted_count"] == sum(line["trusted"] for line in scanned) < 10
    assert (record["ignoring_drift"]["coverage"], record["ignoring_drift"]["trusted_error"]) == (1, 0.25)
    assert {name: row["accuracy"] for name, row in record["classes"].items()} == {"sit": 0, "walk": 1}


# The stub guard predicts "walk" for every window.
@pytest.mark.parametrize(
    "names, manifest, options",
    [
        (["sit/walk_1.dat", "monday/walk/1.dat"], None, []),
        (["T=10--Sit.dat", "walk2.dat"], None, []),
        (["a.dat", "b.dat"], "file,label\na.dat,sit\nb.dat,walk\n", []),
        (["walk/sit.dat", "sit/walk.dat"], None, ["--labels", r"/(?P<label>\w+)\.dat"]),
    ],
    ids=["directories", "file names", "manifest", "pattern"],
)
def test_evaluate_finds_labels(tmp_path, names, manifest, options):
    write_file(f"data/{names[0]}", make_intel_log(make_packets(16)))
    write_file(f"data/{names[1]}", make_intel_log(make_packets(48, spike_indices=[20])))
    if manifest:
        write_file("data/labels.csv", manifest.encode())
    result = run_cli("evaluate", save_guard(tmp_path / "guard"), "data", *options)
    assert result.exit_code == 0
    expected = "accuracy 75.0% (3 of 4), coverage 75.0% (3 of 4), error among trusted labels 33.3% (1 of 3)"
    assert expected in result.stdout.splitlines()[1]


def test_evaluate_skips_windows_with_mixed_column_labels(monitored_guard):
    write_labelled_packets("data/day.csv", to_packets(make_stream(4, 2)), ["sit"] * 40 + ["walk"] * 88)
    result = run_cli("evaluate", monitored_guard, "data", "--read", "label_column=activity")
    assert "accuracy 66.7% (2 of 3)" in result.stdout


def test_evaluate_with_resampling_guard_treats_each_label_run_as_a_recording(tmp_path):
    labels = ["sit"] * 20 + ["walk"] * 30 + [""] * 5 + ["sit"] + ["walk"] * 25
    amplitudes = np.random.default_rng(0).uniform(40, 50, (len(labels), 30))
    write_labelled_packets("data/day.csv", amplitudes, labels)
    guard = save_guard(tmp_path / "guard", layout=(1, 30), mode="resample", recording_packets=25)

    result = run_cli("evaluate", guard, "data", "--read", "label_column=activity")

    assert "3 recordings, 3 windows" in result.stdout and "accuracy 66.7% (2 of 3)" in result.stdout


def test_resampling_guard_reads_file_with_empty_label_column_as_one_recording():
    build_monitored_guard(mode="resample").save("guard")
    for index, window in enumerate(make_stream(60, 4)):
        write_labelled_packets(f"data/walk-{index}.csv", to_packets(window[None]), [""] * 32)
    options = ["--read", "label_column=activity"]

    recalibration = run_cli("recalibrate", "guard", "data", "--out", "new", *options)
    evaluation = run_cli("evaluate", "guard", "data", "--labels", r"(?P<label>\w+)-", *options)

    assert "Recalibrated on 60 recordings" in recalibration.stdout, recalibration.stderr
    assert "accuracy 100.0% (60 of 60)" in evaluation.stdout, evaluation.stderr


def test_evaluate_counts_unknown_class_as_wrong(tmp_path):
    for label in "walk", "jump":
        write_file(f"data/{label}/1.dat", make_intel_log(make_packets(16)))
    result = run_cli("evaluate", save_guard(tmp_path / "guard"), "data")
    assert "error among trusted labels 50.0%" in result.stdout and "no class 'jump'" in result.stderr


@pytest.mark.parametrize(
    "name, packet_count, expected_message",
    [
        ("data/1.dat", 16, "is labelled with a class of the guard (sit, walk)"),
        ("data/sit-walk.dat", 16, "names the classes sit and walk"),
        ("data/sit/1.dat", 15, "1.dat: shorter than one window"),
        ("other/1.dat", 16, "data is not a directory"),
    ],
)
def test_evaluate_rejects_invalid_recordings(tmp_path, name, packet_count, expected_message):
    write_file(name, make_intel_log(make_packets(packet_count)))
    result = run_cli("evaluate", save_guard(tmp_path / "guard"), "data")
    assert result.exit_code == 2 and expected_message in result.stderr and not result.stdout


def test_recalibrate_and_evaluate_run_in_small_install(monitored_guard):
    write_stream("benign/walk/1.csv", 60, 4, drift=1)
    write_stream("later/walk/1.csv", 20, 5, drift=1)
    blocked_modules = ("torch", "dvc", "pandas", "scipy", "matplotlib", "tqdm", "onnx", "yaml", "sklearn")
    commands = [
        ["recalibrate", str(monitored_guard), "benign", "--out", "new"],
        ["evaluate", "new", "later"],
        ["inspect", "new"],
    ]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); from noifi.cli import app\n"
        f"for command in {commands}: app(command, standalone_mode=False)"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0 and "coverage 100.0% (20 of 20)" in process.stdout, process.stderr
    assert run_cli("scan", monitored_guard, "later").exit_code == 1


def test_rejected_recalibration_names_option_and_saves_nothing(monitored_guard):
    write_stream("few.csv", 19, 4)
    result = run_cli("recalibrate", monitored_guard, "few.csv", "--out", "new")
    assert result.exit_code == 2 and "--false-alarm-rate 0.05" in result.stderr and not Path("new").exists()


@pytest.mark.parametrize("output_name", ["guard", "other"])
def test_recalibrate_does_not_replace_existing_guard(output_name):
    build_monitored_guard().save("guard")
    save_guard("other")
    expected_checksum = Guard.load(output_name).checksum
    write_stream("benign.csv", 60, 4)
    result = run_cli("recalibrate", "guard", "benign.csv", "--out", output_name)
    assert result.exit_code == 2 and f"--out: {output_name} exists" in result.stderr
    assert Guard.load(output_name).checksum == expected_checksum


def test_scan_continues_after_directory_without_recordings(monitored_guard):
    Path("empty").mkdir()
    write_stream("today.csv", 3, 4)
    result = run_cli("scan", monitored_guard, "empty", "today.csv", "--json")
    assert result.exit_code == 2 and "empty holds no recording" in result.stderr
    assert len(parse_json_lines(result)) == 3


def test_inspect_describes_guard(monitored_guard):
    assert "held out     not recorded" in run_cli("inspect", monitored_guard).stdout
    held_out = Evaluation(
        window_count=10, correct_count=9, trusted_count=8, trusted_error_count=0, alarm_count=0
    )
    Guard.load(monitored_guard).with_provenance(dataset="lab", noifi_version="9", held_out=held_out).save(
        "new"
    )
    text = run_cli("inspect", "new").stdout
    assert all(part in text for part in ("data         lab", "noifi 9", "accuracy 90.0%", "drift monitor"))
    record = json.loads(run_cli("inspect", "new", "--json").stdout)
    assert (record["held_out"]["coverage"], record["guard_checksum"]) == (0.8, Guard.load("new").checksum)


def test_version_option_prints_installed_version():
    result = run_cli("--version")
    assert (result.exit_code, result.stdout) == (0, f"noifi {metadata.version('noifi')}\n")
