"""PGD on a low-frequency perturbation, bilinearly interpolated from a coarse grid. A digital simulation."""

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.loop import fool, make_smooth_constraint


def smooth(
    job: Job, *, steps: PositiveInt = 20, row_step: PositiveInt = 4, packet_step: PositiveInt = 8
) -> np.ndarray:
    """Run `steps` PGD steps with one grid point per `row_step` subcarriers and `packet_step` packets."""

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        constraint = make_smooth_constraint(windows, job.eps, row_step, packet_step)
        return fool(job.classifier, windows, labels, constraint, steps)

    return job.in_batches(attack_batch)


METHOD = Attack(smooth)
