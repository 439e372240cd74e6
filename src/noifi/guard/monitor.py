"""`StreamMonitor`: a guard's verdicts on one stream, with alerts for drift and for runs of disputes."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.recipe import WindowTiming
from noifi.guard.dispute_runs import DisputeRunDetector, DisputeRunLimits
from noifi.guard.drift import DriftDetector
from noifi.guard.ood import DISTANCE_FEATURE_INDEX
from noifi.guard.verdict import Verdict

if TYPE_CHECKING:
    from noifi.guard.guard import Guard

DRIFTED = "drifted"


@dataclass(frozen=True)
class StreamVerdict(Verdict):
    """A `Verdict` whose `status` is drifted instead of clean wherever `drift_detected` is true."""

    drift_detected: np.ndarray
    """The monitor's `drift_detected` after each window."""
    drift_alert: np.ndarray
    """Whether drift was first detected at this window."""
    dispute_alert: np.ndarray
    """Whether this window completes a run of disputes."""


class StreamMonitor:
    """Checks the windows of one stream, in time order. Create it with `Guard.create_monitor`.

    It is not thread-safe. Recalibrating the guard resets it.
    """

    def __init__(self, guard: "Guard") -> None:
        self.guard = guard
        self._reset_detectors()
        if self._drift_detector is None:
            warnings.warn(
                "this guard has no drift limit, so drift is not monitored; recalibrate or refit it",
                stacklevel=3,
            )

    @property
    def drift_detected(self) -> bool:
        """Whether the static channel response currently differs from that of the calibration windows."""
        is_current = self._thresholds is self.guard.thresholds
        return is_current and self._drift_detector is not None and self._drift_detector.drift_detected

    def check_windows(
        self, windows: Any, seed: int | None = None, *, new_packet_fraction: Any = None
    ) -> StreamVerdict:
        """Return the verdict for the stream's next window, or batch of windows, in the model's input layout.

        `new_packet_fraction` is the fraction of a window's packets that are not in the previous window, as
        one number or one per window. It defaults to the recipe's stride / length, or else to 1.
        """
        canonical_windows = self.guard.config.layout.to_canonical(windows)
        return self.check_canonical_windows(canonical_windows, seed, None, new_packet_fraction)

    def check_capture_windows(
        self, capture: Capture, starts: np.ndarray, seed: int | None, new_packet_fraction: Any
    ) -> StreamVerdict:
        """Like `check_windows`, for the windows of `capture` that begin at the packet indices `starts`."""
        timing = self.guard.require_recipe().measure_timing(capture, starts)
        windows = self.guard.extract_windows(capture, starts)
        return self.check_canonical_windows(windows, seed, timing, new_packet_fraction)

    def check_canonical_windows(
        self, windows: np.ndarray, seed: int | None, timing: WindowTiming | None, new_packet_fraction: Any
    ) -> StreamVerdict:
        """Like `check_windows`, with the arguments of `Guard.check_canonical_windows`."""
        verdict = self.guard.check_canonical_windows(windows, seed, timing)
        return self._update_detectors(windows, verdict, new_packet_fraction)

    def _reset_detectors(self) -> None:
        self._thresholds = thresholds = self.guard.thresholds
        limits = thresholds.stream_limits
        self._drift_detector = DriftDetector(limits.drift) if limits else None
        dispute_rate = thresholds.disputes.rate if thresholds.disputes else 0
        self._dispute_detector = DisputeRunDetector(
            limits.dispute_runs if limits else DisputeRunLimits.from_rate(dispute_rate)
        )

    def _update_detectors(
        self, windows: np.ndarray, verdict: Verdict, new_packet_fraction: Any
    ) -> StreamVerdict:
        fractions = self._resolve_fractions(new_packet_fraction, len(windows))
        if self._thresholds is not self.guard.thresholds:
            self._reset_detectors()
        drift_detector, profile_model = self._drift_detector, self._thresholds.profile_model
        drift_detected, drift_alert, dispute_alert = np.zeros((3, len(windows)), bool)
        reasons, values, limits = map(np.copy, (verdict.reason, verdict.reason_value, verdict.reason_limit))
        for index, (status, fraction) in enumerate(zip(verdict.status.tolist(), fractions, strict=True)):
            if status in ("clean", "disputed"):
                dispute_alert[index] = self._dispute_detector.add_window(status == "disputed", fraction)
            if drift_detector is None or profile_model is None:
                continue
            if status != "unusable":
                residual = profile_model.compute_residual(windows[index])
                distance = verdict.ood_features[index, DISTANCE_FEATURE_INDEX]
                drift_alert[index] = drift_detector.add_window(residual, distance, fraction)
            drift_detected[index] = drift_detector.drift_detected
            if status == "clean" and drift_detector.violation:
                reasons[index], values[index], limits[index] = drift_detector.violation
        is_drifted = verdict.trusted & drift_detected
        changed_fields = {
            "status": np.where(is_drifted, DRIFTED, verdict.status),
            "trusted": verdict.trusted & ~is_drifted,
            "reason": reasons,
            "reason_value": values,
            "reason_limit": limits,
        }
        return StreamVerdict(
            **vars(verdict) | changed_fields,
            drift_detected=drift_detected,
            drift_alert=drift_alert,
            dispute_alert=dispute_alert,
        )

    def _resolve_fractions(self, new_packet_fraction: Any, window_count: int) -> list[float]:
        recipe = self.guard.recipe
        if new_packet_fraction is None:
            relative_stride = recipe.step / recipe.length if recipe and recipe.mode == "sliding" else 1
            new_packet_fraction = min(1, relative_stride)
        try:
            fractions = np.broadcast_to(np.asarray(new_packet_fraction, float), window_count)
            if ((fractions > 0) & (fractions <= 1)).all():
                return fractions.tolist()
        except (TypeError, ValueError):
            pass
        raise NoifiError(
            f"new_packet_fraction: expected one number in (0, 1], or one for each of {window_count} windows; "
            f"got {new_packet_fraction!r:.50}"
        )
