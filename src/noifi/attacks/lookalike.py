"""Class-mean shift: move a window's time average towards that of a similar class, using the full budget.

delta = clip(time average of the reference - time average of the window, -eps, eps), where the reference is
the nearest training window of the other class. The attack uses no gradient and adds no high-frequency
residual, so it affects every model that depends on the static channel response, including robust ones.
"""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.compute.batches import map_windows, sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import apply_perturbation, scale

_MAX_REFERENCE_WINDOWS = 1000
_MAX_CANDIDATE_CLASSES = 6


def compute_class_shifts(job: Job) -> tuple[Tensor, Tensor]:
    """Find, for each window of `job` and each class, the training window with the nearest time average.

    Return the shifts to them, clipped to `job.eps`, with shape (window, class, stream, subcarrier, 1), and
    the L2 distances, with shape (window, class).
    """
    reference_windows = sample_windows(job.training_windows, _MAX_REFERENCE_WINDOWS, job.rng)
    reference_means = map_windows(_compute_time_average, reference_windows)
    window_means = map_windows(_compute_time_average, job.windows)
    reference_labels = to_tensor(job.classifier.predict(reference_windows))
    distances = torch.cdist(window_means.flatten(1), reference_means.flatten(1))
    class_minima = [
        distances.masked_fill(reference_labels != label, torch.inf).min(1)
        for label in range(len(job.classes))
    ]
    min_distances = torch.stack([minimum.values for minimum in class_minima], 1)
    nearest_indices = torch.stack([minimum.indices for minimum in class_minima], 1)
    shifts = reference_means[nearest_indices] - window_means[:, None]
    return shifts.clamp(-job.eps, job.eps), min_distances


def _compute_time_average(windows: Tensor) -> Tensor:
    return scale(windows)[0].mean(3, keepdim=True)


@torch.no_grad()
def lookalike(job: Job, *, rank: PositiveInt = 1) -> np.ndarray:
    """Return, per window, the `rank`-th nearest class shift that causes misclassification, or zero."""
    shifts, distances = compute_class_shifts(job)
    perturbations = np.zeros(job.windows.shape, np.float32)
    for index, label in enumerate(job.labels):
        sorted_classes = distances[index].argsort()
        candidate_classes = sorted_classes[sorted_classes != label][:_MAX_CANDIDATE_CLASSES]
        candidate_shifts = shifts[index, candidate_classes]
        logits = job.classifier(
            apply_perturbation(to_tensor(job.windows[index : index + 1]), candidate_shifts)
        )
        successful_shifts = candidate_shifts[logits.argmax(1) != label]
        if len(successful_shifts) >= rank:
            perturbations[index] = successful_shifts[rank - 1].cpu().numpy()
    return perturbations


METHOD = Attack(lookalike)
