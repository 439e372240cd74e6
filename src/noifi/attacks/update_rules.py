"""Update rules that convert gradients into step directions for `run_projected_descent`.

A rule holds only hyperparameters. The descent loop creates the optimizer state and passes it to every call.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class UpdateRule(Protocol):
    def create_state(self, latent: Tensor) -> Tensor:
        """Return the initial optimizer state for `latent`, whose first axis is the window."""

    def compute_direction(self, state: Tensor, gradient_terms: tuple[Tensor, ...], indices: Tensor) -> Tensor:
        """Update `state` in place for the windows `indices` and return their step direction.

        The gradient is the sum of `gradient_terms`, each with one row per entry of `indices`.
        """


@dataclass(frozen=True)
class PlainGradient:
    """Stateless rule: `direction = -gradient`. The objective normalizes the gradient, e.g. by its sign."""

    def create_state(self, latent: Tensor) -> Tensor:
        return latent.new_empty(0)

    def compute_direction(self, state: Tensor, gradient_terms: tuple[Tensor, ...], indices: Tensor) -> Tensor:
        return -sum(gradient_terms[1:], start=gradient_terms[0])


@dataclass(frozen=True)
class SignMomentum:
    """`momentum = decay * momentum + gradient` and `direction = -sign(momentum)`."""

    decay: float

    def create_state(self, latent: Tensor) -> Tensor:
        return torch.zeros_like(latent)

    def compute_direction(self, state: Tensor, gradient_terms: tuple[Tensor, ...], indices: Tensor) -> Tensor:
        # Terms are added to the momentum from left to right. Another order rounds differently.
        momentum = sum(gradient_terms, start=self.decay * state[indices])
        state[indices] = momentum
        return -momentum.sign()


@dataclass(frozen=True)
class Adam:
    """Adam without bias correction, with the direction clamped to [-1, 1].

    `beta1` and `beta2` are the decay rates of the first and second moment estimates.
    """

    beta1: float
    beta2: float

    def create_state(self, latent: Tensor) -> Tensor:
        return latent.new_zeros((2, *latent.shape))

    def compute_direction(self, state: Tensor, gradient_terms: tuple[Tensor, ...], indices: Tensor) -> Tensor:
        gradient = sum(gradient_terms[1:], start=gradient_terms[0])
        moments = state[:, indices]
        first_moment, second_moment = moments
        first_moment.lerp_(gradient, 1 - self.beta1)
        second_moment.lerp_(gradient.square(), 1 - self.beta2)
        state[:, indices] = moments
        return (-first_moment / (second_moment.sqrt() + 1e-20)).clamp(-1, 1)


PLAIN_GRADIENT = PlainGradient()
