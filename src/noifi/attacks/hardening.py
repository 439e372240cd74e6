"""Adversarial training (Madry et al. 2018), applied as fine-tuning of a trained classifier."""

import numpy as np
from torch import Tensor

from noifi.attacks.loop import anywhere, fool
from noifi.compute.scaling import apply_perturbation
from noifi.models.contract import Network
from noifi.models.training import train_classifier


def harden_classifier(
    network: Network,
    windows: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
    *,
    eps: float,
    epochs: int,
    steps: int,
    batch: int,
    rate: float,
) -> None:
    """Fine-tune `network` in place for `epochs` epochs on PGD examples generated from `windows`.

    `windows` has axes (window, stream, subcarrier, packet). `eps` is the final L-infinity budget, `steps`
    the number of PGD steps per batch, `batch` the batch size and `rate` the learning rate.
    """

    def attack_batch(clean_windows: Tensor, batch_labels: Tensor, progress_fraction: float) -> Tensor:
        # Ramp up the budget: at the full eps, the initial loss is high enough to destroy the trained weights.
        constraint = anywhere(clean_windows, eps * min(1.0, 0.1 + 3 * progress_fraction))
        network.eval().requires_grad_(False)
        perturbation = fool(
            network,
            clean_windows,
            batch_labels,
            constraint,
            steps,
            step_size=max(1.25 / steps, 0.75),
            random_start=True,
            keep_last=True,
        )
        network.train().requires_grad_(True)
        return apply_perturbation(clean_windows, perturbation)

    train_classifier(
        network,
        windows,
        labels,
        rng,
        epochs=epochs,
        batch_size=batch,
        learning_rate=rate,
        augment=attack_batch,
    )
