"""Adversarial training of the robust classifier (the second opinion) in its pooled feature space.

Each feature may change by eps, which covers every input perturbation of L-infinity norm up to eps. Half of
the loss is on clean features, so that classes separated only by motion smaller than eps are still learned.
Features have axes (window, time segment, channel).
"""

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from noifi.attacks.loop import Constraint, Step, compute_gradient, run_projected_descent
from noifi.compute.batches import map_windows
from noifi.compute.device import seed_torch, to_tensor
from noifi.compute.optimise import train_module
from noifi.compute.scaling import scale
from noifi.models.contract import compute_log_odds
from noifi.models.second_opinion import SecondOpinion

_BATCH_SIZE = 64
_MAX_STEPS = 2500
_MAX_WINDOWS = 6000
_EPS_WARMUP_FRACTION = 1 / 3
# With a single step from the clean features, longer training only causes gradient masking.
_ATTACK_STEP_SIZES = [1.25, 0.6]
_MIN_STD = 0.01
_NEIGHBOUR_COUNT = 8
# Standard deviation of the time shifts, as a fraction of the window length.
_TIME_WARP_STD = 0.05
# Below this leave-one-out nearest-neighbour accuracy, prototypes only memorize the training windows.
_MIN_NEIGHBOUR_ACCURACY = 0.75


def train_robust_classifier(
    network: SecondOpinion,
    windows: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
    *,
    epochs: PositiveInt = 120,
    eps: PositiveFloat = 0.03,
) -> list[float]:
    """Adversarially train `network` in place with budget `eps` and return the mean loss of each epoch.

    `windows` has axes (window, stream, subcarrier, packet). At most 6,000 are sampled, and `epochs` is
    reduced so that training takes at most 2,500 steps.
    """
    sample_indices = seed_torch(rng).permutation(len(windows))[:_MAX_WINDOWS]
    features = map_windows(lambda batch: network.compute_view(scale(batch)[0]), windows)[
        sample_indices
    ].contiguous()
    sample_labels = to_tensor(labels[sample_indices]).long()
    _initialize_network(network, features, sample_labels)
    augmenter = _FeatureAugmenter(network, features, sample_labels)
    steps_per_epoch = max(1, len(features) // _BATCH_SIZE)
    epochs = min(epochs, _MAX_STEPS // steps_per_epoch)
    batch_indices = []
    for _ in range(epochs):
        batch_indices.extend(np.array_split(rng.permutation(len(features)), steps_per_epoch))
    losses = []

    def compute_loss(step: int) -> Tensor:
        clean_features = augmenter.augment_batch(to_tensor(batch_indices[step]))
        batch_labels = sample_labels[batch_indices[step]]

        def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
            attack_loss = compute_log_odds(
                network.compute_logits(clean_features + perturbation), batch_labels
            )
            return Step(compute_gradient(attack_loss, latent).sign(), attack_loss)

        budget = eps * min(1, step / len(batch_indices) / _EPS_WARMUP_FRACTION)
        constraint = Constraint(clean_features.shape[1:], torch.full_like(clean_features[:, :1, :1], budget))
        perturbations = run_projected_descent(
            compute_step, constraint, _ATTACK_STEP_SIZES, random_start=True, keep_last=True
        ).perturbation
        logits = network.compute_logits(torch.cat([clean_features, clean_features + perturbations]))
        loss = functional.cross_entropy(logits, batch_labels.repeat(2))
        losses.append(loss.item())
        return loss

    train_module(
        network, compute_loss, steps=len(batch_indices), learning_rate=1e-2, description="second opinion"
    )
    return np.reshape(losses, (epochs, -1)).mean(1).tolist()


@torch.no_grad()
def _initialize_network(network: SecondOpinion, features: Tensor, labels: Tensor) -> None:
    """Initialize each class's prototypes from its first `features`, which are in random order.

    Disable the prototypes if the nearest-neighbour accuracy is below `_MIN_NEIGHBOUR_ACCURACY`.
    """
    features = network.standardize_view(features)
    points = features.flatten(1)
    for label, prototypes in enumerate(network.prototypes.split(network.prototypes_per_class)):
        class_points = points[labels == label]
        if len(class_points):
            prototypes.copy_(class_points[torch.arange(len(prototypes)) % len(class_points)])
    nearest_indices = torch.cdist(points, points).fill_diagonal_(torch.inf).argmin(1)
    if (labels[nearest_indices] == labels).float().mean() < _MIN_NEIGHBOUR_ACCURACY:
        network.uses_prototypes.fill_(False)
        # The classes must then differ in motion. Standardize the speed channels, which are otherwise too
        # small to learn from relative to the static channel response.
        speeds = features[..., network.mean_channel_count :].mean(1)
        network.still_centre[network.mean_channel_count :] = speeds.mean(0)
        network.still_spread[network.mean_channel_count :] = speeds.std(0).clamp_min(_MIN_STD)


class _FeatureAugmenter:
    """Generates plausible features: time-warped motion with a slightly changed static channel response."""

    def __init__(self, network: SecondOpinion, features: Tensor, labels: Tensor) -> None:
        self.static_components = features.mean(1, keepdim=True)
        self.dynamic_components = features - self.static_components
        profiles = network.standardize_view(self.static_components)[:, 0, : network.mean_channel_count]
        distances = torch.cdist(profiles, profiles).masked_fill_(labels[:, None] != labels, torch.inf)
        distances, nearest_indices = distances.topk(min(_NEIGHBOUR_COUNT, len(features)), largest=False)
        # If a class has too few windows, pad the neighbour list with the window itself.
        self.neighbour_indices = nearest_indices.where(distances.isfinite(), nearest_indices[:, :1])

    def augment_batch(self, indices: Tensor) -> Tensor:
        """Return randomly augmented features of the windows `indices`.

        The static component is interpolated towards a neighbour of the same class, and shifted by a Gaussian
        multiple of the offset between a random window and one of its neighbours.
        """
        weight_template = self.static_components.new_empty(len(indices), 1, 1)
        random_indices = torch.randint_like(indices, len(self.static_components))
        interpolation = torch.rand_like(weight_template) * self._sample_neighbour_offsets(indices)
        drift = torch.randn_like(weight_template) * self._sample_neighbour_offsets(random_indices)
        static_components = self.static_components[indices] + interpolation + drift
        return static_components + _warp_time(self.dynamic_components[indices])

    def _sample_neighbour_offsets(self, indices: Tensor) -> Tensor:
        ranks = torch.randint_like(indices, self.neighbour_indices.shape[1])
        neighbour_indices = self.neighbour_indices[indices, ranks]
        return self.static_components[neighbour_indices] - self.static_components[indices]


def _warp_time(features: Tensor) -> Tensor:
    """Apply a random piecewise-linear time warp to `features` (knots at the start, middle and end)."""
    window_count, length, _ = features.shape
    times = torch.arange(length, device=features.device)
    knots = torch.randn(window_count, 1, 3, device=features.device)
    shifts = functional.interpolate(
        _TIME_WARP_STD * length * knots, length, mode="linear", align_corners=True
    )
    warped_times = (times + shifts).clamp(0, length - 1).transpose(1, 2)
    interpolation_weights = (1 - (warped_times - times).abs()).relu()
    return interpolation_weights @ features
