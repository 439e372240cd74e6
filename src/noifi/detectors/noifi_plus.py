"""noifi-plus: the maximum of two learned log odds that a window is adversarial.

NoiFi tests at inference time whether a residual differs from its permutations. Here two small sub-detectors
learn that difference during `fit`, so that scoring needs no classifier pass. `texture` detects
high-frequency perturbations, and `outline` low-frequency ones.
"""

import torch
from torch import Tensor

from noifi.compute.scaling import scale
from noifi.detectors.plus.examples import SelfTrainedDetector, TrainingExampleGenerator
from noifi.detectors.plus.high_frequency import HighFrequencyScorer
from noifi.detectors.plus.low_frequency import LowFrequencyScorer


class NoiFiPlus(SelfTrainedDetector):
    def build_networks(self) -> None:
        self.texture = HighFrequencyScorer(self.shape)
        self.outline = LowFrequencyScorer(self.shape)

    def train_networks(self, generator: TrainingExampleGenerator) -> None:
        self.texture.fit(generator, self.example_count)
        self.outline.fit(generator, self.steps)

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        return self.compute_component_scores(windows, draws).amax(1)

    def compute_component_scores(self, windows: Tensor, draws: Tensor) -> Tensor:
        normalized_windows = scale(windows)[0]
        return torch.stack([self.texture(normalized_windows), self.outline(normalized_windows)], 1)

    def compute_residual(self, normalized_windows: Tensor) -> Tensor:
        return self.texture.compute_residual(normalized_windows)


METHOD = NoiFiPlus
