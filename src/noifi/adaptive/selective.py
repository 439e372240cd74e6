"""Selective and Orthogonal PGD (Bryniarski et al. 2022), differentiating through the entire detector.

No weight balances the two objectives. A correctly classified window descends the log odds of its label, and
a misclassified window descends the detector's score.
"""

import numpy as np
import torch
from torch import Tensor

from noifi.adaptive.contract import Siege
from noifi.attacks.loop import Constraint, Outcome, Step, anywhere, compute_gradient
from noifi.compute.scaling import WINDOW_AXES, apply_perturbation
from noifi.models.contract import compute_log_odds, compute_margin

# The logit margin beyond the decision boundary at which a window counts as misclassified.
_MIN_MARGIN = 0.05


def run_selective_pgd(siege: Siege, constraint: Constraint, *, orthogonalize: bool) -> Outcome:
    """Return, per window, the misclassified iterate with the lowest detector score under `constraint`.

    If `orthogonalize` is true, each gradient's component along the other gradient is removed.
    """
    detector = siege.detector

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        windows = siege.windows[indices]
        labels = siege.labels[indices]
        logits = siege.compute_logits(apply_perturbation(windows, perturbation))
        is_misclassified = compute_margin(logits, labels) < -_MIN_MARGIN
        classifier_gradient = compute_gradient(compute_log_odds(logits, labels), latent)
        # The detector costs several forward passes, so it runs only on windows that use its gradient.
        needs_score = torch.ones_like(is_misclassified) if orthogonalize else is_misclassified
        scores = torch.zeros_like(logits[:, 0])
        detector_gradient = torch.zeros_like(latent)
        if needs_score.any():
            scored_latent = latent[needs_score].detach().requires_grad_()
            bounds = constraint.size[indices][needs_score]
            candidates = apply_perturbation(
                windows[needs_score], bounds * constraint.parameterize(scored_latent)
            )
            scores[needs_score], detector_gradient[needs_score] = siege.compute_eot_gradient(
                lambda draws: detector.score(candidates, draws), scored_latent
            )
        if orthogonalize:
            # Simultaneous assignment: both projections use the original gradients.
            classifier_gradient, detector_gradient = (
                _remove_component(classifier_gradient, detector_gradient),
                _remove_component(detector_gradient, classifier_gradient),
            )
        gradient = torch.where(is_misclassified.view(-1, 1, 1, 1), detector_gradient, classifier_gradient)
        loss = scores.where(is_misclassified, torch.inf)
        return Step(gradient.sign(), loss, is_misclassified & (scores <= siege.safe_score))

    # Large initial steps reach the bound quickly, and small final steps converge between the two objectives.
    step_sizes = np.geomspace(1 / 4, 1 / 24, siege.steps).tolist()
    return siege.run_with_restarts(compute_step, constraint, step_sizes)


def _remove_component(vector: Tensor, direction: Tensor) -> Tensor:
    """Subtract from `vector` its projection onto `direction`, per window."""
    dot_product = (vector * direction).sum(WINDOW_AXES, keepdim=True)
    squared_norm = direction.square().sum(WINDOW_AXES, keepdim=True).clamp_min(1e-30)
    return vector - direction * dot_product / squared_norm


def selective(siege: Siege) -> Outcome:
    """Run Selective PGD in the L-infinity ball of radius `siege.eps`."""
    return run_selective_pgd(siege, anywhere(siege.windows, siege.eps), orthogonalize=False)


METHOD = selective
