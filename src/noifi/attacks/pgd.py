"""Projected gradient descent (Madry et al. 2018), from torchattacks.

delta <- clip(delta + alpha * sign(gradient of the cross-entropy), -eps, eps), from a uniformly random start.
"""

import numpy as np
from pydantic import PositiveInt

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import run_torchattacks


def pgd(job: Job, *, steps: PositiveInt = 20) -> np.ndarray:
    """Run `steps` iterations with step size `alpha = 2.5 * eps / steps`."""
    return run_torchattacks(job, "PGD", eps=job.eps, alpha=2.5 * job.eps / steps, steps=steps)


METHOD = Attack(pgd, access=("white", "black"))
