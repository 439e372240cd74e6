"""Out-of-distribution (OOD) checks and their calibration."""

import numpy as np
import onnx.parser
import pytest
from tiny import make_windows

from noifi.detectors.draws import DrawSpec
from noifi.guard.ood import ChannelProfileModel, compute_profiles
from noifi.guard.runtime import Runtime
from noifi.guard.thresholds import calibrate_thresholds
from noifi.guard.verdict import compute_verdict
from noifi.noise import NOISE_FUNCTIONS, add_benign_noise

# The score is a random draw, so its false alarms are independent of those of the OOD checks.
GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
guard (float[1, 1, 16, 32] window, float[1, 1] draws) => (float[1, 1] logits, float[1] score) {
    logits = Identity(draws)
    score = ReduceMax<axes = [1], keepdims = 0>(draws)
}
"""
RUNTIME = Runtime(onnx.parser.parse_model(GRAPH).SerializeToString(), DrawSpec("uniform", (1,)))
TEST_WINDOWS = make_windows(200, 2)[0]
RNG = np.random.default_rng(0)
PACKET_INDICES = np.arange(32)
HALF_FROZEN = TEST_WINDOWS[..., np.minimum(PACKET_INDICES, 16)]


def fit_thresholds(windows, false_alarm_rate, profile_model=None):
    return calibrate_thresholds(
        RUNTIME,
        profile_model or ChannelProfileModel(compute_profiles(make_windows(240, 0)[0])),
        windows,
        false_alarm_rate=false_alarm_rate,
        noise_types=["clean"],
        seed=0,
        spectra=None,
        update_profiles=profile_model is not None,
    )


def compute_statuses(windows, thresholds):
    return compute_verdict(np.ascontiguousarray(windows, np.float32), RUNTIME, thresholds, 0).status


@pytest.fixture(scope="module")
def thresholds():
    return fit_thresholds(make_windows(99, 1)[0], 0.01)


OOD_CASES = {
    "frozen": ("unusable", TEST_WINDOWS[..., 0 * PACKET_INDICES]),
    "half frozen": ("unusable", HALF_FROZEN),
    "a third frozen": ("unusable", TEST_WINDOWS[..., np.minimum(PACKET_INDICES, 21)]),
    "frozen, then interpolated": ("unusable", HALF_FROZEN * (1 + 1e-7 * (PACKET_INDICES % 2))),
    "frozen antenna": ("unusable", np.where(np.arange(16)[:, None] < 6, TEST_WINDOWS[..., :1], TEST_WINDOWS)),
    "frozen with jitter": ("foreign", TEST_WINDOWS[..., :1] + RNG.normal(0, 0.005, TEST_WINDOWS.shape)),
    "noise": ("foreign", RNG.normal(20, 5, TEST_WINDOWS.shape)),
    "strong additive noise": ("foreign", TEST_WINDOWS + RNG.normal(0, 6, TEST_WINDOWS.shape)),
    "negated": ("foreign", -TEST_WINDOWS),
    "12 dB weaker": ("foreign", TEST_WINDOWS / 4),
    "12 dB stronger": ("foreign", TEST_WINDOWS * 4),
    "other environment": ("foreign", TEST_WINDOWS + 3 * np.cos(np.arange(16))[:, None]),
    "reversed": ("foreign", TEST_WINDOWS[:, :, ::-1]),
    "shuffled": ("foreign", TEST_WINDOWS[:, :, RNG.permutation(16)]),
    "upsampled": (
        "foreign",
        TEST_WINDOWS[..., :1] + (TEST_WINDOWS[..., 8:9] - TEST_WINDOWS[..., :1]) * PACKET_INDICES / 31,
    ),
}


@pytest.mark.parametrize("case", OOD_CASES)
def test_ood_windows_get_expected_status(thresholds, case):
    expected_status, windows = OOD_CASES[case]
    assert (compute_statuses(windows, thresholds) == expected_status).mean() >= 0.95


def test_benign_noise_and_gain_changes_are_in_distribution(thresholds):
    benign = [
        add_benign_noise(noise_type, TEST_WINDOWS, np.random.default_rng(1)) for noise_type in NOISE_FUNCTIONS
    ]
    for windows in *benign, TEST_WINDOWS * 2, TEST_WINDOWS / 2:
        assert np.isin(compute_statuses(windows, thresholds), ("foreign", "unusable")).mean() <= 0.02


def test_false_alarm_rate_covers_flagged_and_foreign_windows():
    calibration = make_windows(1000, 3)[0]
    test_windows = make_windows(3000, 4)[0]
    calibration[::14] *= 10
    test_windows[::14] *= 10

    thresholds = fit_thresholds(calibration, 0.2)
    verdict = compute_verdict(test_windows, RUNTIME, thresholds, 0)

    assert set(verdict.status[::14]) == {"foreign"}
    assert 0.17 < verdict.adversarial.mean() < 0.23
    assert (verdict.adversarial == (verdict.p_value <= 0.2)).all()


def test_updated_profiles_accept_new_environment(thresholds):
    response_change = 3 * np.cos(np.arange(16, dtype=np.float32))[:, None]

    updated_thresholds = fit_thresholds(
        make_windows(99, 5)[0] + response_change, 0.01, thresholds.profile_model
    )

    assert (compute_statuses(TEST_WINDOWS + response_change, updated_thresholds) == "foreign").mean() <= 0.02
    assert (compute_statuses(TEST_WINDOWS + response_change[::-1], updated_thresholds) == "foreign").all()


def test_padding_seen_in_calibration_is_not_unusable():
    padded = make_windows(99, 1)[0][..., np.minimum(PACKET_INDICES, 16)]
    assert "unusable" not in compute_statuses(HALF_FROZEN, fit_thresholds(padded, 0.01))
