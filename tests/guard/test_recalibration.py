"""`Guard.recalibrate` and `Guard.recalibrate_captures`, and the timing limits that they learn."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tiny import make_windows

from noifi import Guard, NoifiError
from noifi.data.captures.capture import Capture
from noifi.guard.calibration_summary import CalibrationSummary
from tests.commands.stub_guard import save_guard

FORMAT_2_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "guard-v2"
OPTIONS = {"false_alarm_rate": 0.05, "calibrate_on": "clean", "seed": 0}


def make_stub_windows(disputed_count):
    """Return 40 windows for the stub guard, whose robust classifier disagrees on `disputed_count`."""
    windows = np.random.default_rng(0).uniform(40, 50, (40, 1, 90, 16))
    windows[:disputed_count, 0, 0, 0] = 80
    return windows


def make_capture(intervals):
    amplitude = np.random.default_rng(len(intervals)).uniform(40, 50, (len(intervals), 3, 30))
    return Capture("array", amplitude.astype(np.float32), np.cumsum(intervals), np.arange(30))


def test_low_agreement_is_rejected_even_in_small_steps(tmp_path):
    guard = Guard.load(save_guard(tmp_path))
    guard.recalibrate(make_stub_windows(7), **OPTIONS)
    guard.save(tmp_path)
    guard = Guard.load(tmp_path)
    checksum = guard.checksum

    with pytest.raises(
        NoifiError, match=r"agree on 75% of the windows, and agreed on 92% at fitting.*retrain"
    ):
        guard.recalibrate(make_stub_windows(10), **OPTIONS)
    assert guard.checksum == checksum


def test_dispute_threshold_does_not_follow_disagreement(tmp_path):
    guard = Guard.load(save_guard(tmp_path))

    guard.recalibrate(make_stub_windows(7), **OPTIONS)

    assert (guard.dispute_threshold, guard.thresholds.disputes.rate) == (0, 7 / 40)


def test_windows_without_motion_are_rejected(tmp_path):
    guard = Guard.load(save_guard(tmp_path))
    windows = make_stub_windows(0)
    summary = CalibrationSummary.from_windows(windows, np.ones(40), 1.0)
    guard.thresholds = replace(guard.thresholds, fitting_summary=summary)

    with pytest.raises(NoifiError, match=r"lack the usual activity \(their motion is 20 dB weaker"):
        guard.recalibrate(45 + (windows - 45) / 10, **OPTIONS)


def test_windows_of_one_class_are_rejected():
    windows, labels = make_windows(90, 5)

    with pytest.raises(NoifiError, match=r"lack the usual activity \(the model finds only 1 of 3 classes"):
        Guard.load(FORMAT_2_DIRECTORY).recalibrate(windows[labels == 0], **OPTIONS)


def test_windows_from_several_environments_warn_about_drift_limits(tmp_path):
    guard = Guard.load(save_guard(tmp_path))
    windows = make_stub_windows(0)
    guard.recalibrate(windows, **OPTIONS)
    windows[32:, 0, 10:50] -= 20

    with pytest.warns(UserWarning, match="a drift limit rises by a factor of"):
        guard.recalibrate(windows, **OPTIONS)


def test_clock_reset_does_not_affect_learned_packet_rate(tmp_path):
    guard = Guard.load(save_guard(tmp_path))
    capture = make_capture(np.where(np.arange(800) == 100, -5, 0.01))

    guard.recalibrate_captures([capture], **OPTIONS)

    assert guard.thresholds.timing_limits.packet_rate.lower == pytest.approx(100 / 3)


def test_higher_detector_threshold_warns(tmp_path):
    guard = Guard.load(save_guard(tmp_path))
    windows = make_stub_windows(0)
    windows[:, 0, 1, 1] = 120

    with pytest.warns(UserWarning, match="threshold rises from 100 to 121, so it detects fewer attacks"):
        guard.recalibrate(windows, **OPTIONS)


def test_keep_environment_does_not_lower_drift_limits(tmp_path):
    guard = Guard.load(save_guard(tmp_path))
    windows = make_stub_windows(0)
    guard.recalibrate(windows, **OPTIONS)
    previous_limits = guard.thresholds.stream_limits.drift

    # These windows equal the reference profiles, so their distances are far below the previous median.
    guard.recalibrate(windows, keep_environment=True, **OPTIONS)

    limits = guard.thresholds.stream_limits.drift
    assert limits.median_distance == previous_limits.median_distance
    assert limits.offset >= previous_limits.offset and limits.distance >= previous_limits.distance


@pytest.mark.filterwarnings("ignore:a drift limit rises")
@pytest.mark.parametrize(("keep_environment", "expected_status"), [(False, "foreign"), (True, "clean")])
def test_previous_environment_passes_only_on_request(tmp_path, keep_environment, expected_status):
    guard = Guard.load(save_guard(tmp_path))
    old_windows = make_stub_windows(0) + 10 * np.sin(np.arange(90))[:, None]
    new_windows = make_stub_windows(0) + 10 * np.sin(np.arange(90) / 3)[:, None]
    guard.recalibrate(old_windows[:30], **OPTIONS)

    guard.recalibrate(new_windows[:30], keep_environment=keep_environment, **OPTIONS)

    assert set(guard.check(old_windows[30:], seed=0).status) == {expected_status}
    assert guard.check(new_windows[30:], seed=0).trusted.all()


def test_captures_replace_nominal_packet_rate_with_measured_range(tmp_path):
    guard = Guard.load(save_guard(tmp_path, packet_rate=100))
    bursts = make_capture(np.where(np.arange(640) % 100, 0.001, 0.9))
    assert set(guard.check_capture(bursts)[2].reason) == {"packet_rate"}

    guard.recalibrate_captures([bursts], **OPTIONS)
    guard.save(tmp_path)
    guard = Guard.load(tmp_path)

    assert "packet_rate" not in guard.check_capture(bursts)[2].reason
    slow_verdict = guard.check_capture(make_capture(np.full(16, 0.5)))[2]
    assert (slow_verdict.status[0], slow_verdict.reason[0]) == ("foreign", "packet_rate")
    assert [slow_verdict.reason_value[0], slow_verdict.reason_limit[0]] == pytest.approx(
        [2, 15 / 0.914 / 1.5]
    )


def test_captures_without_timestamps_keep_packet_rate_limits(tmp_path):
    guard = Guard.load(save_guard(tmp_path, packet_rate=90))

    guard.recalibrate_captures([replace(make_capture(np.ones(640)), times=None)], **OPTIONS)

    assert dict(guard.thresholds.timing_limits.packet_rate) == {"lower": 30, "upper": 270}
    with pytest.raises(NoifiError, match="no capture has a window of 16 packets"):
        guard.recalibrate_captures([])


def test_one_window_is_rejected_at_any_false_alarm_rate(tmp_path):
    guard = Guard.load(save_guard(tmp_path))
    with pytest.raises(NoifiError, match=r"at least 2 calibration windows .* Add windows$"):
        guard.recalibrate(make_stub_windows(0)[:1], 0.5)


def test_one_capture_needs_no_list(tmp_path):
    guard = Guard.load(save_guard(tmp_path))
    guard.recalibrate_captures(make_capture(np.ones(640)), **OPTIONS)
    assert len(guard.calibration.benign_scores["clean"]) == 40


def test_resampling_guard_adopts_recording_length_of_captures(tmp_path):
    guard = Guard.load(save_guard(tmp_path, mode="resample", recording_packets=20))

    guard.recalibrate_captures([make_capture(np.ones(count)) for count in range(180, 221)], **OPTIONS)
    guard.save(tmp_path)

    assert Guard.load(tmp_path).recipe.recording_packets == 200
