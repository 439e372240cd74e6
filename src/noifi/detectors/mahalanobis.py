"""Mahalanobis (Lee et al. 2018): per-layer distances to the nearest class, combined by logistic regression.

Each layer's feature maps are averaged spatially. All classes share one covariance, here with Ledoit-Wolf
shrinkage. The input is first moved towards the nearest class by one signed gradient step, whose size is the
tuned hyperparameter. That step is shared by all layers, whereas the authors take one per layer.
"""

import numpy as np
import torch
from torch import Tensor

from noifi.compute.batches import map_windows, sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import Scaling, scale
from noifi.detectors.contract import FitData
from noifi.detectors.statistics import compute_whitening_matrix
from noifi.detectors.supervised import SupervisedDetector


class Mahalanobis(SupervisedDetector):
    settings = (0.0, 0.002)

    def fit(self, data: FitData) -> None:
        windows = sample_windows(data.training, 2000, data.rng)
        widths = [layer.shape[1] for layer in self._extract_layer_features(*scale(to_tensor(windows[:1])))]
        features = map_windows(
            lambda batch: torch.cat(self._extract_layer_features(*scale(batch)), 1), windows
        )
        classes, class_indices = np.unique(self.classifier.predict(windows), return_inverse=True)
        for index, layer in enumerate(features.split(widths, 1)):
            values = layer.double().cpu().numpy()
            means = np.stack([values[class_indices == label].mean(0) for label in range(len(classes))])
            whitener = compute_whitening_matrix(values - means[class_indices])
            self.remember(**{f"means{index}": means, f"whitener{index}": whitener})
        self.fit_regression(data)

    def statistics(self, windows: Tensor, draws: Tensor) -> Tensor:
        normalized_windows, scaling = scale(windows)
        if self.setting > 0:
            with torch.enable_grad():
                inputs = normalized_windows.detach().requires_grad_()
                distances = self._compute_log_distances(inputs, Scaling(*(part.detach() for part in scaling)))
                (gradient,) = torch.autograd.grad(distances.sum(), inputs)
                normalized_windows = normalized_windows - self.setting * gradient.sign()
        return self._compute_log_distances(normalized_windows, scaling)

    def _extract_layer_features(self, normalized_windows: Tensor, scaling: Scaling) -> list[Tensor]:
        output = self.classifier.read(normalized_windows, scaling)
        return [*(layer.mean((2, 3)) for layer in output.maps), output.features]

    def _compute_log_distances(self, normalized_windows: Tensor, scaling: Scaling) -> Tensor:
        """Return (window, layer): log(1 + squared Mahalanobis distance to the nearest class mean)."""
        distances = []
        for index, layer in enumerate(self._extract_layer_features(normalized_windows, scaling)):
            differences = layer[:, None] - self.get_buffer(f"means{index}")
            whitened = differences @ self.get_buffer(f"whitener{index}")
            distances.append(whitened.square().sum(2).amin(1))
        # Distances span orders of magnitude, so without the logarithm outliers would dominate the regression.
        return torch.stack(distances, 1).log1p()


METHOD = Mahalanobis
