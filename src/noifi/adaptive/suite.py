"""Validate adaptive attack configurations and run the attacks against a calibrated defence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt

from noifi.adaptive.combined_detector import CombinedDetector
from noifi.adaptive.contract import Siege
from noifi.attacks.contract import Job, validate_perturbation
from noifi.attacks.logit_scale import estimate_temperature
from noifi.attacks.loop import Outcome
from noifi.compute.batches import iter_batch_slices
from noifi.compute.device import seed_torch, to_tensor
from noifi.core.methods import find_method
from noifi.core.progress import track_progress
from noifi.core.settings import StrictConfig, validate_options
from noifi.detectors.calibration import Calibration
from noifi.detectors.contract import Detector
from noifi.models.contract import Classifier

# Attacks stop at the score exceeded by 25% of the highest-scoring benign noise type, so that they also evade
# detection under new random draws.
_EARLY_STOP_FALSE_ALARM_RATE = 0.25
# Margin below a guard's thresholds, so that ONNX Runtime and PyTorch give the same verdict.
_THRESHOLD_MARGIN = 0.01
AdaptiveAttack = Callable[[Siege], Outcome]


@dataclass(frozen=True)
class Defence:
    """A calibrated detector and, optionally, a guard's robust classifier with its disagreement threshold."""

    detector: Detector
    calibration: Calibration
    robust_classifier: Classifier | None = None
    dispute_threshold: float | None = None

    @property
    def safe_score(self) -> float:
        """The early-stopping score: the detector's threshold at a false alarm rate of at least 25%."""
        false_alarm_rate = max(self.calibration.rate, _EARLY_STOP_FALSE_ALARM_RATE)
        return replace(self.calibration, rate=false_alarm_rate).threshold

    def build_combined_detector(self) -> tuple[Detector, float]:
        """Return one detector that represents the entire defence, and its early-stopping score."""
        if self.robust_classifier is None or self.dispute_threshold is None:
            return self.detector, self.safe_score
        is_randomized = all(self.detector.draws.shape)
        threshold = self.safe_score if is_randomized else self.calibration.threshold
        detector = CombinedDetector(self.detector, threshold, self.robust_classifier, self.dispute_threshold)
        return detector, -_THRESHOLD_MARGIN


class AdaptiveAttackConfig(StrictConfig):
    """The computational budget of an adaptive attack. See `Siege` for the fields."""

    steps: PositiveInt
    draws: PositiveInt = 1
    restarts: PositiveInt = 1


def plan_adaptive_attacks(
    configs: Mapping[str, Mapping[str, Any]], parameter: str = "attacks"
) -> dict[str, AdaptiveAttack]:
    """Validate `configs`, which maps attack names to options, and return the attacks with options bound.

    `parameter` prefixes error messages.
    """
    attacks = {name: find_method("adaptive", name, parameter) for name in configs}
    return {
        name: partial(attack, **validate_options(attack, configs[name], f"{parameter}.{name}"))
        for name, attack in attacks.items()
    }


def run_adaptive_attack(
    name: str, attack: AdaptiveAttack, defence: Defence, job: Job, config: AdaptiveAttackConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Run `attack` against `defence` on `job.windows` in batches. `name` labels progress and errors.

    Return the validated perturbations, with axes (window, stream, subcarrier, packet), and the index of the
    step at which each window stopped early, or -1.
    """
    detector, safe_score = defence.build_combined_detector()
    rng = seed_torch(job.rng)
    temperature = estimate_temperature(detector.classifier, job.windows)
    outcomes = []
    for batch_slice in track_progress(list(iter_batch_slices(job.windows)), name):
        windows = to_tensor(job.windows[batch_slice])
        labels = to_tensor(job.labels[batch_slice])
        siege = Siege(
            detector,
            windows,
            labels,
            job.eps,
            **dict(config),
            safe_score=safe_score,
            rng=rng,
            temperature=temperature,
        )
        outcomes.append(attack(siege))
    perturbations, _, done_at = (torch.cat(values).cpu().numpy() for values in zip(*outcomes, strict=True))
    return validate_perturbation(name, perturbations, job), done_at
