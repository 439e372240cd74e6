"""One gain per subcarrier and packet, shared by all antennas, as modified pilot symbols would cause.

x' = x (1 + g). The bound on g is chosen so that no entry changes by more than eps times the window's
range. A digital simulation, which is physically meaningful only for amplitudes on a linear scale.
"""

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.loop import Constraint, fool
from noifi.compute.scaling import WINDOW_AXES


def multiplicative(job: Job, *, steps: PositiveInt = 20) -> np.ndarray:
    """Optimize the gains with `steps` PGD steps."""
    stream_count, subcarrier_count, packet_count = job.windows.shape[1:]
    latent_shape = (1, subcarrier_count // job.antennas, packet_count)

    def repeat_across_antennas(gains: Tensor) -> Tensor:
        return gains.repeat(1, stream_count, job.antennas, 1)

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        bounds = job.eps * windows / windows.abs().amax(WINDOW_AXES, keepdim=True)
        constraint = Constraint(latent_shape, bounds, repeat_across_antennas)
        return fool(job.classifier, windows, labels, constraint, steps)

    return job.in_batches(attack_batch)


METHOD = Attack(multiplicative)
