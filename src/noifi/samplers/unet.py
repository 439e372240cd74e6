"""A small U-Net that predicts a window's noise. The default sampler.

It minimizes the mean squared error on Gaussian noise whose standard deviation is uniform in [0, `sigma`].
Skip connections bypass the bottleneck, so the residual of a clean window is much smaller than an
adversarial perturbation. The NoiFi paper's autoencoder does not achieve that on real CSI.
"""

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.optimise import train_module
from noifi.models.contract import Shape
from noifi.samplers.contract import Sampler, crop_randomly, sample_normalized_windows

_WIDTH = 32


class UNet(Sampler):
    seen_noise = ("gaussian",)

    def __init__(self, shape: Shape, *, steps: PositiveInt = 2500, sigma: PositiveFloat = 0.07) -> None:
        super().__init__(shape)
        self.steps = steps
        self.sigma = sigma
        self.enter = nn.Conv2d(4 * shape[0], _WIDTH, 3, padding=1)
        self.down = nn.ModuleList(nn.Conv2d(_WIDTH, _WIDTH, 3, stride=2, padding=1) for _ in range(2))
        self.up = nn.ModuleList(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1) for _ in range(3))
        self.leave = nn.Conv2d(_WIDTH, 4 * shape[0], 3, padding=1)

    def forward(self, normalized_windows: Tensor) -> Tensor:
        subcarrier_count, packet_count = normalized_windows.shape[-2:]
        padding = (0, -packet_count % 8, 0, -subcarrier_count % 8)
        padded = functional.pad(normalized_windows - 0.5, padding, mode="replicate")
        # Input gain 4 and output gain 1/8 bring signal and noise near magnitude 1, which speeds up training.
        skips = [self.enter(functional.pixel_unshuffle(4 * padded, 2)).relu_()]
        for down in self.down:
            skips.append(down(skips[-1]).relu_())
        hidden = self.up[0](skips.pop()).relu_()
        for up in list(self.up)[1:]:
            hidden = up(functional.interpolate(hidden, scale_factor=2.0) + skips.pop()).relu_()
        return functional.pixel_shuffle(self.leave(hidden), 2)[..., :subcarrier_count, :packet_count] / 8

    def fit(self, windows: np.ndarray, rng: np.random.Generator) -> None:
        def compute_loss(step: int) -> Tensor:
            clean = crop_randomly(sample_normalized_windows(windows, 8, rng), (48, 64), rng)
            noise = torch.randn_like(clean) * self.sigma * torch.rand_like(clean[:, :1, :1, :1])
            return functional.mse_loss(self(clean + noise).float(), noise) / self.sigma**2

        train_module(self, compute_loss, steps=self.steps, learning_rate=3e-3, description="train U-Net")


METHOD = UNet
