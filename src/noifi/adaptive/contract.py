"""The interface of adaptive attacks: `attack(siege, **options) -> Outcome`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from noifi.attacks.loop import Constraint, Objective, Outcome, run_projected_descent
from noifi.attacks.update_rules import PLAIN_GRADIENT, UpdateRule
from noifi.compute.device import to_tensor
from noifi.detectors.contract import Detector


@dataclass(frozen=True)
class Siege:
    """The inputs of an adaptive attack on one batch of windows."""

    detector: Detector
    windows: Tensor
    """Unnormalized clean windows with axes (window, stream, subcarrier, packet)."""
    labels: Tensor
    eps: float
    """The L-infinity budget, as a fraction of each window's range."""
    steps: int
    draws: int
    """The number of samples of the detector's randomness to average over per step."""
    restarts: int
    """The maximum number of runs, including the first."""
    safe_score: float
    """Early-stopping score. The attack stops at `score <= safe_score`, which leaves a margin below the
    threshold for the detector's randomness."""
    rng: np.random.Generator
    temperature: float = 1.0
    """The divisor that gives the classifier's logits an ordinary scale."""

    def compute_logits(self, windows: Tensor) -> Tensor:
        """Return the classifier's logits (window, class) for `windows`, divided by `temperature`."""
        return self.detector.classifier(windows) / self.temperature

    def compute_eot_gradient(
        self, compute_score: Callable[[Tensor], Tensor], latent: Tensor, *, is_hinge: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Average over the detector's randomness (expectation over transformation, EOT).

        Return the mean of `compute_score(draws)`, with shape (window,), and its gradient with respect to
        `latent`. If `is_hinge` is true, scores of zero have no gradient, so an all-zero batch skips the
        backward pass.
        """
        draw_spec = self.detector.draws
        draw_count = self.draws if all(draw_spec.shape) else 1
        mean_score = latent.new_zeros(len(latent))
        mean_gradient = torch.zeros_like(latent)
        for _ in range(draw_count):
            scores = compute_score(to_tensor(draw_spec.sample_values(self.rng, len(latent))))
            mean_score += scores.detach() / draw_count
            if not is_hinge or scores.any():
                (gradient,) = torch.autograd.grad(scores.sum(), latent, retain_graph=draw_count > 1)
                mean_gradient += gradient / draw_count
        return mean_score, mean_gradient

    def run_with_restarts(
        self,
        objective: Objective,
        constraint: Constraint,
        step_sizes: list[float],
        update_rule: UpdateRule = PLAIN_GRADIENT,
    ) -> Outcome:
        """Call `run_projected_descent` with `restarts` runs: one from zero, the others from random points."""
        return run_projected_descent(
            objective, constraint, step_sizes, update_rule=update_rule, restarts=self.restarts
        )
