"""Ablations of noifi-plus with one sub-detector each. `python -m studies publish ablation` runs them."""

from torch import Tensor

from noifi.compute.scaling import scale
from noifi.detectors.noifi_plus import NoiFiPlus
from noifi.detectors.plus.examples import TrainingExampleGenerator


class TextureAlone(NoiFiPlus):
    """Only the high-frequency sub-detector."""

    def train_networks(self, generator: TrainingExampleGenerator) -> None:
        self.texture.fit(generator, self.example_count)

    def compute_component_scores(self, windows: Tensor, draws: Tensor) -> Tensor:
        return self.texture(scale(windows)[0])[:, None]


class OutlineAlone(NoiFiPlus):
    """Only the low-frequency sub-detector."""

    def train_networks(self, generator: TrainingExampleGenerator) -> None:
        self.outline.fit(generator, self.steps)

    def compute_component_scores(self, windows: Tensor, draws: Tensor) -> Tensor:
        return self.outline(scale(windows)[0])[:, None]
