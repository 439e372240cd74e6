"""Momentum PGD on the logit margin at increasing budgets, until the window is misclassified.

The result is then scaled down by bisection. Near the minimum budget, this outperforms `smallest`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.loop import Step, anywhere, compute_gradient, normalize_l1, run_projected_descent
from noifi.attacks.minimum_norm import bisect_scale
from noifi.attacks.update_rules import SignMomentum
from noifi.compute.scaling import apply_perturbation
from noifi.models.contract import Classifier, compute_margin

_UPDATE_RULE = SignMomentum(decay=0.5)
_EARLY_STOP_MARGIN = 0.01
_INITIAL_STEP_SIZE = 0.7
_FINAL_STEP_SIZE = 0.1


def ladder(
    job: Job, *, steps: PositiveInt = 20, budgets: Sequence[PositiveFloat] = (0.005, 0.01, 0.025)
) -> np.ndarray:
    """Run `steps` PGD steps at each of the `budgets` below `job.eps`, and finally at `job.eps`."""
    eps_schedule = sorted({min(budget, job.eps) for budget in (*budgets, job.eps)})

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        perturbations = torch.zeros_like(windows)
        remaining_indices = torch.arange(len(windows), device=windows.device)
        for eps in eps_schedule:
            if not len(remaining_indices):
                break
            perturbations[remaining_indices], is_misclassified = _run_momentum_pgd(
                job.classifier, windows[remaining_indices], labels[remaining_indices], eps, steps
            )
            remaining_indices = remaining_indices[~is_misclassified]
        return bisect_scale(job.classifier, windows, labels, perturbations.mul)

    return job.in_batches(attack_batch)


def _run_momentum_pgd(
    classifier: Classifier, windows: Tensor, labels: Tensor, eps: float, steps: int
) -> tuple[Tensor, Tensor]:
    """Return the perturbations and the mask of windows that stopped early as misclassified."""

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        margins = compute_margin(
            classifier(apply_perturbation(windows[indices], perturbation)), labels[indices]
        )
        return Step(normalize_l1(compute_gradient(margins, latent)), margins, margins < -_EARLY_STOP_MARGIN)

    step_sizes = np.geomspace(_INITIAL_STEP_SIZE, _FINAL_STEP_SIZE, steps).tolist()
    outcome = run_projected_descent(
        compute_step, anywhere(windows, eps), step_sizes, update_rule=_UPDATE_RULE
    )
    return outcome.perturbation, outcome.done_at >= 0


METHOD = Attack(ladder, minimal=True)
