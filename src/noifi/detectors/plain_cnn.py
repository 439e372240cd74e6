"""A baseline for the architecture of noifi-plus: a plain CNN trained on the same examples.

The score is the CNN's log odds of attack for the min-max scaled window.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.device import to_tensor
from noifi.compute.optimise import train_module
from noifi.compute.scaling import scale
from noifi.detectors.plus.examples import ATTACK_FRACTION, SelfTrainedDetector, TrainingExampleGenerator
from noifi.detectors.plus.low_frequency import build_conv_block
from noifi.detectors.plus.low_frequency_examples import LowFrequencyExampleGenerator

_WIDTHS = (16, 32, 32, 64)
_HIGH_FREQUENCY_BATCH_SIZE = 19
_LOW_FREQUENCY_BATCH_SIZE = 5
_MIN_EXAMPLE_COUNT = 100
_MAX_ENTRIES_IN_MEMORY = 210_000_000


class PlainCnn(SelfTrainedDetector):
    def build_networks(self) -> None:
        blocks = (
            build_conv_block(in_channels, out_channels, (2, 2))
            for in_channels, out_channels in pairwise((self.shape[0], *_WIDTHS))
        )
        self.body = nn.Sequential(*(layer for block in blocks for layer in block))
        self.head = nn.Linear(2 * _WIDTHS[-1], 1)

    def train_networks(self, generator: TrainingExampleGenerator) -> None:
        """Train for `self.steps` steps on batches that mix high-frequency and low-frequency examples."""
        max_example_count = max(_MIN_EXAMPLE_COUNT, _MAX_ENTRIES_IN_MEMORY // math.prod(self.shape))
        example_count = min(self.example_count, max_example_count)
        attack_mask = np.arange(example_count) % 5 < 5 * ATTACK_FRACTION
        low_frequency_generator = LowFrequencyExampleGenerator(generator, full_size=True)
        batch_masks = np.array_split(attack_mask, math.ceil(example_count / _MIN_EXAMPLE_COUNT))
        high_frequency_examples = torch.cat(
            [scale(torch.from_numpy(generator.generate_batch(mask)))[0].half() for mask in batch_masks]
        )
        low_frequency_mask = (
            np.arange(_LOW_FREQUENCY_BATCH_SIZE) < ATTACK_FRACTION * _LOW_FREQUENCY_BATCH_SIZE
        )

        def compute_loss(step: int) -> Tensor:
            indices = generator.rng.integers(example_count, size=_HIGH_FREQUENCY_BATCH_SIZE)
            high_frequency_batch = high_frequency_examples[indices].float().numpy()
            low_frequency_batch = low_frequency_generator.generate_batch(low_frequency_mask)
            windows = to_tensor(np.concatenate([high_frequency_batch, low_frequency_batch]))
            targets = to_tensor(np.append(attack_mask[indices], low_frequency_mask)).float()
            return functional.binary_cross_entropy_with_logits(self._compute_logits(windows).float(), targets)

        network = nn.ModuleList([self.body, self.head])
        train_module(
            network, compute_loss, steps=self.steps, learning_rate=3e-3, description="train plain CNN"
        )

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        return self._compute_logits(windows)

    def _compute_logits(self, windows: Tensor) -> Tensor:
        maps = self.body(4 * scale(windows)[0] - 2)
        return self.head(torch.cat([maps.mean((2, 3)), maps.amax((2, 3)) / 3], 1))[:, 0]


METHOD = PlainCnn
