"""Recompute a guard's thresholds on new benign windows, unless the result would be unsafe."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from noifi.core.errors import NoifiError
from noifi.detectors.calibration import Calibration
from noifi.guard.calibration_summary import CalibrationSummary
from noifi.guard.drift import DriftLimits
from noifi.guard.ood import compute_profiles
from noifi.guard.runtime import Runtime
from noifi.guard.thresholds import Thresholds, calibrate_thresholds, warn_about_level_shift
from noifi.noise import NOISE_FUNCTIONS, NOISE_TYPES, resolve_noise_types

_MAX_AGREEMENT_DROP = 0.1
_MAX_MOTION_DROP_DB = 6.0
_MIN_CLASS_FRACTION = 0.5
# Sampling error explains a smaller excess over the false alarm rate.
_MAX_EXCESS_ALARM_RATE = 0.03
_MAX_DRIFT_LIMIT_RATIO = 2.0


def recalibrate_thresholds(
    runtime: Runtime,
    previous: Thresholds,
    windows: np.ndarray,
    *,
    class_count: int,
    false_alarm_rate: float,
    calibrate_on: Sequence[str] | str | None,
    keep_environment: bool,
    seed: int | None,
    spectra: np.ndarray | None,
    antennas: int,
) -> Thresholds:
    """Return the thresholds that replace `previous`, or raise `NoifiError` if `windows` are unsuitable.

    `windows` (window, stream, subcarrier, packet) do not overlap. `class_count` is the model's number of
    classes. The other arguments are those of `Guard.recalibrate` and `calibrate_thresholds`.
    """
    noise_types, retained_scores = _select_noise_types(previous.calibration, calibrate_on, spectra)
    if previous.profile_model and not keep_environment:
        level_shift = previous.profile_model.estimate_level_shift(compute_profiles(windows))
        warn_about_level_shift(level_shift, "previous")
    thresholds = calibrate_thresholds(
        runtime,
        previous.profile_model if keep_environment else None,
        windows,
        false_alarm_rate=false_alarm_rate,
        noise_types=noise_types,
        seed=seed,
        spectra=spectra,
        update_profiles=True,
        antennas=antennas,
        # The models are unchanged, so a higher threshold would only admit attacks that are disputed now.
        dispute_threshold=previous.disputes.threshold if previous.disputes else None,
    )
    # The reference stays that of the fitting, so that repeated recalibration cannot lower it in small steps.
    reference = previous.fitting_summary or CalibrationSummary(
        class_count=class_count, agreement=previous.disputes.agreement if previous.disputes else None
    )
    assert thresholds.fitting_summary
    _require_agreement(thresholds.fitting_summary, reference)
    _require_activity(thresholds.fitting_summary, reference)
    calibration = Calibration(thresholds.calibration.benign_scores | retained_scores, false_alarm_rate)
    _warn_about_higher_threshold(calibration, previous.calibration)
    stream_limits = thresholds.stream_limits
    if previous.stream_limits and stream_limits:
        _warn_about_higher_drift_limits(stream_limits.drift, previous.stream_limits.drift)
        if keep_environment:
            drift_limits = stream_limits.drift.merge(previous.stream_limits.drift)
            stream_limits = stream_limits.model_copy(update={"drift": drift_limits})
    return replace(
        thresholds,
        calibration=calibration,
        timing_limits=previous.timing_limits,
        stream_limits=stream_limits,
        fitting_summary=reference,
    )


def _select_noise_types(
    previous: Calibration, calibrate_on: Sequence[str] | str | None, spectra: np.ndarray | None
) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return the noise types to calibrate on, and the previous scores of those that cannot be generated."""
    available_types = tuple(NOISE_FUNCTIONS) if spectra is None else NOISE_TYPES
    retained_scores = {
        noise_type: scores
        for noise_type, scores in previous.benign_scores.items()
        if noise_type not in available_types and not calibrate_on
    }
    if retained_scores:
        warnings.warn(
            f"this guard cannot generate {', '.join(retained_scores)} noise, so its previous calibration "
            "scores are retained; pass calibrate_on to exclude them",
            stacklevel=1,
        )
    previous_types = [name for name in previous.benign_scores if name in available_types]
    return resolve_noise_types(calibrate_on or previous_types or "clean", available_types), retained_scores


def _require_agreement(summary: CalibrationSummary, reference: CalibrationSummary) -> None:
    if summary.agreement is None or reference.agreement is None:
        return
    if summary.agreement < reference.agreement - _MAX_AGREEMENT_DROP:
        raise NoifiError(
            f"cannot recalibrate: the model and the second opinion agree on {summary.agreement:.0%} of the "
            f"windows, and agreed on {reference.agreement:.0%} at fitting, so the model is unreliable here; "
            "retrain it on labelled recordings from this environment, and fit a new guard"
        )


def _require_activity(summary: CalibrationSummary, reference: CalibrationSummary) -> None:
    motion_drop = 0.0
    if summary.motion_level is not None and reference.motion_level is not None:
        motion_drop = reference.motion_level - summary.motion_level
    if motion_drop > _MAX_MOTION_DROP_DB:
        evidence = f"their motion is {motion_drop:.0f} dB weaker than at fitting"
    elif summary.class_count < _MIN_CLASS_FRACTION * reference.class_count:
        evidence = f"the model finds only {summary.class_count} of {reference.class_count} classes in them"
    else:
        return
    raise NoifiError(
        f"cannot recalibrate: the windows lack the usual activity ({evidence}), so the guard would report "
        "that activity as foreign; record every class, or retrain the model if you have done so"
    )


def _warn_about_higher_drift_limits(limits: DriftLimits, previous: DriftLimits) -> None:
    ratio = max(limits.offset / previous.offset, limits.distance / previous.distance)
    if ratio > _MAX_DRIFT_LIMIT_RATIO:
        warnings.warn(
            f"a drift limit rises by a factor of {ratio:.1f}, so the monitor detects less drift; the windows "
            "vary more than the previous ones, so check that they come from one environment",
            stacklevel=1,
        )


def _warn_about_higher_threshold(calibration: Calibration, previous: Calibration) -> None:
    alarm_rate = max(previous.flag_scores(scores).mean() for scores in calibration.benign_scores.values())
    if calibration.threshold > previous.threshold and alarm_rate > previous.rate + _MAX_EXCESS_ALARM_RATE:
        warnings.warn(
            f"the detector's threshold rises from {previous.threshold:.3g} to {calibration.threshold:.3g}, "
            "so it detects fewer attacks; audit the guard again, or fit a new one in this environment",
            stacklevel=1,
        )
