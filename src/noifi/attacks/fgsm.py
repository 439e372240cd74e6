"""The fast gradient sign method (Goodfellow et al. 2015), from torchattacks."""

import numpy as np

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import run_torchattacks


def fgsm(job: Job) -> np.ndarray:
    """Return `eps * sign(gradient of the cross-entropy)`, clipped to each window's range."""
    return run_torchattacks(job, "FGSM", eps=job.eps)


METHOD = Attack(fgsm, access=("white", "black"))
