"""`Verdict`, the per-window result of a guard, and the rule that combines the checks into a status."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from noifi.data.recipe import WindowTiming
from noifi.guard.disagreement import compute_disagreement_margins
from noifi.guard.layout import find_unusable_windows
from noifi.guard.ood import OOD_FEATURES, UNUSABLE_FEATURES, find_exceedances
from noifi.guard.runtime import Runtime
from noifi.guard.thresholds import Thresholds

# In increasing order of precedence.
STATUSES = np.array(["clean", "disputed", "flagged", "foreign", "unusable"])
_CLEAN, _DISPUTED, _FLAGGED, _FOREIGN, _UNUSABLE = range(len(STATUSES))
_OOD_FEATURE_NAMES = list(OOD_FEATURES)
_MISSING_FEATURES = np.full(len(OOD_FEATURES), np.nan)


@dataclass(frozen=True)
class Verdict:
    """Arrays with one entry per window. A constant or non-finite window has label -1 and score infinity."""

    label: np.ndarray
    """Class index predicted by the guarded model, regardless of `status`."""
    score: np.ndarray
    """Detector score. Higher is more suspicious."""
    p_value: np.ndarray
    """Conformal p-value of `score`. Foreign and unusable windows get the minimum."""
    adversarial: np.ndarray
    """Whether `status` is flagged, foreign or unusable. The false alarm rate applies to this field."""
    status: np.ndarray
    """One of `STATUSES`."""
    trusted: np.ndarray
    """Whether `status` is clean."""
    reason: np.ndarray
    """Name of the check that decided a status other than clean, else empty. docs/guard.md lists the names."""
    reason_value: np.ndarray
    """The value that this check measured, or NaN."""
    reason_limit: np.ndarray
    """The limit that `reason_value` violates, or NaN."""
    confidence: np.ndarray
    """The guarded model's softmax probability of `label`, or NaN if `label` is -1."""
    opinion_label: np.ndarray
    """Class index predicted by the robust classifier. It is -1 without one, or if `label` is -1."""
    disagreement_margin: np.ndarray
    """The robust classifier's highest other logit minus its logit of `label`, or NaN."""
    ood_features: np.ndarray
    """Axes (window, feature), in the order of `OOD_FEATURES`. NaN if they were not computed."""

    @classmethod
    def concatenate(cls, verdicts: Sequence[Self]) -> Self:
        """Return one verdict with the windows of all `verdicts`, of which there must be at least one."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(verdict, name) for verdict in verdicts]) for name in names))


class _Measurement(NamedTuple):
    """The values of one window that the checks compare with their limits. The defaults mean unscored."""

    label: int = -1
    score: float = math.inf
    confidence: float = math.nan
    opinion_label: int = -1
    disagreement_margin: float = math.nan
    ood_features: np.ndarray = _MISSING_FEATURES


class _Decision(NamedTuple):
    status_code: int
    reason: str = ""
    value: float = math.nan
    limit: float = math.nan


def compute_verdict(
    windows: np.ndarray,
    runtime: Runtime,
    thresholds: Thresholds,
    seed: int | None,
    timing: WindowTiming | None = None,
) -> Verdict:
    """Run all checks on `windows` (window, stream, subcarrier, packet).

    Without `timing`, the packet rate and the recording length are not checked.
    """
    timing_violations: list[tuple[str, float, float] | None] = [None] * len(windows)
    if timing is not None and thresholds.timing_limits:
        find_violation = thresholds.timing_limits.find_violation
        timing_violations = list(map(find_violation, timing.packet_rates, timing.packet_counts))
    measurements = [_measure_window(window, runtime, thresholds, seed) for window in windows[:, None]]
    decisions = [
        _decide_status(measurement, violation, thresholds)
        for measurement, violation in zip(measurements, timing_violations, strict=True)
    ]
    status_codes = _collect_field(decisions, "status_code", int)
    scores = _collect_field(measurements, "score", np.float32)
    return Verdict(
        label=_collect_field(measurements, "label", int),
        score=scores,
        p_value=thresholds.get_p_values(np.where(status_codes >= _FOREIGN, np.inf, scores)),
        adversarial=status_codes >= _FLAGGED,
        status=STATUSES[status_codes],
        trusted=status_codes == _CLEAN,
        reason=_collect_field(decisions, "reason", "U16"),
        reason_value=_collect_field(decisions, "value", float),
        reason_limit=_collect_field(decisions, "limit", float),
        confidence=_collect_field(measurements, "confidence", float),
        opinion_label=_collect_field(measurements, "opinion_label", int),
        disagreement_margin=_collect_field(measurements, "disagreement_margin", float),
        ood_features=_collect_field(measurements, "ood_features", float).reshape(-1, len(OOD_FEATURES)),
    )


def _collect_field(records: Sequence[tuple[Any, ...]], name: str, dtype: Any) -> np.ndarray:
    return np.array([getattr(record, name) for record in records], dtype)


def _measure_window(
    window: np.ndarray, runtime: Runtime, thresholds: Thresholds, seed: int | None
) -> _Measurement:
    """Run the models and compute the out-of-distribution features for a batch of size 1."""
    if find_unusable_windows(window)[0]:
        return _Measurement()
    profile_model = thresholds.profile_model
    features = profile_model.compute_ood_features(window)[0] if profile_model else _MISSING_FEATURES
    outputs = runtime.run(window, seed)
    score = float(outputs["score"][0])
    # Python floats are faster than NumPy calls for a few classes.
    logits = outputs["logits"][0].tolist()
    if not all(map(math.isfinite, [score, *logits])):
        return _Measurement()
    max_logit = max(logits)
    label = logits.index(max_logit)
    confidence = 1 / sum(math.exp(logit - max_logit) for logit in logits)
    opinion_label, margin = -1, math.nan
    if "opinion" in outputs:
        opinion_label = int(outputs["opinion"].argmax())
        margin = compute_disagreement_margins(outputs["opinion"], np.array([label]))[0]
    return _Measurement(label, score, confidence, opinion_label, margin, features)


def _decide_status(
    measurement: _Measurement, timing_violation: tuple[str, float, float] | None, thresholds: Thresholds
) -> _Decision:
    """Return the failed check of highest precedence."""
    if measurement.label < 0:
        return _Decision(_UNUSABLE, "invalid_values")
    ood_decision = _decide_ood_status(measurement.ood_features, thresholds)
    if timing_violation and ood_decision.status_code != _UNUSABLE:
        return _Decision(_FOREIGN, *timing_violation)
    if ood_decision.status_code != _CLEAN:
        return ood_decision
    if thresholds.is_flagged(measurement.score):
        return _Decision(_FLAGGED, "detector", measurement.score, thresholds.detector_threshold)
    disputes = thresholds.disputes
    if disputes and thresholds.is_disputed(measurement.disagreement_margin):
        return _Decision(_DISPUTED, "second_opinion", measurement.disagreement_margin, disputes.threshold)
    return _Decision(_CLEAN)


def _decide_ood_status(features: np.ndarray, thresholds: Thresholds) -> _Decision:
    if thresholds.profile_model is None:
        return _Decision(_CLEAN)
    exceedances = find_exceedances(features, thresholds.ood_thresholds)
    if not exceedances.any():
        return _Decision(_CLEAN)
    index = int(exceedances.argmax())
    status_code = _UNUSABLE if _OOD_FEATURE_NAMES[index] in UNUSABLE_FEATURES else _FOREIGN
    return _Decision(
        status_code, _OOD_FEATURE_NAMES[index], features[index], thresholds.ood_thresholds[index]
    )
