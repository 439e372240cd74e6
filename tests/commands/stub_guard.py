"""A stub guard with predictable verdicts, and helpers to run the CLI.

The guard flags a window with any amplitude above 100 and disputes one whose first amplitude is above 70.
"""

import json

import numpy as np
import onnx.parser
from typer.testing import CliRunner

from noifi.cli import app
from noifi.data.recipe import Recipe
from noifi.detectors.calibration import Calibration
from noifi.detectors.draws import DrawSpec
from noifi.guard.dispute_runs import DisputeRunLimits
from noifi.guard.drift import DriftLimits
from noifi.guard.guard import Guard
from noifi.guard.layout import Layout
from noifi.guard.manifest import GuardConfig
from noifi.guard.thresholds import DisagreementStats, StreamLimits, Thresholds
from tests.captures.builders import make_random_csi

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
guard (float[1, 1, R, P] window, float[1, 1] draws)
=> (float[1, 2] logits, float[1, 2] opinion, float[1] score, float[1, 1, R, P] residual) {
    logits = Constant<value = float[1, 2] {0, 1}>()
    peak = ReduceMax<axes = [1, 2, 3], keepdims = 0>(window)
    jitter = ReduceMax<axes = [1], keepdims = 0>(draws)
    score = Add(peak, jitter)
    flat = Flatten(window)
    first = Constant<value = int64[1] {0}>()
    first_amplitude = Gather<axis = 1>(flat, first)
    cutoff = Constant<value = float[1, 1] {70}>()
    opinion = Concat<axis = 1>(first_amplitude, cutoff)
    residual = Neg(window)
}
"""


def save_guard(directory, has_recipe=True, **recipe_options):
    """Save the stub guard. The default recipe: 3-antenna Intel captures, 16-packet sliding windows."""
    recipe = Recipe(**{"layout": (3, 30), "mode": "sliding", "length": 16, **recipe_options})
    description = GuardConfig(
        detector="peak",
        classes=["sit", "walk"],
        layout=Layout(shape=recipe.shape, order=(0, 1, 2)),
        draws=DrawSpec("uniform", (1,)),
        recipe=recipe if has_recipe else None,
    )
    graph = onnx.parser.parse_model(GRAPH).SerializeToString()
    calibration = Calibration({"clean": np.linspace(40, 100, 99)}, 0.01)
    limits = Thresholds(
        calibration,
        disputes=DisagreementStats(threshold=0, rate=0.08, agreement=0.92),
        stream_limits=StreamLimits(
            drift=DriftLimits(offset=1, distance=1, median_distance=0),
            dispute_runs=DisputeRunLimits.from_rate(0.08),
        ),
    )
    Guard(description, {"graph.onnx": graph, "detector.safetensors": b""}, limits).save(directory)
    return directory


def make_packets(count, spike_indices=(), disputed_indices=()):
    """Return `count` random CSI packets, with flagged or disputed amplitudes at the specified indices."""
    csi = make_random_csi(count, 3, 1, 30)
    csi[list(spike_indices), 0, 0, 0] = 127
    csi[list(disputed_indices), 0, 0, 0] = 80
    return csi


def run_cli(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def parse_json_lines(result, events=False):
    """Return the window records on stdout, or else the event records, without the wall-clock `time`."""
    records = [json.loads(line) for line in result.stdout.splitlines()]
    return [
        {key: value for key, value in record.items() if key != "time"}
        for record in records
        if ("event" in record) == events
    ]
