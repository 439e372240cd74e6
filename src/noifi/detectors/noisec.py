"""NoiSec (Shahriar et al.): the negative log-likelihood of the residual's features under a benign Gaussian.

With r the sampler's residual and F the classifier's penultimate layer, score = |(F(r) - mean) W|^2 / 2.
Two changes strengthen the original. The covariance uses Ledoit-Wolf shrinkage, because there are barely
more examples than features, and it is fitted over a range of noise levels instead of a single one.
"""

from torch import Tensor

from noifi.compute.batches import map_windows
from noifi.compute.scaling import scale
from noifi.detectors.contract import Detector, FitData
from noifi.detectors.statistics import compute_whitening_matrix, sample_noisy_windows


class NoiSec(Detector):
    sampler_name = "chosen"
    seen_noise = ("gaussian",)
    needs_held_out = False
    mean: Tensor
    whitener: Tensor

    def fit(self, data: FitData) -> None:
        noisy = sample_noisy_windows(data.training, 1000, data.rng)
        features = map_windows(self._extract_residual_features, noisy).double().cpu().numpy()
        mean = features.mean(0)
        self.remember(mean=mean, whitener=compute_whitening_matrix(features - mean))

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        return ((self._extract_residual_features(windows) - self.mean) @ self.whitener).square().sum(1) / 2

    def _extract_residual_features(self, windows: Tensor) -> Tensor:
        normalized_windows, scaling = scale(windows)
        return self.classifier.read(self.sampler(normalized_windows), scaling).features


METHOD = NoiSec
