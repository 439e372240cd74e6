"""A universal perturbation that is replayed cyclically without time synchronization. A digital simulation.

Momentum PGD minimizes the log odds of the predicted labels, in expectation over training windows and
circular time shifts.
"""

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.loop import Step, anywhere, compute_gradient, run_projected_descent, sample_time_shifts
from noifi.attacks.update_rules import SignMomentum
from noifi.compute.batches import sample_windows
from noifi.compute.device import autocast_bf16, to_tensor
from noifi.compute.scaling import apply_perturbation
from noifi.models.contract import compute_log_odds


def shifted_universal(job: Job, *, steps: PositiveInt = 100, batch: PositiveInt = 16) -> np.ndarray:
    """Fit on `steps` batches of `batch` training windows, and return one randomly shifted copy per window."""
    training_windows = sample_windows(job.training_windows, 300, job.rng)
    windows = to_tensor(training_windows)
    labels = to_tensor(job.classifier.predict(training_windows))

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        batch_indices = to_tensor(job.rng.integers(len(windows), size=batch))
        shifted_perturbations = sample_time_shifts(perturbation, batch, job.rng)
        with autocast_bf16():
            logits = job.classifier(apply_perturbation(windows[batch_indices], shifted_perturbations))
        # The clamp zeroes the gradient of windows that are already confidently misclassified.
        loss = compute_log_odds(logits.float(), labels[batch_indices]).clamp_min(-3)
        return Step(compute_gradient(loss, latent), latent.new_zeros(1))

    universal_perturbation = run_projected_descent(
        compute_step,
        anywhere(windows[:1], job.eps),
        np.linspace(0.3, 0.03, steps).tolist(),
        update_rule=SignMomentum(decay=0.8),
        keep_last=True,
    ).perturbation
    return job.in_batches(
        lambda clean_windows, _: sample_time_shifts(universal_perturbation, len(clean_windows), job.rng)
    )


METHOD = Attack(shifted_universal, universal=True)
