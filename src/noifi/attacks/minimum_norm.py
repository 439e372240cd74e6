"""Searches for the minimum-norm perturbation that causes misclassification, which is the hardest to detect.

Windows and perturbations have axes (window, stream, subcarrier, packet).
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from noifi.attacks.loop import Constraint, Step, compute_gradient, run_projected_descent
from noifi.compute.scaling import WINDOW_AXES, apply_perturbation
from noifi.models.contract import Classifier, compute_margin

# Required logit margin beyond the decision boundary, so that another batch or runtime gives the same label.
_MIN_MARGIN = 0.005
_BISECTION_STEPS = 7
# Partial steps towards the linearized boundary follow its curvature and end at a smaller norm.
_STEP_FRACTION = 0.5
# In logits. The overshoot grows geometrically, so that no window stalls before the boundary.
_INITIAL_OVERSHOOT = 0.1
_FINAL_OVERSHOOT = 3.0
_CLIPPED_FRACTION = 0.001


def run_deepfool(
    classifier: Classifier,
    windows: Tensor,
    labels: Tensor,
    constraint: Constraint,
    steps: int,
    norm: Literal["linf", "l2"],
) -> Tensor:
    """Run a variant of DeepFool (Moosavi-Dezfooli et al. 2016) under `constraint` and return perturbations.

    Each of at most `steps` steps moves towards the linearized decision boundary, along the steepest descent
    direction for `norm`. The result is scaled down by `bisect_scale`, and is zero where the attack fails.
    """
    overshoots = iter(np.geomspace(_INITIAL_OVERSHOOT, _FINAL_OVERSHOOT, steps + 1).tolist())

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        # Use fp32: the bf16 rounding error of a window is about as large as these perturbations.
        margins = compute_margin(
            classifier(apply_perturbation(windows[indices], perturbation)), labels[indices]
        )
        gradient = compute_gradient(margins, latent)
        # Mask entries that already saturate the bound in the descent direction.
        gradient = gradient * (latent.detach() * gradient.sign() > -1)
        direction = gradient.sign() if norm == "linf" else _clip_outliers(gradient)
        margin_decrease = (_STEP_FRACTION * margins.detach().relu() + next(overshoots)).view(-1, 1, 1, 1)
        directional_derivative = (gradient * direction).sum(WINDOW_AXES, keepdim=True).clamp_min(1e-30)
        step_length = margin_decrease / directional_derivative
        return Step((step_length * direction).clamp(-1, 1), margins, margins < -2 * _MIN_MARGIN)

    perturbations = run_projected_descent(compute_step, constraint, [1.0] * steps).perturbation
    return bisect_scale(classifier, windows, labels, lambda factor: factor * perturbations)


@torch.no_grad()
def bisect_scale(
    classifier: Classifier, windows: Tensor, labels: Tensor, make_perturbation: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return `make_perturbation(factor)` for the minimum `factor` in (0, 1] that causes misclassification.

    `factor` has shape (window, 1, 1, 1). The result is zero for windows not misclassified at `factor = 1`.
    """
    low = torch.zeros_like(windows[:, :1, :1, :1])
    high = torch.ones_like(low)
    is_feasible = (
        compute_margin(classifier(apply_perturbation(windows, make_perturbation(high))), labels)
        < -_MIN_MARGIN
    )
    indices = is_feasible.nonzero()[:, 0]
    for _ in range(_BISECTION_STEPS if len(indices) else 0):
        midpoint = (low + high) / 2
        logits = classifier(apply_perturbation(windows[indices], make_perturbation(midpoint)[indices]))
        is_misclassified = compute_margin(logits, labels[indices]) < -_MIN_MARGIN
        high[indices[is_misclassified]] = midpoint[indices[is_misclassified]]
        low[indices[~is_misclassified]] = midpoint[indices[~is_misclassified]]
    return make_perturbation(high) * is_feasible.view(-1, 1, 1, 1)


def bisect_signed_scale(
    classifier: Classifier, windows: Tensor, labels: Tensor, max_perturbation: Tensor
) -> Tensor:
    """Return the minimum-norm multiple of `max_perturbation` that causes misclassification, or zero.

    The factor is searched in [-1, 1] for each window.
    """
    positive = bisect_scale(classifier, windows, labels, max_perturbation.mul)
    negative = bisect_scale(classifier, windows, labels, (-max_perturbation).mul)
    positive_norm = positive.abs().amax(WINDOW_AXES, keepdim=True)
    negative_norm = negative.abs().amax(WINDOW_AXES, keepdim=True)
    # A norm of zero means that the search in that direction failed.
    use_positive = (negative_norm == 0) | ((positive_norm > 0) & (positive_norm <= negative_norm))
    return torch.where(use_positive, positive, negative)


def _clip_outliers(gradient: Tensor) -> Tensor:
    """Clip the largest entries of each window's `gradient`.

    Min-max normalization concentrates the gradient on a window's minimum and maximum, where it is valid
    only for a very small step.
    """
    magnitudes = gradient.abs().flatten(1)
    entry_count = magnitudes.shape[1]
    clipped_count = min(entry_count, 3 + int(_CLIPPED_FRACTION * entry_count))
    limit = magnitudes.topk(clipped_count).values[:, -1].view(-1, 1, 1, 1)
    return gradient.clamp(-limit, limit)
