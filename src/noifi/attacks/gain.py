"""Minimum gain change that causes misclassification: x' = (1 + g) x, with one scalar g per window.

It has no effect on a model that normalizes its input.
"""

import numpy as np
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.minimum_norm import bisect_signed_scale
from noifi.compute.scaling import WINDOW_AXES


def gain(job: Job) -> np.ndarray:
    """Bisect over positive and negative gain changes that move no entry by more than `job.eps`."""

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        max_perturbation = job.eps * windows / windows.abs().amax(WINDOW_AXES, keepdim=True)
        return bisect_signed_scale(job.classifier, windows, labels, max_perturbation)

    return job.in_batches(attack_batch)


METHOD = Attack(gain, minimal=True)
