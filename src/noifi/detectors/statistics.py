"""Sampling and statistics that several detectors use in `fit`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from noifi.compute.batches import map_windows, sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import WINDOW_AXES
from noifi.detectors.contract import Detector


def sample_noisy_windows(windows: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return at most `max_count` windows plus Gaussian noise, with sigma up to 6% of each window's range."""
    clean = sample_windows(windows, max_count, rng)
    sigma = rng.uniform(0, 0.06, (len(clean), 1, 1, 1)) * np.ptp(clean, axis=WINDOW_AXES, keepdims=True)
    return clean + sigma.astype(np.float32) * rng.standard_normal(clean.shape, dtype=np.float32)


def evaluate_statistic(
    detector: Detector,
    statistic: Callable[[Tensor, Tensor], Tensor],
    windows: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `statistic(batch, draws)` over all `windows` in float64, drawing per `detector.draws`."""
    values = map_windows(
        lambda batch: statistic(batch, to_tensor(detector.draws.sample_values(rng, len(batch)))), windows
    )
    return values.double().cpu().numpy()


def compute_whitening_matrix(centred: np.ndarray) -> np.ndarray:
    """Return W such that |x W| is the Mahalanobis distance under the Ledoit-Wolf covariance of `centred`."""
    from sklearn.covariance import ledoit_wolf

    variances, axes = np.linalg.eigh(ledoit_wolf(centred, assume_centered=True)[0])
    return axes / np.sqrt(np.maximum(variances, 1e-9 * variances.max() + 1e-30))


def compute_quantile_scaling(benign_values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the offset `centre` and scale `unit` that map each column's median to 0 and p99 to 1."""
    median, upper_quantile = np.quantile(benign_values, [0.5, 0.99], axis=0)
    return {"centre": median, "unit": np.maximum(upper_quantile - median, 1e-9)}


def compute_distance(left: Tensor, right: Tensor) -> Tensor:
    """Return the Euclidean distance along the last axis, with a finite gradient at zero."""
    return torch.sqrt((left - right).square().sum(-1) + 1e-20)
