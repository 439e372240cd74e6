"""Per-window min-max normalization. Attack budgets and noise strengths are in normalized [0, 1] units."""

from typing import NamedTuple

import torch
from torch import Tensor

WINDOW_AXES = (-3, -2, -1)


class Scaling(NamedTuple):
    """Per-window minimum (`low`) and range (`span`), each of shape (window, 1, 1, 1)."""

    low: Tensor
    span: Tensor

    def denormalize(self, normalized_windows: Tensor) -> Tensor:
        """Map `normalized_windows` back to the original scale: `low + span * normalized_windows`."""
        return self.low + self.span * normalized_windows


def compute_scaling(windows: Tensor) -> Scaling:
    """Return the minimum and range of each window. The range is clamped to at least 1e-30."""
    low = windows.amin(WINDOW_AXES, keepdim=True)
    return Scaling(low, (windows.amax(WINDOW_AXES, keepdim=True) - low).clamp_min(1e-30))


def scale(windows: Tensor) -> tuple[Tensor, Scaling]:
    """Normalize each window to [0, 1] and return the result with the `Scaling` that inverts it.

    `windows` has axes (window, stream, subcarrier, packet).
    """
    scaling = compute_scaling(windows)
    return (windows - scaling.low) / scaling.span, scaling


def apply_perturbation(windows: Tensor, perturbation: Tensor) -> Tensor:
    """Return `windows + range * perturbation`, where `range` is each window's maximum minus its minimum.

    Both tensors have axes (window, stream, subcarrier, packet). Non-negative windows are clamped at zero.
    """
    low, span = compute_scaling(windows)
    # A window with negative values is standardised or in decibels, so it has no lower bound.
    return (windows + span * perturbation).clamp_min(torch.where(low >= 0, 0.0, -torch.inf))
