"""AdaptivePGD from the NoiFi paper (section 5.4): maximize cross-entropy - weight * stealth term.

Against NoiFi, the stealth term is the discrepancy of the perturbation itself, as in the paper, so the noise
estimator (sampler) is not part of the objective. Against other detectors, it is the detector's score.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from noifi.adaptive.contract import Siege
from noifi.attacks.logit_scale import limit_margin
from noifi.attacks.loop import Outcome, Step, anywhere, compute_gradient
from noifi.compute.scaling import WINDOW_AXES, apply_perturbation


def adaptive_pgd(
    siege: Siege, *, weight: NonNegativeFloat = 1.0, step_size: PositiveFloat = 0.025
) -> Outcome:
    """Return, per window, the misclassified iterate with the lowest stealth term.

    `weight` multiplies the stealth term. `step_size` is the L-infinity norm of a step, in the units of eps.
    """
    detector = siege.detector

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        windows = siege.windows[indices]
        labels = siege.labels[indices]
        logits = siege.compute_logits(apply_perturbation(windows, perturbation))
        cross_entropy = functional.cross_entropy(limit_margin(logits), labels, reduction="none")
        classifier_gradient = compute_gradient(cross_entropy, latent, retain_graph=True)
        stealth_term, detector_gradient = siege.compute_eot_gradient(
            lambda draws: detector.score_perturbation(windows, perturbation, draws), latent
        )
        gradient = weight * detector_gradient - classifier_gradient
        linf_norm = gradient.abs().amax(WINDOW_AXES, keepdim=True).clamp_min(1e-30)
        return Step(gradient / linf_norm, stealth_term.where(logits.argmax(1) != labels, torch.inf))

    step_sizes = [step_size / siege.eps] * siege.steps
    return siege.run_with_restarts(compute_step, anywhere(siege.windows, siege.eps), step_sizes)


METHOD = adaptive_pgd
