"""An attack on noifi-plus, and on any detector whose score is the maximum of several components.

The gradient of a maximum covers one component at a time, so an alternating attack lowers one component and
raises another. This attack minimizes both terms of

    log_odds(label) + weight * sum_k max(component_k - safe_score, 0)

with momentum, after L1-normalizing the gradient of each. Per window, `weight` increases while the window is
misclassified and decreases otherwise.
"""

import numpy as np
import torch
from torch import Tensor

from noifi.adaptive.contract import Siege
from noifi.attacks.loop import Outcome, Step, anywhere, compute_gradient, normalize_l1
from noifi.attacks.update_rules import SignMomentum
from noifi.compute.scaling import apply_perturbation
from noifi.models.contract import compute_log_odds, compute_margin


def every_part(siege: Siege) -> Outcome:
    """Return, per window, the misclassified iterate with the lowest hinge loss."""
    detector = siege.detector
    detector_weights = torch.full_like(siege.windows[:, :1, :1, :1], 0.5)

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        candidates = apply_perturbation(siege.windows[indices], perturbation)
        labels = siege.labels[indices]
        logits = siege.compute_logits(candidates)
        is_misclassified = compute_margin(logits, labels) < 0
        classifier_gradient = compute_gradient(compute_log_odds(logits, labels), latent, retain_graph=True)
        hinge_loss, detector_gradient = siege.compute_eot_gradient(
            lambda draws: (
                (detector.compute_component_scores(candidates, draws) - siege.safe_score).relu().sum(1)
            ),
            latent,
        )
        weight_factors = torch.where(is_misclassified, 1.4, 0.85).view(-1, 1, 1, 1)
        detector_weights[indices] = (detector_weights[indices] * weight_factors).clamp(0.05, 20)
        gradient_terms = (
            normalize_l1(classifier_gradient),
            detector_weights[indices] * normalize_l1(detector_gradient),
        )
        loss = hinge_loss.where(is_misclassified, torch.inf)
        return Step(gradient_terms, loss, is_misclassified & (hinge_loss <= 0))

    step_sizes = np.geomspace(1 / 3, 1 / 24, siege.steps).tolist()
    constraint = anywhere(siege.windows, siege.eps)
    return siege.run_with_restarts(compute_step, constraint, step_sizes, SignMomentum(decay=0.6))


METHOD = every_part
