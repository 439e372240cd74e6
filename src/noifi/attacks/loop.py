"""The shared projected descent loop, composed from an objective, a constraint and an update rule.

Windows and perturbations have axes (window, stream, subcarrier, packet). Perturbations and `eps` are
fractions of each window's range.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from noifi.attacks.update_rules import PLAIN_GRADIENT, UpdateRule
from noifi.compute.device import autocast_bf16
from noifi.compute.scaling import WINDOW_AXES, apply_perturbation
from noifi.models.contract import compute_log_odds


@dataclass(frozen=True)
class Constraint:
    """The feasible set `size * parameterize(latent)`, where every entry of `latent` is in [-1, 1]."""

    latent_shape: tuple[int, ...]
    """The shape of one window's latent variable."""
    size: Tensor
    """The bound on each entry. Axis 0 is the window, and the other axes broadcast to the perturbation."""
    parameterize: Callable[[Tensor], Tensor] = torch.clone
    """A differentiable map from latent variables to unscaled perturbations."""


class Step(NamedTuple):
    """An objective's result at the current iterate, with one row per active window."""

    gradient: Tensor | tuple[Tensor, ...]
    """The gradient with respect to the latent variable, or terms that the update rule adds in order.

    For `PlainGradient`, the objective normalizes it so that every entry is in [-1, 1].
    """
    loss: Tensor
    """The value by which iterates are ranked. The lowest is returned."""
    done: Tensor | None = None
    """The mask of windows that stop early."""


Objective = Callable[[Tensor, Tensor, Tensor], Step]
"""`objective(perturbation, latent, indices)`, where `indices` selects the active windows of the batch."""


class Outcome(NamedTuple):
    """The result of a descent, with one row per window."""

    perturbation: Tensor
    cost: Tensor
    """The lowest `Step.loss`."""
    done_at: Tensor
    """The index of the step at which the window stopped early, or -1."""


def run_projected_descent(
    objective: Objective,
    constraint: Constraint,
    step_sizes: list[float],
    *,
    update_rule: UpdateRule = PLAIN_GRADIENT,
    restarts: int = 1,
    random_start: bool = False,
    keep_last: bool = False,
) -> Outcome:
    """Run projected gradient descent and return the lowest-loss iterate per window.

    Args:
        objective: Returns the gradient and the loss of the windows that have not stopped early.
        constraint: The feasible set.
        step_sizes: One step size per iteration, as a fraction of `constraint.size`.
        update_rule: Converts gradients into step directions. Its state persists across restarts.
        restarts: The maximum number of runs. Every run after the first starts at a uniformly random point.
        random_start: Whether the first run also starts at a random point instead of zero.
        keep_last: Whether to return the final iterate instead, and skip its forward pass.
    """
    size = constraint.size
    latent_shape = (len(size), *constraint.latent_shape)
    optimizer_state = update_rule.create_state(size.new_zeros(latent_shape))

    def run_once(is_random_start: bool) -> Outcome:
        latent = size.new_zeros(latent_shape)
        if is_random_start:
            latent.uniform_(-1, 1)
        best_latent = latent.clone()
        best_loss = size.new_full((len(size),), torch.inf)
        done_at = torch.full_like(best_loss, -1, dtype=torch.long)
        # The extra iteration with step size 0 only evaluates the final iterate.
        for step_index, step_size in enumerate(step_sizes if keep_last else [*step_sizes, 0.0]):
            indices = (done_at < 0).nonzero()[:, 0]
            if not len(indices):
                break
            active_latent = latent[indices].requires_grad_()
            with torch.enable_grad():
                perturbation = size[indices] * constraint.parameterize(active_latent)
                step = objective(perturbation, active_latent, indices)
            active_latent = active_latent.detach()
            loss = step.loss.detach().float()
            is_improved = loss < best_loss[indices]
            best_latent[indices[is_improved]] = active_latent[is_improved]
            best_loss[indices[is_improved]] = loss[is_improved]
            gradient_terms = step.gradient if isinstance(step.gradient, tuple) else (step.gradient,)
            direction = update_rule.compute_direction(optimizer_state, gradient_terms, indices)
            latent[indices] = (active_latent + step_size * direction).clamp(-1, 1)
            if step.done is not None:
                done_at[indices[step.done]] = step_index
        return Outcome(
            size * constraint.parameterize(latent if keep_last else best_latent), best_loss, done_at
        )

    best_outcome = run_once(random_start)
    for _ in range(restarts - 1):
        if (best_outcome.done_at >= 0).all():
            break
        outcome = run_once(is_random_start=True)
        is_improved = outcome.cost < best_outcome.cost
        for best_values, new_values in zip(best_outcome, outcome, strict=True):
            best_values[is_improved] = new_values[is_improved]
    return best_outcome


def compute_gradient(values: Tensor, inputs: Tensor, *, retain_graph: bool = False) -> Tensor:
    """Return the gradient of `values.sum()` with respect to `inputs`."""
    return torch.autograd.grad(values.sum(), inputs, retain_graph=retain_graph)[0]


def fool(
    classifier: Callable[[Tensor], Tensor],
    windows: Tensor,
    labels: Tensor,
    constraint: Constraint,
    steps: int,
    *,
    step_size: float | None = None,
    direction: Callable[[Tensor], Tensor] = torch.sign,
    random_start: bool = False,
    keep_last: bool = False,
) -> Tensor:
    """Minimize the log odds of `labels` with `steps` steps of PGD, and return the perturbations of `windows`.

    `step_size` is a fraction of the budget and defaults to `2.5 / steps`. `direction` normalizes the
    gradient. See `run_projected_descent` for the other arguments.
    """

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        with autocast_bf16():
            logits = classifier(apply_perturbation(windows[indices], perturbation)).float()
            loss = compute_log_odds(logits, labels[indices])
        return Step(direction(compute_gradient(loss, latent)), loss)

    step_sizes = [step_size or 2.5 / steps] * steps
    return run_projected_descent(
        compute_step, constraint, step_sizes, random_start=random_start, keep_last=keep_last
    ).perturbation


def normalize_rms(values: Tensor) -> Tensor:
    """Divide `values` by their root mean square over the last three axes."""
    return values / values.square().mean(WINDOW_AXES, keepdim=True).sqrt().clamp_min(1e-20)


def normalize_l1(values: Tensor) -> Tensor:
    """Divide `values` by their mean absolute value over the last three axes."""
    return values / values.abs().mean(WINDOW_AXES, keepdim=True).clamp_min(1e-30)


def anywhere(windows: Tensor, eps: float) -> Constraint:
    """Return the L-infinity ball of radius `eps`, in which each entry of `windows` varies independently."""
    return Constraint(tuple(windows.shape[1:]), torch.full_like(windows[:, :1, :1, :1], eps))


def on_grid(windows: Tensor, eps: float, rows: int, packets: int) -> Constraint:
    """Constrain perturbations to bilinear interpolations of a `rows` x `packets` grid bounded by `eps`.

    `rows` and `packets` are the grid sizes along the subcarrier and packet axes of `windows`.
    """

    def interpolate_grid(latent: Tensor) -> Tensor:
        return functional.interpolate(latent, size=windows.shape[-2:], mode="bilinear")

    return Constraint((windows.shape[1], rows, packets), anywhere(windows, eps).size, interpolate_grid)


def make_smooth_constraint(
    windows: Tensor, eps: float, subcarrier_step: int = 4, packet_step: int = 8
) -> Constraint:
    """Return `on_grid` with one grid point per `subcarrier_step` subcarriers and `packet_step` packets."""
    subcarrier_count, packet_count = windows.shape[-2:]
    return on_grid(
        windows, eps, max(1, subcarrier_count // subcarrier_step), max(1, packet_count // packet_step)
    )


def make_static_constraint(windows: Tensor, eps: float) -> Constraint:
    """Constrain perturbations of `windows` to be constant along the packet axis and bounded by `eps`."""
    return on_grid(windows, eps, windows.shape[-2], 1)


def sample_time_shifts(perturbation: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Return `count` copies of `perturbation` (batch size 1), each with a random circular time shift."""
    shifts = rng.integers(perturbation.shape[-1], size=count)
    return torch.cat([perturbation.roll(int(shift), -1) for shift in shifts])


Form = Literal["free", "smooth", "static"]
CONSTRAINT_FACTORIES: dict[Form, Callable[[Tensor, float], Constraint]] = {
    "free": anywhere,
    "smooth": make_smooth_constraint,
    "static": make_static_constraint,
}
