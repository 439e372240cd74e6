"""The NoiFi paper's denoising autoencoder (section 4.2). The residual is input minus reconstruction.

It has six strided convolutions, two linear layers around a latent vector of size 1024, and six transposed
convolutions. Details that the paper omits follow the same authors' NoiSec implementation: the channel
widths, batch normalization, and no ReLU on the latent vector (`rectify_code=False`). That implementation
trains for up to 250 epochs. `sigma` is the standard deviation of the Gaussian training noise.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.optimise import StridedConv2d, train_module
from noifi.models.contract import Shape
from noifi.samplers.contract import Sampler, sample_normalized_windows

_WIDTHS = (16, 32, 64, 128, 128, 256)
_DOWNSAMPLING_FACTOR = 2 ** len(_WIDTHS)
_LATENT_SIZE = 1024
_BATCH_SIZE = 16


class Bottleneck(Sampler):
    seen_noise = ("gaussian",)

    def __init__(
        self,
        shape: Shape,
        *,
        epochs: PositiveInt = 30,
        sigma: PositiveFloat = 0.05,
        rectify_code: bool = False,
    ) -> None:
        super().__init__(shape)
        self.epochs = epochs
        self.sigma = sigma
        feature_map_shape = (
            _WIDTHS[-1],
            math.ceil(shape[1] / _DOWNSAMPLING_FACTOR),
            math.ceil(shape[2] / _DOWNSAMPLING_FACTOR),
        )
        flattened_size = math.prod(feature_map_shape)
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise((shape[0], *_WIDTHS)):
            layers += [
                StridedConv2d(in_channels, out_channels, 3, 2, 1),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(inplace=True),
            ]
        layers += [
            nn.Flatten(),
            nn.Linear(flattened_size, _LATENT_SIZE),
            nn.ReLU() if rectify_code else nn.Identity(),
            nn.Linear(_LATENT_SIZE, flattened_size),
            nn.Unflatten(1, feature_map_shape),
        ]
        for in_channels, out_channels in pairwise((*reversed(_WIDTHS), shape[0])):
            layers += [
                nn.BatchNorm2d(in_channels),
                nn.ReLU(inplace=True),
                nn.ConvTranspose2d(in_channels, out_channels, 3, 2, 1, 1),
            ]
        self.autoencoder = nn.Sequential(*layers)

    def forward(self, normalized_windows: Tensor) -> Tensor:
        subcarrier_count, packet_count = normalized_windows.shape[-2:]
        return (
            normalized_windows
            - 0.5
            - self.autoencoder(normalized_windows - 0.5)[..., :subcarrier_count, :packet_count] / 4
        )

    def fit(self, windows: np.ndarray, rng: np.random.Generator) -> None:
        def compute_loss(step: int) -> Tensor:
            clean = sample_normalized_windows(windows, _BATCH_SIZE, rng)
            noisy = (clean + self.sigma * torch.randn_like(clean)).clamp(0, 1)
            return functional.mse_loss(self(noisy).float(), noisy - clean)

        steps = self.epochs * max(1, len(windows) // _BATCH_SIZE)
        train_module(self, compute_loss, steps=steps, learning_rate=2e-3, description="train autoencoder")


METHOD = Bottleneck
