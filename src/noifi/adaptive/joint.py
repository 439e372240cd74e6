"""A joint attack on the classifier, the detector and, for a `CombinedDetector`, the robust classifier.

1. Screening: a cheap attack on one network excludes the windows on which even that attack fails. For a
   `CombinedDetector`, the network is the robust classifier, and screening selects reachable target labels.
2. Joint optimization: momentum PGD on a weighted sum of one L1-normalized gradient per constraint. Each
   weight increases while its constraint is violated and decreases while it is satisfied.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from noifi.adaptive.combined_detector import CombinedDetector
from noifi.adaptive.contract import Siege
from noifi.attacks.loop import Outcome, Step, anywhere, compute_gradient, normalize_l1, run_projected_descent
from noifi.attacks.update_rules import SignMomentum
from noifi.compute.device import autocast_bf16
from noifi.compute.scaling import apply_perturbation
from noifi.models.contract import compute_log_odds, compute_margin

_MAX_SCREENED_LABELS = 9
_MAX_TARGET_LABELS = 3
# In logits. Screening stops once the margin is below the negative of this value.
_EARLY_STOP_MARGIN = 2.0
# A window gets the joint optimization if screening reaches a margin below these limits. The limit is
# higher for a non-robust classifier, whose logits are less smooth.
_MAX_ROBUST_CLASSIFIER_MARGIN = 0.3
_MAX_CLASSIFIER_MARGIN = 2.0
# Required logit margin of the incorrect label, so that rounding differences do not change the prediction.
_MIN_MARGIN = 0.01


def joint(siege: Siege) -> Outcome:
    """Return the lowest-loss perturbation per window. Windows that fail screening get zero and cost inf."""
    costs = siege.windows.new_full((len(siege.windows),), torch.inf)
    done_at = torch.full_like(costs, -1, dtype=torch.long)
    best_outcome = Outcome(torch.zeros_like(siege.windows), costs, done_at)
    for labels, is_feasible in _screen_labels(siege):
        indices = (is_feasible & (best_outcome.done_at < 0)).nonzero()[:, 0]
        if not len(indices):
            continue
        outcome = _optimize_joint_loss(replace(siege, windows=siege.windows[indices], labels=labels[indices]))
        is_improved = outcome.cost < best_outcome.cost[indices]
        for best_values, new_values in zip(best_outcome, outcome, strict=True):
            best_values[indices[is_improved]] = new_values[is_improved]
    return best_outcome


def _screen_labels(siege: Siege) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield `(labels, is_feasible)` pairs of shape (window,), in order of increasing margin.

    For a `CombinedDetector`, `labels` are target labels. Otherwise the attack is untargeted, and they are
    the true labels.
    """
    detector = siege.detector
    if not isinstance(detector, CombinedDetector):
        min_log_odds = _estimate_min_margin(
            siege,
            lambda windows, labels: compute_log_odds(siege.compute_logits(windows).float(), labels),
            siege.labels,
        )
        yield siege.labels, min_log_odds < _MAX_CLASSIFIER_MARGIN
        return
    logits = detector.robust_classifier(siege.windows).scatter(1, siege.labels[:, None].long(), -torch.inf)
    candidate_labels = logits.topk(min(_MAX_SCREENED_LABELS, logits.shape[1] - 1)).indices.T
    min_margins = torch.stack(
        [_estimate_min_margin(siege, detector.score_disagreement, labels) for labels in candidate_labels]
    )
    sorted_margins, order = min_margins.sort(0)
    target_labels = candidate_labels.gather(0, order)[:_MAX_TARGET_LABELS]
    is_feasible = sorted_margins[:_MAX_TARGET_LABELS] < _MAX_ROBUST_CLASSIFIER_MARGIN
    yield from zip(target_labels, is_feasible, strict=True)


def _estimate_min_margin(
    siege: Siege, margin_function: Callable[[Tensor, Tensor], Tensor], labels: Tensor
) -> Tensor:
    """Return the minimum of `margin_function(windows, labels)` per window over a short momentum PGD run."""

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        with autocast_bf16():
            margins = margin_function(
                apply_perturbation(siege.windows[indices], perturbation), labels[indices]
            )
        return Step(normalize_l1(compute_gradient(margins, latent)), margins, margins < -_EARLY_STOP_MARGIN)

    step_sizes = np.geomspace(2 / 3, 1 / 6, max(5, siege.steps // 3)).tolist()
    constraint = anywhere(siege.windows, siege.eps)
    return run_projected_descent(
        compute_step, constraint, step_sizes, update_rule=SignMomentum(decay=0.5)
    ).cost


def _optimize_joint_loss(siege: Siege) -> Outcome:
    """Minimize the total constraint violation. `siege.labels` are labels from `_screen_labels`."""
    combined_detector = siege.detector if isinstance(siege.detector, CombinedDetector) else None
    detector = combined_detector.detector if combined_detector else siege.detector
    threshold = combined_detector.threshold if combined_detector else 0.0
    # A targeted attack maximizes the label's margin, and an untargeted attack minimizes it.
    margin_sign = -1 if combined_detector else 1
    weights = siege.windows.new_ones(len(siege.windows), 3 if combined_detector else 2)

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        candidates = apply_perturbation(siege.windows[indices], perturbation)
        labels = siege.labels[indices]
        logits = siege.compute_logits(candidates)
        # One entry per constraint: the classifier, the robust classifier if there is one, the detector.
        gradient_list = [
            compute_gradient(margin_sign * compute_log_odds(logits, labels), latent, retain_graph=True)
        ]
        violation_list = [margin_sign * compute_margin(logits, labels) + _MIN_MARGIN]
        if combined_detector:
            disagreement = combined_detector.score_disagreement(candidates, labels) - siege.safe_score
            gradient_list.append(compute_gradient(disagreement, latent, retain_graph=True))
            violation_list.append(disagreement)

        def compute_hinge_loss(draws: Tensor) -> Tensor:
            return (
                (detector.compute_component_scores(candidates, draws) - threshold - siege.safe_score)
                .relu()
                .sum(1)
            )

        hinge_loss, detector_gradient = siege.compute_eot_gradient(compute_hinge_loss, latent, is_hinge=True)
        gradients = torch.stack([*gradient_list, detector_gradient], 1).detach()
        violations = torch.stack([*violation_list, hinge_loss], 1).detach()
        weights[indices] *= torch.where(violations > 0, 1.2, 0.8)
        weights[indices] = (weights[indices] / weights[indices].amax(1, keepdim=True)).clamp_min(0.02)
        gradient = torch.einsum("wc,wc...->w...", weights[indices], normalize_l1(gradients))
        loss = violations.relu().sum(1).where(violations[:, 0] <= 0, torch.inf)
        return Step(gradient, loss, loss <= 0)

    step_sizes = np.geomspace(1 / 3, 1 / 24, siege.steps).tolist()
    constraint = anywhere(siege.windows, siege.eps)
    return siege.run_with_restarts(compute_step, constraint, step_sizes, SignMomentum(decay=0.6))


METHOD = joint
