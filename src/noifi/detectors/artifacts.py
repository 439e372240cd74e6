"""Artifacts (Feinman et al. 2017): kernel density of the features, and dropout uncertainty.

The density is estimated from the training features of the predicted class. Its bandwidth is the tuned
hyperparameter, as a multiple of the median nearest-neighbour distance. Dropout is applied only to the
penultimate features, so the 50 dropout samples share one pass through the backbone.
"""

import torch
from torch import Tensor

from noifi.compute.batches import map_windows, sample_windows
from noifi.compute.device import get_device
from noifi.compute.scaling import scale
from noifi.detectors.contract import FitData
from noifi.detectors.draws import DrawSpec
from noifi.detectors.supervised import SupervisedDetector
from noifi.models.contract import Classifier
from noifi.samplers.contract import Sampler

_DROPOUT_PROBABILITY = 0.25
_DROPOUT_PASSES = 50


class Artifacts(SupervisedDetector):
    settings = (0.3, 1.0, 3.0)
    known: Tensor
    """The reference features, extracted from training windows."""
    known_classes: Tensor
    spacing: Tensor
    """The median nearest-neighbour distance between reference features."""

    def __init__(self, classifier: Classifier, sampler: Sampler) -> None:
        super().__init__(classifier, sampler)
        features = classifier.read(*scale(torch.ones(1, *self.shape, device=get_device()))).features
        self.draws = DrawSpec("uniform", (_DROPOUT_PASSES, features.shape[1]))

    def fit(self, data: FitData) -> None:
        references = map_windows(
            lambda batch: self.classifier.read(*scale(batch)).features,
            sample_windows(data.training, 2000, data.rng),
        )
        spacing = (
            torch.cdist(references, references).fill_diagonal_(torch.inf).amin(1).median().clamp_min(1e-6)
        )
        self.remember(
            known=references, known_classes=self.classifier.head(references).argmax(1), spacing=spacing
        )
        self.fit_regression(data)

    def statistics(self, windows: Tensor, draws: Tensor) -> Tensor:
        logits, features, _ = self.classifier.read(*scale(windows))
        same_class = logits.argmax(1, keepdim=True) == self.known_classes
        # If the predicted class has no reference features, use those of all classes.
        same_class |= ~same_class.any(1, keepdim=True)
        log_kernels = -(torch.cdist(features, self.known) / (self.setting * self.spacing)).square() / 2
        log_density = log_kernels.masked_fill(~same_class, -torch.inf).logsumexp(1) - same_class.sum(1).log()
        dropped = features[:, None] * (draws > _DROPOUT_PROBABILITY) / (1 - _DROPOUT_PROBABILITY)
        uncertainty = self.classifier.head(dropped).softmax(2).var(1).mean(1)
        return torch.stack([log_density, uncertainty], 1)


METHOD = Artifacts
