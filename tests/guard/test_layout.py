"""Axis order conversion, time axis inference and overlap detection."""

import itertools

import numpy as np
import onnx.parser
import pytest
from tiny import make_windows

from noifi import Guard, NoifiError, Recipe
from noifi.detectors.calibration import Calibration
from noifi.detectors.draws import DrawSpec
from noifi.guard.layout import Layout
from noifi.guard.manifest import GuardConfig
from noifi.guard.overlap import select_calibration_windows
from noifi.guard.thresholds import Thresholds
from tests.captures.builders import make_atheros_log, make_random_csi
from tests.commands.stub_guard import parse_json_lines, run_cli

# The label is the flat index of the maximum, so it reveals any permutation of the input.
GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
guard (float[1, S, R, P] window) => (float[1, N] logits, float[1] score) {
    logits = Flatten(window)
    score = ReduceMax<axes = [1], keepdims = 0>(logits)
}
"""
WINDOWS = make_windows(60, 0)[0][:, 0]


def build_argmax_guard(windows, recipe):
    config = GuardConfig(
        detector="peak",
        classes=list(map(str, range(windows[0].size))),
        layout=Layout.infer(windows, packet_count=recipe.length),
        draws=DrawSpec(),
        recipe=recipe,
    )
    artifacts = {
        "graph.onnx": onnx.parser.parse_model(GRAPH).SerializeToString(),
        "detector.safetensors": b"",
    }
    return Guard(config, artifacts, Thresholds(Calibration({"clean": np.arange(99.0)}, 0.01)))


@pytest.mark.parametrize("sizes", [(3, 2, 30), (2, 3, 30), (5, 2, 4)], ids=str)
def test_check_packets_matches_check_for_every_axis_order(sizes):
    packets = np.random.default_rng(0).random((160, *sizes), np.float32)
    recipe = Recipe(layout=(sizes[0] * sizes[1], sizes[2]), mode="sliding", length=8)
    for order in itertools.permutations(range(1, 5)):
        windows = packets.reshape(20, 8, *sizes).transpose(0, *order)
        guard = build_argmax_guard(windows, recipe)
        expected_labels = guard.check(windows).label.tolist()

        assert guard.check_packets(packets)[1].label.tolist() == expected_labels
        if order.index(2) < order.index(3):
            assert (
                guard.check_packets(packets.reshape(160, *recipe.layout))[1].label.tolist() == expected_labels
            )


@pytest.mark.parametrize("order", [(2, 3, 4, 1), (1, 4, 3, 2)], ids=str)
def test_scan_and_watch_match_check_for_permuted_axes(tmp_path, order):
    csi = make_random_csi(64, 3, 2, 56)
    csi[np.arange(0, 64, 8), np.arange(8) % 3, np.arange(8) % 2, 5] = 100
    windows = np.abs(csi).reshape(8, 8, 3, 2, 56).transpose(0, *order)
    guard = build_argmax_guard(windows, Recipe(layout=(6, 56), mode="sliding", length=8))
    guard.save(tmp_path / "guard")
    (tmp_path / "log.dat").write_bytes(make_atheros_log(csi))

    for command in ["scan", tmp_path / "guard", tmp_path / "log.dat"], ["watch", tmp_path / "guard"]:
        lines = parse_json_lines(run_cli(*command, "--json", stdin=make_atheros_log(csi)))
        assert [int(line["label"]) for line in lines] == guard.check(windows).label.tolist()


@pytest.mark.parametrize(("order", "time_axis"), [((0, 1, 2), 1), ((0, 2, 1), 0)])
def test_inferred_time_axis_is_printed(order, time_axis, capsys):
    assert Layout.infer(WINDOWS.transpose(order)).order[-1] == time_axis
    assert f"Inferred time_axis={time_axis}" in capsys.readouterr().err


@pytest.mark.parametrize("gesture_amplitude", [0, 3])
def test_time_axis_is_required_without_static_response(gesture_amplitude):
    centred_windows = WINDOWS + gesture_amplitude * np.hanning(32)
    centred_windows -= centred_windows.mean(2, keepdims=True)

    with pytest.raises(NoifiError, match=r"time_axis: cannot infer.*time_axis=0 or 1"):
        Layout.infer(centred_windows)
    assert (
        Layout.infer(centred_windows, packet_count=32).order
        == Layout.infer(centred_windows, time_axis=-1).order
        == (0, 1)
    )


@pytest.mark.parametrize("axes", [(1, 2), 2], ids=["per window", "per subcarrier"])
def test_overlap_is_detected_after_standardization(axes):
    layout = Layout(shape=(16, 32), order=(0, 1))
    sliding = np.lib.stride_tricks.sliding_window_view(np.hstack(WINDOWS), (16, 32))[0, ::16]

    for windows in sliding, WINDOWS:
        standardised = (windows - windows.mean(axes, keepdims=True)) / windows.std(axes, keepdims=True)
        assert len(select_calibration_windows(layout, standardised, 0.05)) == 60
