"""The stream monitor: drift detection and runs of disputes."""

from dataclasses import replace

import numpy as np
import pytest

from noifi import Guard, NoifiError
from noifi.guard.dispute_runs import DisputeRunDetector, DisputeRunLimits
from noifi.guard.drift import DriftDetector, DriftLimits
from noifi.noise import add_benign_noise
from tests.commands.monitored_guard import build_monitored_guard, make_stream

DRIFTED_STREAM = make_stream(60, 2, drift=1)


@pytest.fixture(scope="module")
def guard():
    return build_monitored_guard()


def test_benign_stream_keeps_stateless_verdicts(guard):
    windows = make_stream(500, 3)
    verdict = guard.create_monitor().check_windows(windows)
    assert verdict.status.tolist() == guard.check(windows).status.tolist()
    assert not verdict.drift_detected.any() and not verdict.dispute_alert.any()


@pytest.mark.parametrize("noise_type", ["gaussian-0.02", "lost-packets", "repeated-packets"])
def test_benign_noise_is_no_drift(guard, noise_type):
    windows = add_benign_noise(noise_type, make_stream(40, 3), np.random.default_rng(0))
    assert not guard.create_monitor().check_windows(windows).drift_detected.any()


def test_permanently_dead_subcarrier_is_no_drift(guard):
    windows = make_stream(40, 3)
    windows[:, :, 5] = 0
    assert guard.create_monitor().check_windows(windows).trusted.all()


def test_drift_within_input_limits_is_untrusted_until_channel_returns(guard):
    assert guard.check(DRIFTED_STREAM).trusted.all()
    monitor = guard.create_monitor()
    verdict = monitor.check_windows(DRIFTED_STREAM)
    (alert_index,) = np.flatnonzero(verdict.drift_alert)
    assert alert_index < 8 and monitor.drift_detected is True
    assert set(verdict.status[alert_index:]) == {"drifted"} and verdict.trusted.sum() == alert_index
    assert not verdict.adversarial.any() and set(verdict.reason[:alert_index]) == {""}
    assert set(verdict.reason[alert_index:]) <= {"drift_offset", "drift_distance"}
    assert (verdict.reason_value > verdict.reason_limit)[alert_index:].all()

    returned = monitor.check_windows(make_stream(80, 3))
    assert not returned.trusted[:20].any() and returned.trusted[70:].all()
    assert monitor.drift_detected is False


def test_verdicts_do_not_depend_on_batching_or_saving(guard, tmp_path):
    guard.save(tmp_path / "guard")
    monitor = Guard.load(tmp_path / "guard").create_monitor()
    statuses = [monitor.check_windows(window).status[0] for window in DRIFTED_STREAM]
    assert statuses == guard.create_monitor().check_windows(DRIFTED_STREAM).status.tolist()


def test_two_outliers_and_unusable_windows_raise_no_drift_alert(guard):
    windows = make_stream(30, 3)
    windows[10:12] = make_stream(2, 4, drift=25)
    windows[20:25] = np.nan
    verdict = guard.create_monitor().check_windows(windows)
    assert verdict.adversarial.sum() == 7 and not verdict.drift_detected.any()


def test_overlapping_windows_count_by_new_packets(guard):
    alert_index = guard.create_monitor().check_windows(DRIFTED_STREAM).drift_alert.argmax()
    repeated = guard.create_monitor().check_windows(DRIFTED_STREAM.repeat(4, 0), new_packet_fraction=0.25)
    assert repeated.drift_alert.argmax() // 4 == alert_index


@pytest.mark.parametrize("fraction", [0, 2, np.nan, "half", [1, 1, 1]])
def test_invalid_new_packet_fraction_is_rejected(guard, fraction):
    with pytest.raises(NoifiError, match="new_packet_fraction: expected"):
        guard.create_monitor().check_windows(DRIFTED_STREAM[:2], new_packet_fraction=fraction)


def test_recalibration_ends_drift(guard):
    copy = Guard(guard.config, guard.artifacts, guard.thresholds)
    monitor = copy.create_monitor()
    monitor.check_windows(DRIFTED_STREAM)
    copy.recalibrate(make_stream(99, 5, drift=1), seed=0)
    assert not monitor.drift_detected and monitor.check_windows(DRIFTED_STREAM).trusted.all()


def test_guard_without_stream_limits_warns_and_keeps_verdicts(guard):
    old_guard = Guard(guard.config, guard.artifacts, replace(guard.thresholds, stream_limits=None))
    with pytest.warns(UserWarning, match="drift is not monitored"):
        monitor = old_guard.create_monitor()
    assert monitor.check_windows(DRIFTED_STREAM).trusted.all() and not monitor.drift_detected


def test_distance_chart_detects_drift_without_common_direction():
    rng = np.random.default_rng(0)
    limits = DriftLimits.from_sequence(rng.normal(size=(200, 8)), rng.normal(size=200))
    detector = DriftDetector(limits)
    assert sum(map(detector.add_window, rng.normal(size=(20, 8)), rng.normal(3, size=20))) == 1
    assert detector.violation[0] == "drift_distance"


def sample_disputes(window_count, seed):
    """Return a Markov chain with a dispute rate of 10%, in which a dispute repeats half of the time."""
    is_disputed = [False]
    for draw in np.random.default_rng(seed).random(window_count - 1).tolist():
        is_disputed.append(draw < (0.5 if is_disputed[-1] else 1 / 18))
    return is_disputed


def test_dispute_limits_allow_for_repeated_disputes():
    stream = sample_disputes(40_000, 1)
    limits = DisputeRunLimits.from_sequence(np.array(sample_disputes(300, 0)))
    assert sum(map(DisputeRunDetector(DisputeRunLimits.from_rate(0.1)).add_window, stream)) > 100
    assert sum(map(DisputeRunDetector(limits).add_window, stream)) < 10
    assert any(map(DisputeRunDetector(limits).add_window, [True] * 30))


def test_dispute_detector_weights_overlapping_windows_by_new_packets():
    separate, overlapping = (DisputeRunDetector(DisputeRunLimits.from_rate(0)) for _ in range(2))
    assert [separate.add_window(True) for _ in range(4)] == [False, False, False, True]
    assert not any(overlapping.add_window(True, 1 / 8) for _ in range(24))
