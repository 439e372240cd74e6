"""Algorithm 1 of the NoiFi paper: the feature distance between a residual and its random permutations.

With r the sampler's residual, F the classifier's penultimate layer and P_1..P_n the permutations:

    score = mean_i || F(r) - F(P_i r) ||

A classifier that normalizes its input, such as a transformer, amplifies a clean window's small residual to
the magnitude of an attack. For such a classifier, `noise_floor="auto"` adds white noise to every residual,
so that only structure above that floor affects the score.
"""

import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from noifi.compute.batches import map_windows, sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import WINDOW_AXES, Scaling, scale
from noifi.core.errors import NoifiError
from noifi.detectors.contract import Detector, FitData
from noifi.detectors.draws import DrawSpec
from noifi.detectors.outliers import Outlier, compute_outlier_score
from noifi.models.contract import Classifier
from noifi.samplers.contract import Sampler

MAX_PERMUTATIONS = 1000
NoiseFloor = Literal["auto"] | Annotated[float, Field(ge=0, lt=1)]
# The automatic noise floor, as a multiple of the median standard deviation of clean residuals.
_NOISE_FLOOR_FACTOR = 1.5
# A higher floor would mask an attack at the default budget.
_MAX_NOISE_FLOOR = 0.02


class NoiFi(Detector):
    sampler_name = "chosen"
    needs_held_out = False
    dither: Tensor
    """The fixed white noise that is added to every residual, or 0."""

    def __init__(
        self,
        classifier: Classifier,
        sampler: Sampler,
        *,
        n_rand: Annotated[int, Field(ge=1, le=MAX_PERMUTATIONS)] = 5,
        permute: Literal["entries", "packets"] = "entries",
        outlier: Outlier = "med",
        noise_floor: NoiseFloor = "auto",
        scale_residual: bool = False,
    ) -> None:
        """Configure the permutations and the outlier score.

        Args:
            n_rand: The number of permutations per residual.
            permute: Whether to permute all entries or whole packets.
            outlier: The outlier score. Only `med`, the mean Euclidean distance, is exportable.
            noise_floor: The standard deviation of `dither`, as a fraction of the window's range.
            scale_residual: Whether to min-max scale the residual to [0, 1] before feature extraction.
        """
        super().__init__(classifier, sampler)
        if outlier != "med" and n_rand < 2:
            raise NoifiError(f"n_rand: the outlier score {outlier} needs at least 2, got {n_rand}")
        self.outlier = outlier
        self.passes = n_rand + 1
        self.exportable = outlier == "med"
        permutation_length = math.prod(self.shape) if permute == "entries" else self.shape[2]
        self.draws = DrawSpec("permutation", (n_rand, permutation_length))
        self.noise_floor = noise_floor
        self.scale_residual = scale_residual
        self.remember(dither=0.0)

    def fit(self, data: FitData) -> None:
        white_noise = data.rng.standard_normal(self.shape, dtype=np.float32)
        noise_floor = self.noise_floor
        if noise_floor == "auto":
            clean = sample_windows(data.training, 200, data.rng)
            residual_stds = map_windows(lambda batch: self.sampler(scale(batch)[0]).std(WINDOW_AXES), clean)
            if self._is_scale_invariant(clean[:8], data.rng):
                noise_floor = min(_NOISE_FLOOR_FACTOR * float(residual_stds.median()), _MAX_NOISE_FLOOR)
            else:
                noise_floor = 0.0
        if noise_floor:
            self.remember(dither=noise_floor * white_noise)

    @torch.no_grad()
    def _is_scale_invariant(self, windows: np.ndarray, rng: np.random.Generator) -> bool:
        """Return whether white noise keeps more than half of its score at a tenth of the amplitude."""
        white_noise = to_tensor(rng.standard_normal(windows.shape, dtype=np.float32))
        scaling = scale(to_tensor(windows))[1]
        draws = to_tensor(self.draws.sample_values(rng, len(windows)))

        def compute_mean_score(sigma: float) -> Tensor:
            features = self.extract_features(self.append_permutations(sigma * white_noise, draws), scaling)
            return compute_outlier_score("med", features[:, 0], features[:, 1:]).mean()

        return bool(compute_mean_score(0.005) > compute_mean_score(0.05) / 2)

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        normalized_windows, scaling = scale(windows)
        return self._score_residual(self.sampler(normalized_windows), scaling, draws)

    def score_perturbation(self, windows: Tensor, perturbation: Tensor, draws: Tensor) -> Tensor:
        return self._score_residual(perturbation, scale(windows)[1], draws)

    def append_permutations(self, residual: Tensor, draws: Tensor) -> Tensor:
        """Concatenate along axis 0 the batch `residual` and its `n_rand` permutations given by `draws`."""
        permutation_count, length = self.draws.shape
        # A window is one sequence if entries are permuted, and one per stream and subcarrier if packets are.
        sequences = residual.reshape(1, -1, math.prod(self.shape) // length, length)
        sequences = sequences.expand(permutation_count, -1, -1, -1)
        permuted = sequences.gather(3, draws.transpose(0, 1)[:, :, None].expand_as(sequences))
        return torch.cat([residual, permuted.reshape(-1, *self.shape)])

    def extract_features(self, variants: Tensor, scaling: Scaling) -> Tensor:
        """Return the (window, variant, feature) features of the output of `append_permutations`."""
        features = self.classifier.read(variants, scaling).features
        return features.reshape(self.passes, -1, features.shape[1]).transpose(0, 1)

    def _score_residual(self, residual: Tensor, scaling: Scaling, draws: Tensor) -> Tensor:
        residual = residual + self.dither
        if self.scale_residual:
            residual = scale(residual)[0]
        features = self.extract_features(self.append_permutations(residual, draws), scaling)
        return compute_outlier_score(self.outlier, features[:, 0], features[:, 1:])


METHOD = NoiFi
