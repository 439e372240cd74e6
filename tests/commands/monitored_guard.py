"""A guard with calibrated input checks and stream limits around a trivial graph, and streams for it."""

import numpy as np
import onnx.parser

from noifi import Guard, Recipe
from noifi.detectors.draws import DrawSpec
from noifi.guard.layout import Layout
from noifi.guard.manifest import GuardConfig
from noifi.guard.ood import ChannelProfileModel, compute_profiles
from noifi.guard.runtime import Runtime
from noifi.guard.thresholds import calibrate_thresholds

SHAPE = (1, 30, 32)
# It predicts "walk" and a score of 0 for every window.
GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
guard (float[1, 1, 30, 32] window) => (float[1, 2] logits, float[1, 2] opinion, float[1] score) {
    logits = Constant<value = float[1, 2] {0, 1}>()
    opinion = Identity(logits)
    score = Constant<value = float[1] {0}>()
}
"""


def make_stream(window_count, seed, drift=0.0):
    """Return integer-valued windows whose static channel varies at random and is shifted by `drift`."""
    rng = np.random.default_rng(seed)
    subcarriers = np.arange(SHAPE[1])[:, None]
    static_response = 70 + 25 * np.sin(subcarriers / 7) + drift * np.cos(2 * subcarriers)
    variation = rng.normal(0, 0.5, (window_count, *SHAPE[:2], 1))
    phases = rng.uniform(0, 2 * np.pi, (window_count, 1, 1, 1))
    motion = 4 * np.sin(2 * np.pi * np.arange(SHAPE[2]) / SHAPE[2] + subcarriers / 5 + phases)
    noise = rng.normal(0, 0.5, motion.shape)
    return (static_response + variation + motion + noise).round().astype(np.float32)


def to_packets(windows):
    """Concatenate `windows` to a matrix (packet, subcarrier)."""
    return np.concatenate(windows[:, 0].transpose(0, 2, 1))


def build_monitored_guard(mode="sliding"):
    config = GuardConfig(
        detector="constant",
        classes=["sit", "walk"],
        layout=Layout(shape=SHAPE, order=(0, 1, 2)),
        draws=DrawSpec("uniform", (1,)),
        recipe=Recipe(layout=SHAPE[:2], mode=mode, length=SHAPE[2]),
    )
    graph = onnx.parser.parse_model(GRAPH).SerializeToString()
    thresholds = calibrate_thresholds(
        Runtime(graph, config.draws),
        ChannelProfileModel(compute_profiles(make_stream(240, 0))),
        make_stream(99, 1),
        false_alarm_rate=0.02,
        noise_types=["clean"],
        seed=0,
        spectra=None,
        update_profiles=False,
    )
    return Guard(config, {"graph.onnx": graph, "detector.safetensors": b""}, thresholds)
