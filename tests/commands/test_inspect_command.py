import subprocess
import sys

import numpy as np
import pytest

from tests.captures.builders import make_intel_log, make_intel_record, make_random_csi
from tests.commands.stub_guard import make_packets, parse_json_lines, run_cli


@pytest.fixture
def capture_path(tmp_path):
    late_record = make_intel_record(make_packets(1)[0], 5_000_000)
    path = tmp_path / "walk $1 \x1b[31m$.dat"
    path.write_bytes(
        make_intel_log(make_packets(50))
        + late_record
        + make_intel_record(make_random_csi(3, 2, 30))
        + late_record[:99]
    )
    return path


def test_json_output(capture_path):
    (summary,) = parse_json_lines(run_cli("inspect", capture_path, "--json"))
    assert (summary["format"], summary["packets"], summary["shape"]) == ("intel", 51, [51, 3, 30])
    assert summary["dropped"] == {"cut short": 1, "other shape or band": 1}
    assert (summary["rate"], summary["gaps"], summary["longest_gap"]) == pytest.approx((10, 1, 4.51))


def test_text_output_and_plot(capture_path, tmp_path):
    result = run_cli("inspect", capture_path, "--plot", tmp_path / "walk.png")
    for expected_text in (
        "51 packets x 3 streams x 30 subcarriers",
        "0..29",
        "10.0 packets/s",
        "Left out 1 of group '3x2x30'",
    ):
        assert expected_text in result.stdout
    assert "\x1b" not in result.stdout and r"\x1b[31m" in result.stdout
    assert (tmp_path / "walk.png").read_bytes().startswith(b"\x89PNG")


def test_plot_without_matplotlib_reports_error(capture_path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    result = run_cli("inspect", capture_path, "--plot", tmp_path / "walk.png")
    assert result.exit_code == 2 and "requires matplotlib" in result.stderr


def test_read_options(tmp_path):
    path = tmp_path / "table.csv"
    np.savetxt(path, np.c_[np.arange(20) / 4, np.abs(make_random_csi(20, 8))], delimiter=",")
    assert "like time" in run_cli("inspect", path).stderr
    options = "--read", "time_column=0", "--read", "columns=1:5,7"
    (summary,) = parse_json_lines(run_cli("inspect", path, "--json", *options))
    assert (summary["shape"], summary["rate"]) == ([20, 1, 5], 4)


@pytest.mark.parametrize(
    "arguments, expected_message",
    [
        (["gone\n.dat"], r"gone\n.dat: No such file"),
        (["."], "is not a saved guard"),
        ([".", "--plot", "plot.png"], "apply to a capture file"),
        (["a.dat", "--read", "colums=1"], "read.colums: unknown parameter"),
        (["a.dat", "--read", "iq"], "NAME=VALUE"),
    ],
)
def test_errors_are_single_line(arguments, expected_message):
    result = run_cli("inspect", *arguments)
    assert result.exit_code == 2 and expected_message in result.stderr and result.stderr.count("\n") == 1


def test_help_does_not_import_heavy_dependencies():
    program = "from noifi.cli import app; app(['--help'])"
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", program], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "watch" in process.stdout and "typer" in imported
    assert not imported & {"numpy", "pydantic", "rich", "onnxruntime", "torch"}
