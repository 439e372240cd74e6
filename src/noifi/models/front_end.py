"""Differentiable preprocessing layers that can precede any network.

A front end is part of the classifier, so attacks, detectors and guards all run through it.
"""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.scaling import Scaling
from noifi.core.errors import NoifiError

FrontEnd = Literal["none", "motion", "static"]
_MAX_LAG_COUNT = 12
_MAX_FRAME_COUNT = 32
# Lower bound on a packet's gain, as a fraction of the window's range. Avoids 0 / 0 on all-zero packets.
_MIN_GAIN = 0.05
# Fraction of a packet's mean amplitude. Smaller changes are suppressed, and larger ones log-compressed.
_NOISE_FLOOR = 0.01
# Brings the output to the magnitude of a normalized window, which the networks expect.
_OUTPUT_DIVISOR = 4
# Time-warp augmentation during training, as fractions of the window length.
_MAX_TIME_STRETCH = 0.2
_MAX_TIME_SHIFT = 0.12
# Fraction of the largest variance. Keeps whitening from amplifying directions of near-zero variance.
_RIDGE = 1e-6


class Motion(nn.Module):
    """Maps windows to the channel's change per time lag, with axes (window, stream, lag, frame).

    Each packet is divided by its mean amplitude, which removes its gain. With d the mean squared difference
    over subcarriers between two packets `lag` apart, the output is log(1 + d / 0.01^2) / 4, averaged per
    frame. The static channel response cancels in the difference, and the mean over subcarriers removes
    the environment's frequency selectivity.
    """

    earlier_indices: Tensor
    later_indices: Tensor

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        stream_count, _, packet_count = shape
        max_lag = max(1, packet_count // 2)
        lags = np.unique(np.geomspace(1, max_lag, _MAX_LAG_COUNT).round().astype(int))[:, None]
        self.frame_length = math.ceil(packet_count / _MAX_FRAME_COUNT)
        self.output_shape = (stream_count, len(lags), math.ceil(packet_count / self.frame_length))
        earlier_indices = np.arange(packet_count) - lags // 2
        later_indices = earlier_indices + lags
        for name, indices in ("earlier_indices", earlier_indices), ("later_indices", later_indices):
            clipped_indices = torch.tensor(indices.clip(0, packet_count - 1).ravel())
            self.register_buffer(name, clipped_indices, persistent=False)

    def forward(self, normalized_windows: Tensor, scaling: Scaling) -> Tensor:
        variants = _split_variants(normalized_windows, scaling)
        amplitudes = (variants + scaling.low / scaling.span).flatten(0, 1)
        gains = amplitudes.abs().mean(2, keepdim=True).clamp_min(_MIN_GAIN)
        packets = (amplitudes / gains).transpose(2, 3)
        later_packets = packets.index_select(2, self.later_indices)
        earlier_packets = packets.index_select(2, self.earlier_indices)
        mean_squares = (later_packets - earlier_packets).square().mean(3)
        mean_squares = mean_squares.reshape(-1, *self.output_shape[:2], normalized_windows.shape[3])
        maps = torch.log1p(mean_squares / _NOISE_FLOOR**2) / _OUTPUT_DIVISOR
        maps = functional.avg_pool2d(maps, (1, self.frame_length), ceil_mode=True)
        return _warp_time(maps) if self.training else maps


class Static(nn.Module):
    """Maps windows to their mean packet (window, stream, subcarrier, 1), whitened over the training set.

    This keeps the static channel response that `Motion` removes. ZCA whitening amplifies its fine structure,
    which is constant through a person's session regardless of the activity. The output discriminates
    sessions, so it identifies people only on the day of recording.
    """

    moments: Tensor
    """Running sum of [1, x]^T [1, x] over the mean packets x of all training batches."""
    centre: Tensor
    whitener: Tensor

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.output_shape = (*shape[:2], 1)
        dimension = shape[0] * shape[1]
        self.register_buffer("moments", torch.zeros(dimension + 1, dimension + 1, dtype=torch.float64))
        self.register_buffer("centre", torch.zeros(dimension))
        self.register_buffer("whitener", torch.eye(dimension))

    def forward(self, normalized_windows: Tensor, scaling: Scaling) -> Tensor:
        normalized_means = _split_variants(normalized_windows, scaling).mean(4, keepdim=True)
        mean_packets = scaling.denormalize(normalized_means).reshape(-1, self.centre.shape[0])
        # bf16 lacks the precision for the small differences that whitening amplifies.
        with torch.autocast(normalized_windows.device.type, enabled=False):
            if self.training:
                self._update_statistics(mean_packets.detach())
            whitened = (mean_packets - self.centre) @ self.whitener
            return whitened.reshape(-1, *self.output_shape) / _OUTPUT_DIVISOR

    def _update_statistics(self, mean_packets: Tensor) -> None:
        # With a leading column of ones, one product accumulates the count, sums and second moments.
        augmented = functional.pad(mean_packets.double(), (1, 0), value=1)
        self.moments += augmented.T @ augmented
        averages = self.moments / self.moments[0, 0]
        mean = averages[0, 1:]
        covariance = averages[1:, 1:] - torch.outer(mean, mean)
        eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
        standard_deviations = (eigenvalues + _RIDGE * eigenvalues[-1]).clamp_min(1e-30).sqrt()
        self.centre = mean.float()
        self.whitener = (eigenvectors / standard_deviations @ eigenvectors.T).float()


_LAYER_CLASSES: dict[str, type[Motion | Static]] = {"motion": Motion, "static": Static}


def get_front_end_class(name: str) -> type[Motion | Static]:
    """Return the layer class of front end `name`. The caller handles "none", which has no layer."""
    if name not in _LAYER_CLASSES:
        raise NoifiError(f"front_end: unknown name {name!r} (allowed: none, {', '.join(_LAYER_CLASSES)})")
    return _LAYER_CLASSES[name]


def _split_variants(normalized_windows: Tensor, scaling: Scaling) -> Tensor:
    """Reshape to (variant, window, stream, subcarrier, packet), so that `scaling` broadcasts."""
    batch_size = scaling.low.shape[0]
    return normalized_windows.float().reshape(-1, batch_size, *normalized_windows.shape[1:])


def _warp_time(maps: Tensor) -> Tensor:
    """Randomly stretch and shift the frame axis, because onset time and speed vary between people."""
    frame_count = maps.shape[3]
    stretch, shift = 2 * torch.rand(2, len(maps), 1, 1, 1, device=maps.device) - 1
    offsets = torch.arange(frame_count, device=maps.device) - frame_count / 2
    positions = offsets * (1 + _MAX_TIME_STRETCH * stretch) + frame_count * (0.5 + _MAX_TIME_SHIFT * shift)
    indices = positions.round().long().clamp(0, frame_count - 1)
    return maps.gather(3, indices.expand_as(maps))
