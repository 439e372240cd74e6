"""Minimum constant offset that causes misclassification: x' = x + c, with one scalar c per window.

It has no effect on a model that normalizes its input.
"""

import numpy as np
import torch
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.minimum_norm import bisect_signed_scale


def offset(job: Job) -> np.ndarray:
    """Bisect over offsets between `-job.eps` and `job.eps`."""

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        return bisect_signed_scale(job.classifier, windows, labels, torch.full_like(windows, job.eps))

    return job.in_batches(attack_batch)


METHOD = Attack(offset, minimal=True)
