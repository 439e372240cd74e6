"""MagNet's detectors (Meng and Chen 2017): reconstruction error and output divergence.

The components are the L1 and L2 reconstruction errors, and the Jensen-Shannon divergence between the outputs
for the window and its reconstruction at temperatures 10 and 40. Any component may reject a window, so the
score is their maximum, after scaling each one's benign median to 0 and its 99th percentile to 1.
"""

import torch
from torch import Tensor

from noifi.compute.scaling import WINDOW_AXES, scale
from noifi.detectors.contract import Detector, FitData
from noifi.detectors.statistics import compute_quantile_scaling, evaluate_statistic, sample_noisy_windows


class MagNet(Detector):
    sampler_name = "chosen"
    seen_noise = ("gaussian",)
    centre: Tensor
    unit: Tensor

    def fit(self, data: FitData) -> None:
        benign = sample_noisy_windows(data.held_out, 300, data.rng)
        benign_scores = evaluate_statistic(self, self._compute_unscaled_scores, benign, data.rng)
        self.remember(**compute_quantile_scaling(benign_scores))

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        return self.compute_component_scores(windows, draws).amax(1)

    def compute_component_scores(self, windows: Tensor, draws: Tensor) -> Tensor:
        return (self._compute_unscaled_scores(windows, draws) - self.centre) / self.unit

    def _compute_unscaled_scores(self, windows: Tensor, draws: Tensor) -> Tensor:
        normalized_windows, scaling = scale(windows)
        residual = self.sampler(normalized_windows)
        variants = (normalized_windows, normalized_windows - residual)
        logits = torch.stack([self.classifier.read(variant, scaling).logits for variant in variants])
        errors = [residual.abs().mean(WINDOW_AXES), residual.square().mean(WINDOW_AXES)]
        divergences = [_compute_js_divergence(logits / temperature) for temperature in (10, 40)]
        return torch.stack([*errors, *divergences], 1)


def _compute_js_divergence(logits: Tensor) -> Tensor:
    """Return each window's Jensen-Shannon divergence from (variant, window, class) `logits`."""
    log_probabilities = logits.log_softmax(2)
    log_mixture = (log_probabilities.exp().mean(0) + 1e-30).log()
    return (log_probabilities.exp() * (log_probabilities - log_mixture)).sum(2).mean(0)


METHOD = MagNet
