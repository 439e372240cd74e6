"""NoiFi with the permutations' features predicted, so that a score takes one classifier pass.

A permuted residual retains only the distribution of its values, so its expected features are a smooth
function g of a few moments m. With r the filtered residual and F the classifier's penultimate layer:

    score = || W (F(r + offset) - g(m(r)) - b) ||

g is a degree-2 polynomial, fitted by ridge regression on training windows with white noise or a receiver
fault. b and W centre and whiten the differences on those same windows, which discounts the structure that
benign residuals have. No attack is used in fitting, and the score is deterministic.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from noifi.compute.batches import iter_batch_slices
from noifi.compute.device import to_tensor
from noifi.compute.scaling import WINDOW_AXES, Scaling, scale
from noifi.detectors.contract import Detector, FitData
from noifi.models.contract import Classifier
from noifi.noise import NOISE_FUNCTIONS, apply_perturbation_numpy
from noifi.samplers.contract import Sampler

_MAX_NOISE_STRENGTH = 0.15
_CLEAN_FRACTION = 0.15
_SATURATION_GAINS = (0.1, 1.0, 100.0)
_MAX_SKEW = 0.4
_MIN_DENSITY = 0.3
_FAULT_FRACTION = 0.25
_FAULT_PROBABILITIES = {
    "impulse": 0.25,
    "burst": 0.25,
    "lost-packets": 0.125,
    "dead-subcarriers": 0.125,
    "gain-step": 0.125,
    "gain-step-6db": 0.125,
}
# The fraction of faulty examples that also have white noise.
_NOISY_FAULT_FRACTION = 0.2
_RIDGE_PENALTY = 1.0
_EPSILON = 1e-12


class NoiFiOnePass(Detector):
    sampler_name = "chosen"
    seen_noise = ("gaussian", *_FAULT_PROBABILITIES)
    needs_held_out = False
    moment_mean: Tensor
    moment_scale: Tensor
    coefficients: Tensor
    """(term, feature): g, with the bias b included in its constant term."""
    principal_axes: Tensor
    axis_attenuation: Tensor
    """W is the identity, except that it scales each principal axis by 1 - attenuation."""

    def __init__(
        self,
        classifier: Classifier,
        sampler: Sampler,
        *,
        clip: PositiveFloat | None = 2.0,
        offset: NonNegativeFloat = 0.25,
        shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.0003,
        examples: Annotated[int, Field(ge=50, le=20_000)] = 800,
    ) -> None:
        """Configure the residual's filter and the regression.

        Args:
            clip: Clip the residual at this multiple of its mean magnitude, which suppresses impulses.
            offset: Added to the residual, so that it lies in the range on which the classifier was trained.
            shrinkage: The weight of the identity in the covariance that W inverts. 1 disables whitening.
            examples: The number of noisy training windows.
        """
        super().__init__(classifier, sampler)
        self.clip = clip
        self.offset = offset
        self.shrinkage = shrinkage
        self.examples = examples

    @torch.no_grad()
    def fit(self, data: FitData) -> None:
        indices = data.rng.integers(len(data.training), size=self.examples)
        batch_size = next(iter_batch_slices(data.training)).stop
        batches = [
            self._simulate_batch(data.training[indices[start : start + batch_size]], data.rng)
            for start in range(0, self.examples, batch_size)
        ]
        moments, features, permuted_features = (torch.cat(part) for part in zip(*batches, strict=True))
        self.remember(moment_mean=moments.mean(0), moment_scale=moments.std(0).clamp_min(1e-6))

        terms = self._expand_moments(moments).double()
        penalty = _RIDGE_PENALTY * torch.eye(terms.shape[1], device=terms.device)
        coefficients = torch.linalg.solve(terms.T @ terms + penalty, terms.T @ permuted_features.double())
        differences = features - terms @ coefficients
        coefficients[0] += differences.mean(0)

        _, singular_values, axes = torch.linalg.svd(differences - differences.mean(0), full_matrices=False)
        variances = singular_values.square()
        variance_floor = self.shrinkage * variances.sum() / features.shape[1] + _EPSILON
        gains = (variance_floor / ((1 - self.shrinkage) * variances + variance_floor)).sqrt()
        self.remember(coefficients=coefficients, principal_axes=axes, axis_attenuation=1 - gains)

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        normalized_windows, scaling = scale(windows)
        return self._score_residual(self.sampler(normalized_windows), scaling)

    def score_perturbation(self, windows: Tensor, perturbation: Tensor, draws: Tensor) -> Tensor:
        return self._score_residual(perturbation, scale(windows)[1])

    def _score_residual(self, residual: Tensor, scaling: Scaling) -> Tensor:
        residual = self._filter_residual(residual)
        predicted_features = self._expand_moments(_compute_moments(residual)) @ self.coefficients
        differences = self._extract_features(residual, scaling) - predicted_features
        attenuated = (differences @ self.principal_axes.T * self.axis_attenuation) @ self.principal_axes
        return ((differences - attenuated).square().sum(1) + _EPSILON).sqrt()

    def _filter_residual(self, residual: Tensor) -> Tensor:
        # A dead subcarrier leaves a constant residual that would otherwise dominate the features.
        residual = residual - residual.mean(3, keepdim=True)
        if self.clip:
            limit = self.clip * residual.abs().mean(WINDOW_AXES, keepdim=True)
            residual = torch.maximum(torch.minimum(residual, limit), -limit)
        return residual

    def _extract_features(self, residual: Tensor, scaling: Scaling) -> Tensor:
        return self.classifier.read(residual + self.offset, scaling).features

    def _expand_moments(self, moments: Tensor) -> Tensor:
        """Return every product of two of (1, standardized moments), as (window, term). The first is 1."""
        standardized = (moments - self.moment_mean) / self.moment_scale
        factors = torch.cat([torch.ones_like(standardized[:, :1]), standardized], 1)
        return (factors[:, :, None] * factors[:, None]).flatten(1)

    def _simulate_batch(self, clean: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Add benign noise to `clean`. Return the residuals' moments, features and permuted features."""
        noisy = to_tensor(np.stack([_add_fitting_noise(window, rng) for window in clean]))
        normalized_windows, scaling = scale(noisy)
        residual = self._filter_residual(self.sampler(normalized_windows))
        order = to_tensor(rng.permutation(residual[0].numel()))
        permuted = residual.flatten(1)[:, order].reshape(residual.shape)
        return (
            _compute_moments(residual),
            self._extract_features(residual, scaling),
            self._extract_features(permuted, scaling),
        )


def _add_fitting_noise(window: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `window` with white noise, a receiver fault, or both."""
    if rng.random() < _FAULT_FRACTION:
        fault_type = rng.choice(list(_FAULT_PROBABILITIES), p=list(_FAULT_PROBABILITIES.values()))
        window = NOISE_FUNCTIONS[fault_type](window, rng).astype(np.float32)
        if rng.random() >= _NOISY_FAULT_FRACTION:
            return window
    return apply_perturbation_numpy(window, _draw_white_noise(window.shape, rng))


def _draw_white_noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw independent entries from a distribution whose strength, shape, skew and sparsity are random.

    W amplifies every direction that these examples do not cover, so they must vary in all these respects.
    """
    if rng.random() < _CLEAN_FRACTION:
        return np.zeros(shape, np.float32)
    # The larger the gain, the closer the Gaussian values come to their signs.
    gain = rng.choice(_SATURATION_GAINS)
    values = rng.standard_normal(shape, dtype=np.float32) + rng.uniform(-_MAX_SKEW, _MAX_SKEW)
    values = np.tanh(gain * values) / min(gain, 1)
    density = rng.choice([1, rng.uniform(_MIN_DENSITY, 1)])
    return rng.uniform(0, _MAX_NOISE_STRENGTH) * values * (rng.random(shape, dtype=np.float32) < density)


def _compute_moments(residual: Tensor) -> Tensor:
    """Return (window, 5): the mean, and four central moments in the residual's own unit."""
    mean = residual.mean(WINDOW_AXES, keepdim=True)
    centred = residual - mean
    squares = centred.square()
    variance = squares.mean(WINDOW_AXES) + _EPSILON
    moments = [
        mean.flatten(),
        variance.sqrt(),
        centred.abs().mean(WINDOW_AXES),
        (centred * squares).mean(WINDOW_AXES) / variance,
        (squares.square().mean(WINDOW_AXES) + _EPSILON**2).sqrt().sqrt(),
    ]
    return torch.stack(moments, 1)


METHOD = NoiFiOnePass
