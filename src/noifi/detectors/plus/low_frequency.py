"""The low-frequency sub-detector of noifi-plus, which detects smooth and static perturbations.

A denoiser treats such perturbations as signal. A real channel is low-rank along the subcarrier axis, so
whitening that axis amplifies the edges of a piecewise-constant perturbation, which a small CNN detects.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.device import get_device, to_tensor
from noifi.compute.optimise import train_module
from noifi.compute.scaling import WINDOW_AXES
from noifi.detectors.plus.channel import fit_zca_whitener, split_motion
from noifi.detectors.plus.examples import ATTACK_FRACTION, TrainingExampleGenerator
from noifi.detectors.plus.low_frequency_examples import LowFrequencyExampleGenerator, downsample_packets
from noifi.models.contract import Shape

_BATCH_SIZE = 24
# Limits the whitening gain in directions whose standard deviation is below this fraction of the range.
_NOISE_LEVEL = 0.002


class LowFrequencyScorer(nn.Module):
    """Maps (window, stream, subcarrier, packet) amplitudes in [0, 1] to each window's log odds of attack."""

    profile_whitener: Tensor
    motion_whitener: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("profile_whitener", torch.eye(shape[1]))
        self.register_buffer("motion_whitener", torch.eye(shape[1]))
        # A position embedding, with which the CNN learns where edges are benign, such as between antennas.
        self.places = nn.Parameter(0.3 * torch.randn(1, 2, shape[1], 1))
        self.body = nn.Sequential(
            *build_conv_block(6 * shape[0] + 2, 16, (1, 2)),
            *build_conv_block(16, 24, (2, 2)),
            *build_conv_block(24, 32, (2, 2)),
            *build_conv_block(32, 32, (1, 1)),
        )
        self.head = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, normalized_windows: Tensor) -> Tensor:
        return self._compute_logits(downsample_packets(normalized_windows))

    def _compute_logits(self, downsampled: Tensor) -> Tensor:
        with torch.autocast(downsampled.device.type, enabled=False):
            profile, motion = split_motion(downsampled)
            differences = profile - torch.cat([profile[:, :, :1], profile[:, :, :-1]], 2)
            position_embedding = self.places.expand(downsampled.shape[0], -1, -1, -1)
            # The constant factors bring each input channel to a magnitude of about 1.
            static = torch.cat(
                [self.profile_whitener @ profile, 20 * differences, 4 * profile, position_embedding], 1
            )
            whitened = self.motion_whitener @ motion
            standardized = whitened * (whitened.square().mean(WINDOW_AXES, keepdim=True) + 1e-9).rsqrt()
            static = _apply_softsign(static)
            dynamic = _apply_softsign(torch.cat([whitened, 30 * motion, standardized], 1))
        inputs = torch.cat([static.expand(-1, -1, -1, downsampled.shape[3]), dynamic], 1)
        maps = self.body(inputs.contiguous(memory_format=torch.channels_last))
        return self.head(torch.cat([maps.mean((2, 3)), maps.amax((2, 3)) / 3], 1))[:, 0]

    def fit(self, generator: TrainingExampleGenerator, steps: int) -> None:
        """Fit the whitening matrices on the benign windows of `generator`, then train for `steps` steps."""
        low_frequency_generator = LowFrequencyExampleGenerator(generator)
        profiles, motions = split_motion(to_tensor(low_frequency_generator.clean_windows))
        self.profile_whitener = fit_zca_whitener(profiles, _NOISE_LEVEL)
        self.motion_whitener = fit_zca_whitener(motions, _NOISE_LEVEL)
        attack_mask = np.arange(_BATCH_SIZE) < ATTACK_FRACTION * _BATCH_SIZE
        targets = torch.tensor(attack_mask, dtype=torch.float32, device=get_device())

        def compute_loss(step: int) -> Tensor:
            batch = to_tensor(low_frequency_generator.generate_batch(attack_mask))
            return functional.binary_cross_entropy_with_logits(self._compute_logits(batch).float(), targets)

        train_module(
            self, compute_loss, steps=steps, learning_rate=5e-3, description="train low-frequency scorer"
        )


def _apply_softsign(values: Tensor) -> Tensor:
    """Bound `values` to (-4, 4), so that one large movement cannot dominate the window."""
    return values / (1 + values.abs() / 4)


def build_conv_block(in_channels: int, out_channels: int, stride: tuple[int, int]) -> list[nn.Module]:
    """Return a 3 x 3 convolution, batch normalization and ReLU."""
    return [
        nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    ]
