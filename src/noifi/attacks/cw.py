"""The minimum-L2 attack of Carlini and Wagner (2017), from torchattacks.

It minimizes ||delta||_2^2 + weight * max(margin, -confidence), where margin is the label's logit minus the
largest other logit.
"""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from noifi.attacks.contract import Attack, Job, compute_rms
from noifi.attacks.libraries import run_torchattacks


def cw(
    job: Job, *, steps: PositiveInt = 100, weight: PositiveFloat = 1.0, confidence: NonNegativeFloat = 0.0
) -> np.ndarray:
    """Run `max(steps, 10)` iterations.

    The attack has no budget, so a perturbation whose RMS exceeds `job.eps` is scaled down to `job.eps`.
    """
    perturbations = run_torchattacks(job, "CW", c=weight, kappa=confidence, steps=max(steps, 10), lr=0.01)
    rms = compute_rms(perturbations).reshape(-1, 1, 1, 1)
    return perturbations * job.eps / np.maximum(rms, job.eps)


METHOD = Attack(cw, norm="l2")
