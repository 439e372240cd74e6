"""The training loop shared by classifiers and learned samplers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from noifi.compute.device import autocast_bf16
from noifi.core.progress import track_progress


def train_module(
    module: nn.Module,
    compute_loss: Callable[[int], Tensor],
    *,
    steps: int,
    learning_rate: float,
    description: str,
) -> None:
    """Train `module` for `steps` steps with AdamW and a one-cycle schedule that peaks at `learning_rate`.

    `compute_loss(step)` returns the scalar loss, and `description` labels the progress bar. On return,
    `module` is in evaluation mode with its parameters frozen.
    """
    module.train().requires_grad_(True)
    optimiser = torch.optim.AdamW(module.parameters(), learning_rate, fused=True)
    # OneCycleLR divides by zero if its warm-up lasts a single step, so `total_steps` is at least 10.
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, total_steps=max(steps, 10))
    for step in track_progress(range(steps), description):
        with autocast_bf16():
            loss = compute_loss(step)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        scheduler.step()
    optimiser.zero_grad()
    module.eval().requires_grad_(False)


class StridedConv2d(nn.Conv2d):
    """Strided convolution with correct weight gradients under bf16 autocast for inputs of width 1."""

    def forward(self, feature_maps: Tensor) -> Tensor:
        if not self.training or feature_maps.shape[3] > 1:
            return super().forward(feature_maps)
        # For inputs of width 1, PyTorch's bf16 kernel leaves part of the weight gradient uninitialised.
        with torch.autocast("cpu", enabled=False):
            return super().forward(feature_maps.float())
