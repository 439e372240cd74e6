"""Calibrate the detector, out-of-distribution (OOD) and dispute thresholds on benign windows."""

import math
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from noifi.core.seeds import make_rng
from noifi.core.settings import StrictConfig
from noifi.detectors.calibration import Calibration
from noifi.guard.calibration_summary import CalibrationSummary
from noifi.guard.disagreement import compute_disagreement_margins, compute_dispute_threshold
from noifi.guard.dispute_runs import DisputeRunLimits
from noifi.guard.drift import DriftLimits
from noifi.guard.ood import (
    DISTANCE_FEATURE_INDEX,
    OOD_FEATURES,
    ChannelProfileModel,
    compute_ood_thresholds,
    compute_profiles,
    find_exceedances,
)
from noifi.guard.runtime import Runtime
from noifi.guard.timing import TimingLimits
from noifi.noise import NOISE_FUNCTIONS, add_benign_noise

_FOLD_COUNT = 5


class DisagreementStats(StrictConfig):
    """Statistics of the robust classifier (second opinion) on the calibration windows."""

    threshold: float
    """Disagreement margin above which a window is disputed."""
    rate: Annotated[float, Field(ge=0, le=1)]
    """Fraction of windows that are disputed."""
    agreement: float
    """Fraction of windows on which both classifiers predict the same label."""

    def __str__(self) -> str:
        return (
            f"The second opinion agrees with the model on {self.agreement:.1%} of the calibration windows, "
            f"and disputes {self.rate:.1%}."
        )


class StreamLimits(StrictConfig):
    """The limits of a `StreamMonitor`, set on the calibration windows in their given order."""

    drift: DriftLimits
    dispute_runs: DisputeRunLimits


@dataclass(frozen=True)
class Thresholds:
    """All calibrated state of a guard. A check whose field is None is skipped."""

    calibration: Calibration
    profile_model: ChannelProfileModel | None = None
    ood_thresholds: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """One threshold per entry of `OOD_FEATURES`."""
    disputes: DisagreementStats | None = None
    timing_limits: TimingLimits | None = None
    stream_limits: StreamLimits | None = None
    fitting_summary: CalibrationSummary | None = None
    """The calibration windows at fitting. Recalibration compares its windows with them."""

    # Cached because sorting the calibration scores per window would take longer than the OOD checks.
    @cached_property
    def detector_threshold(self) -> float:
        return self.calibration.threshold

    @cached_property
    def _p_value_table(self) -> tuple[np.ndarray, np.ndarray]:
        sorted_scores = np.sort(np.concatenate(list(self.calibration.benign_scores.values())))
        return sorted_scores, self.calibration.compute_p_values(np.append(sorted_scores, np.inf))

    def is_flagged(self, scores: float | np.ndarray) -> np.ndarray:
        """Return whether each of the detector's `scores` exceeds its threshold."""
        return np.asarray(scores > self.detector_threshold)

    def is_disputed(self, margins: float | np.ndarray) -> np.ndarray:
        """Return whether each of the disagreement `margins` exceeds the dispute threshold, or is NaN."""
        if self.disputes is None:
            return np.zeros(np.shape(margins), bool)
        return np.logical_not(margins <= self.disputes.threshold)

    def get_p_values(self, scores: np.ndarray) -> np.ndarray:
        """Look up the conformal p-value of each detector score in `scores`."""
        sorted_scores, p_values = self._p_value_table
        return p_values[sorted_scores.searchsorted(scores)]


def calibrate_thresholds(
    runtime: Runtime,
    profile_model: ChannelProfileModel | None,
    windows: np.ndarray,
    *,
    false_alarm_rate: float,
    noise_types: list[str],
    seed: int | None,
    spectra: np.ndarray | None,
    update_profiles: bool,
    dispute_threshold: float | None = None,
    antennas: int = 1,
) -> Thresholds:
    """Compute all thresholds from benign `windows`, which must be held out from `profile_model`.

    Args:
        windows: Axes (window, stream, subcarrier, packet).
        false_alarm_rate: Joint bound for the detector and the OOD checks.
        noise_types: Benign noise types that set the detector threshold. The OOD thresholds always use
            every type in `NOISE_FUNCTIONS` as well.
        seed: Seed of the noise and of the detector's draws, or None for OS entropy.
        spectra: Perturbations whose spectra the `coloured` noise type reproduces.
        update_profiles: Add the profiles of `windows` to the returned model, and compute their OOD features
            by 5-fold cross-validation. Implied if `profile_model` is None.
        dispute_threshold: Use this value instead of calibrating the dispute threshold.
        antennas: The number of antennas that are stacked along the subcarrier axis.
    """
    profiles = compute_profiles(windows)
    level_shift = profile_model.estimate_level_shift(profiles) if profile_model else 0.0
    warn_about_level_shift(level_shift, "previous" if update_profiles else "training")
    if profile_model is None or update_profiles:
        reference_profiles = profile_model.profiles.copy() if profile_model else profiles[:0]
        reference_profiles[:, -1] += level_shift
        profile_model = ChannelProfileModel(np.concatenate([reference_profiles, profiles]))
        fold_models = _fit_fold_models(reference_profiles, windows)
    else:
        fold_models = [(profile_model, slice(None))]

    scores = {}
    features = {}
    disagreement_stats = None
    is_disputed = np.zeros(len(windows), bool)
    noise_seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
    for noise_type in dict.fromkeys([*NOISE_FUNCTIONS, *noise_types]):
        rng = make_rng(noise_seed, "noise", "calibration", noise_type)
        noisy_windows = add_benign_noise(noise_type, windows, rng, spectra, antennas)
        features[noise_type] = np.concatenate(
            [model.compute_ood_features(noisy_windows[fold]) for model, fold in fold_models]
        )
        if noise_type in noise_types or noise_type == "clean":
            outputs = runtime.run(noisy_windows, seed)
            scores[noise_type] = outputs["score"]
            if noise_type == "clean":
                clean_outputs = outputs
    labels = clean_outputs["logits"].argmax(1)
    if "opinion" in clean_outputs:
        margins = compute_disagreement_margins(clean_outputs["opinion"], labels)
        disagreement_stats = _compute_disagreement_stats(margins, dispute_threshold)
        is_disputed = margins > disagreement_stats.threshold
    agreement = disagreement_stats.agreement if disagreement_stats else None

    # The rate allows floor(rate * (n + 1)) - 1 windows above a threshold. The OOD checks get up to half.
    max_outlier_count = math.floor(false_alarm_rate * (len(windows) + 1)) // 2
    ood_thresholds = compute_ood_thresholds(np.max(list(features.values()), axis=0), max_outlier_count)
    # OOD windows get the maximum score, so the detector receives only the remainder of the rate.
    benign_scores = {}
    for noise_type in noise_types:
        is_ood = find_exceedances(features[noise_type], ood_thresholds).any(1)
        benign_scores[noise_type] = np.where(is_ood, scores[noise_type].max(), scores[noise_type])
    return Thresholds(
        Calibration(benign_scores, false_alarm_rate),
        profile_model,
        ood_thresholds,
        disagreement_stats,
        stream_limits=_compute_stream_limits(fold_models, windows, features["clean"], is_disputed),
        fitting_summary=CalibrationSummary.from_windows(windows, labels, agreement),
    )


def warn_about_level_shift(level_shift: float, reference_name: str) -> None:
    """Warn if the calibration windows' power, in dB relative to the reference profiles, would be foreign."""
    if abs(level_shift) > OOD_FEATURES["level"].min_threshold:
        warnings.warn(
            f"calibration_windows: power differs from the {reference_name} windows by {level_shift:+.0f} dB; "
            "check that the preprocessing is the same",
            stacklevel=1,
        )


def _compute_stream_limits(
    fold_models: list[tuple[ChannelProfileModel, slice]],
    windows: np.ndarray,
    features: np.ndarray,
    is_disputed: np.ndarray,
) -> StreamLimits:
    residuals = [model.compute_residual(window) for model, fold in fold_models for window in windows[fold]]
    return StreamLimits(
        drift=DriftLimits.from_sequence(np.array(residuals), features[:, DISTANCE_FEATURE_INDEX]),
        dispute_runs=DisputeRunLimits.from_sequence(is_disputed),
    )


def _fit_fold_models(
    reference_profiles: np.ndarray, windows: np.ndarray
) -> list[tuple[ChannelProfileModel, slice]]:
    """Return a (model fitted without the fold, fold) pair for each fold of `windows`.

    Folds are contiguous because adjacent windows often come from the same recording.
    """
    boundaries = np.unique(np.linspace(0, len(windows), _FOLD_COUNT + 1).astype(int)).tolist()
    fold_models = []
    for fold in map(slice, boundaries, boundaries[1:]):
        profiles = compute_profiles(np.delete(windows, fold, axis=0))
        fold_models.append((ChannelProfileModel(np.concatenate([reference_profiles, profiles])), fold))
    return fold_models


def _compute_disagreement_stats(margins: np.ndarray, threshold: float | None) -> DisagreementStats:
    if threshold is None:
        threshold = compute_dispute_threshold(margins)
    return DisagreementStats(
        threshold=threshold, rate=(margins > threshold).mean(), agreement=(margins < 0).mean()
    )
