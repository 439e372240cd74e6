"""PGD on a time-invariant perturbation: one offset per stream and subcarrier. A digital simulation."""

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.loop import fool, make_static_constraint


def static(job: Job, *, steps: PositiveInt = 20) -> np.ndarray:
    """Optimize the offsets with `steps` PGD steps."""

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        return fool(job.classifier, windows, labels, make_static_constraint(windows, job.eps), steps)

    return job.in_batches(attack_batch)


METHOD = Attack(static)
