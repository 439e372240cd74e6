"""PGD with L2-normalized gradient steps and projection onto an L2 ball, from torchattacks."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import run_torchattacks


def pgd_l2(
    job: Job, *, steps: PositiveInt = 20, share: Annotated[float, Field(gt=0, le=1)] = 0.25
) -> np.ndarray:
    """Run `steps` iterations with radius `share * eps * sqrt(entries per window)`.

    `share = 1` gives FGSM's L2 norm. The default still causes misclassification and is harder to detect.
    """
    radius = share * job.eps * float(np.sqrt(job.windows[0].size))
    return run_torchattacks(job, "PGDL2", eps=radius, alpha=2.5 * radius / steps, steps=steps)


METHOD = Attack(pgd_l2, norm="l2")
