"""Gradient-free attack that moves a window towards the nearest training window of another class.

delta = clip(reference - window, -t * eps, t * eps) in normalized units, for the minimum t in (0, 1] that
causes misclassification.
"""

import numpy as np
import torch
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.minimum_norm import bisect_scale
from noifi.compute.batches import sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import scale

_MAX_REFERENCE_WINDOWS = 1000


def transplant(job: Job) -> np.ndarray:
    """Return one perturbation per window, which is zero where t = 1 does not cause misclassification."""
    training_windows = sample_windows(job.training_windows, _MAX_REFERENCE_WINDOWS, job.rng)
    references = scale(to_tensor(training_windows))[0]
    reference_labels = to_tensor(job.classifier.predict(training_windows))

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        normalized_windows = scale(windows)[0]
        distances = torch.cdist(normalized_windows.flatten(1), references.flatten(1))
        nearest_indices = distances.masked_fill(labels[:, None] == reference_labels, torch.inf).argmin(1)
        difference = references[nearest_indices] - normalized_windows

        def clip_difference(factor: Tensor) -> Tensor:
            return difference.clamp(-factor * job.eps, factor * job.eps)

        return bisect_scale(job.classifier, windows, labels, clip_difference)

    return job.in_batches(attack_batch)


METHOD = Attack(transplant, minimal=True)
