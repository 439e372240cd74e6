"""The high-frequency sub-detector of noifi-plus, which classifies statistics of a window's residual.

A gradient-based perturbation saturates its bound and is concentrated where the classifier is sensitive.
Permuting its entries or its Fourier phases destroys one of these properties. The statistics measure both,
and a small MLP uses them to distinguish perturbations from their matched controls.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.batches import map_windows, sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.optimise import train_module
from noifi.compute.scaling import WINDOW_AXES, scale
from noifi.core.progress import track_progress
from noifi.detectors.plus.channel import fit_noise_subspace_filter, split_motion
from noifi.detectors.plus.examples import ATTACK_FRACTION, TrainingExampleGenerator
from noifi.models.contract import Shape

# Autocorrelation lags as (subcarriers, packets).
_SHORT_LAGS = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0))
_MAX_PERIOD = 32
_STATISTIC_COUNT = 42
# Each filter passes the directions in which benign motion is below this fraction of the range.
_FILTER_NOISE_LEVELS = {"residual_filter": 0.03, "grain_filter": 0.012}
# The training noise on each statistic, as a fraction of its standard deviation.
_JITTER_FRACTION = 0.03


class HighFrequencyScorer(nn.Module):
    """Maps (window, stream, subcarrier, packet) amplitudes in [0, 1] to each window's log odds of attack."""

    residual_filter: Tensor
    grain_filter: Tensor
    """The filter that precedes the second difference in time."""
    period: Tensor
    """An additional autocorrelation lag in packets: the classifier's patch length, if one is detected."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        # The filters span all streams: one stream may be full-rank, but the streams are correlated.
        for name in _FILTER_NOISE_LEVELS:
            self.register_buffer(name, torch.eye(shape[0] * shape[1]))
        self.register_buffer("period", torch.tensor(4))
        self._cache_period()
        self.register_load_state_dict_post_hook(HighFrequencyScorer._cache_period)
        self.network = nn.Sequential(
            nn.BatchNorm1d(_STATISTIC_COUNT, affine=False, momentum=0.02),
            nn.Linear(_STATISTIC_COUNT, 96),
            nn.ReLU(),
            nn.Linear(96, 64),
            nn.ReLU(),
            nn.Linear(64, 1),
        )

    def _cache_period(self, *_: object) -> None:
        """Copy `period` to an int, because `torch.export` cannot slice by the value of a tensor."""
        self._period_packets = int(self.period)

    def compute_residual(self, normalized_windows: Tensor) -> Tensor:
        """Return the motion component with the benign subspace removed, in the shape of the input."""
        return _apply_filter(self.residual_filter, split_motion(normalized_windows)[1])

    def compute_statistics(self, normalized_windows: Tensor) -> Tensor:
        """Return the (window, statistic) input of the MLP."""
        motion = split_motion(normalized_windows)[1]
        filtered = _apply_filter(self.grain_filter, motion)
        # The second difference in time suppresses nearly all real motion.
        second_difference = filtered[..., 2:] - 2 * filtered[..., 1:-1] + filtered[..., :-2]
        residual = _apply_filter(self.residual_filter, motion)
        period = self._period_packets
        return torch.cat([_summarize_noise(residual, period), _summarize_noise(second_difference, period)], 1)

    def forward(self, normalized_windows: Tensor) -> Tensor:
        return self.network(self.compute_statistics(normalized_windows))[:, 0]

    def fit(self, generator: TrainingExampleGenerator, example_count: int) -> None:
        """Fit the filters and the period, then train the MLP on `example_count` examples from `generator`."""
        benign = sample_windows(generator.windows, max(30, len(generator.windows) // 2), generator.rng)
        motion = _stack_streams(split_motion(scale(to_tensor(benign))[0])[1])
        for name, noise_level in _FILTER_NOISE_LEVELS.items():
            setattr(self, name, fit_noise_subspace_filter(motion, noise_level))
        if period := detect_patch_period(to_tensor(generator.white_box_perturbations)):
            self.period.fill_(period)
            self._cache_period()
        attack_mask = np.arange(example_count) % 5 < 5 * ATTACK_FRACTION
        batch_masks = np.array_split(attack_mask, math.ceil(example_count / 50))
        statistics = torch.cat(
            [
                map_windows(
                    lambda windows: self.compute_statistics(scale(windows)[0]),
                    generator.generate_batch(batch_mask),
                )
                for batch_mask in track_progress(batch_masks, "compute example statistics")
            ]
        )
        targets = statistics.new_tensor(attack_mask)
        jitter = _JITTER_FRACTION * statistics.std(0)

        def compute_loss(step: int) -> Tensor:
            indices = torch.randint(example_count, (128,))
            # The statistics differ in the third significant digit, which bf16 does not preserve.
            with torch.autocast(statistics.device.type, enabled=False):
                logits = self.network(statistics[indices] + jitter * torch.randn_like(statistics[indices]))
                return functional.binary_cross_entropy_with_logits(logits[:, 0], targets[indices])

        train_module(
            self.network,
            compute_loss,
            steps=example_count // 3,
            learning_rate=5e-3,
            description="train high-frequency scorer",
        )


def _stack_streams(motion: Tensor) -> Tensor:
    return motion.flatten(1, 2)[:, None]


def _apply_filter(matrix: Tensor, motion: Tensor) -> Tensor:
    return (matrix @ _stack_streams(motion)).reshape(-1, *map(int, motion.shape[1:]))


def detect_patch_period(perturbations: Tensor) -> int | None:
    """Return the period in packets of the autocorrelation of `perturbations`, or None if it has none.

    Perturbations against a model that splits time into patches are nearly white, but periodic in the patch.
    """
    motion = split_motion(perturbations)[1]
    lags = range(min(2 * _MAX_PERIOD, motion.shape[3] // 2) + 2)
    correlations = [float(_compute_autocorrelation(motion, 0, lag).mean()) for lag in lags]
    peak_lags = [
        lag
        for lag in lags[1:-1]
        if correlations[lag] - max(correlations[lag - 1], correlations[lag + 1]) > 0.05 * correlations[0]
    ]
    for lag in peak_lags:
        # Powers of two result from a CNN's pooling, which the default lags cover.
        is_power_of_two = lag & (lag - 1) == 0
        # A peak without a second harmonic does not indicate a period.
        if not is_power_of_two and 2 * lag in peak_lags:
            return lag
    return None


def _summarize_noise(noise: Tensor, period: int) -> Tensor:
    """Return (window, 21): log power, then scale-invariant moments, autocorrelations and pooled powers."""
    power = _compute_mean(noise * noise) + 1e-10
    standardized = noise * power.rsqrt().view(-1, 1, 1, 1)
    magnitude = standardized.abs()
    squared = standardized * standardized
    mean_magnitude = _compute_mean(magnitude)
    envelope = magnitude - mean_magnitude.view(-1, 1, 1, 1)
    envelope_power = _compute_mean(envelope * envelope) + 1e-6
    subcarrier_count, packet_count = map(int, noise.shape[2:])
    noise_kernels = ((subcarrier_count, 1), (1, 16), (4, 4))
    envelope_kernels = ((1, packet_count), (subcarrier_count, 1), (4, 4), (8, 16))
    pooled_maps = [_pool_average(standardized, *kernel) for kernel in noise_kernels]
    pooled_maps += [_pool_average(envelope, *kernel) for kernel in envelope_kernels]
    lags = (*_SHORT_LAGS, (0, period), (0, 2 * period))
    return torch.stack(
        [
            power.log(),
            mean_magnitude,
            (_compute_mean(squared * squared) + 1e-6).log(),
            _compute_mean((magnitude + 0.05).log()),
            *(_compute_autocorrelation(standardized, *lag) for lag in lags),
            *(_compute_autocorrelation(envelope, *lag) / envelope_power for lag in _SHORT_LAGS[:3]),
            *((_compute_mean(pooled * pooled) + 1e-6).log() for pooled in pooled_maps),
        ],
        1,
    )


def _compute_mean(values: Tensor) -> Tensor:
    return values.mean(WINDOW_AXES)


def _pool_average(values: Tensor, kernel_height: int, kernel_width: int) -> Tensor:
    kernel = (min(kernel_height, int(values.shape[2])), min(kernel_width, int(values.shape[3])))
    return functional.avg_pool2d(values, kernel)


def _compute_autocorrelation(values: Tensor, subcarrier_lag: int, packet_lag: int) -> Tensor:
    subcarrier_count, packet_count = map(int, values.shape[2:])
    subcarrier_lag = min(subcarrier_lag, subcarrier_count - 1)
    packet_lag = min(packet_lag, packet_count - 1)
    shifted = values[..., subcarrier_lag:, packet_lag:]
    unshifted = values[..., : subcarrier_count - subcarrier_lag, : packet_count - packet_lag]
    return _compute_mean(shifted * unshifted)
