"""The basic iterative method (Kurakin et al. 2017), from torchattacks.

delta <- clip(delta + alpha * sign(gradient of the cross-entropy), -eps, eps), starting from delta = 0.
"""

import numpy as np
from pydantic import PositiveInt

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import run_torchattacks


def bim(job: Job, *, steps: PositiveInt = 20) -> np.ndarray:
    """Run `steps` iterations with step size `alpha = 2.5 * eps / steps`."""
    return run_torchattacks(job, "BIM", eps=job.eps, alpha=2.5 * job.eps / steps, steps=steps)


METHOD = Attack(bim, access=("white", "black"))
