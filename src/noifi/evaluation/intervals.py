"""95% confidence intervals. The sampling unit is the recording, because its windows are correlated."""

import numpy as np

_RESAMPLE_COUNT = 1000
_Z_SCORE = 1.96


class Bootstrap:
    """A cluster bootstrap over `recordings`, the recording ID of each window.

    All estimates use the same resamples, so differences between them are paired.
    """

    def __init__(self, recordings: np.ndarray) -> None:
        recording_ids, self._recording_indices = np.unique(recordings, return_inverse=True)
        recording_count = len(recording_ids)
        probabilities = np.full(recording_count, 1 / recording_count)
        draw_counts = np.random.default_rng(0).multinomial(recording_count, probabilities, _RESAMPLE_COUNT)
        # Axes (recording, 1 + resample). Column 0 is the original sample.
        self._weights = np.vstack([np.ones(recording_count), draw_counts]).T.astype(np.float32).copy()

    def compute_aurocs(
        self,
        positive_scores: np.ndarray,
        positive_windows: np.ndarray,
        negative_scores: np.ndarray,
        negative_windows: np.ndarray,
    ) -> np.ndarray:
        """Return the AUROC of the original sample, followed by that of each resample. Ties count as 0.5.

        `positive_windows` and `negative_windows` hold the window index of each score.
        """
        order = np.argsort(negative_scores)
        negative_weights = self._weights[self._recording_indices[negative_windows[order]]]
        cumulative_weights = np.zeros((len(order) + 1, _RESAMPLE_COUNT + 1), np.float32)
        np.cumsum(negative_weights, axis=0, out=cumulative_weights[1:])
        left_ranks = np.searchsorted(negative_scores[order], positive_scores, "left")
        right_ranks = np.searchsorted(negative_scores[order], positive_scores, "right")
        weights_below = (cumulative_weights[left_ranks] + cumulative_weights[right_ranks]) / 2
        positive_weights = self._weights[self._recording_indices[positive_windows]]
        with np.errstate(invalid="ignore"):
            pair_counts = positive_weights.sum(0, dtype=float) * cumulative_weights[-1]
            return (positive_weights * weights_below).sum(0, dtype=float) / pair_counts


def summarize_bootstrap(name: str, estimates: np.ndarray) -> dict[str, float]:
    """Return `estimates[0]` as `name`, with the 95% percentile interval as `{name}_low` and `{name}_high`."""
    valid_estimates = estimates[~np.isnan(estimates)]
    low, high = np.quantile(valid_estimates, [0.025, 0.975]) if len(valid_estimates) else (np.nan, np.nan)
    return {name: float(estimates[0]), f"{name}_low": float(low), f"{name}_high": float(high)}


def compute_wilson_interval(proportion: float, sample_size: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval. Unlike a bootstrap interval, it has nonzero width at 0 and 1."""
    centre = proportion + _Z_SCORE**2 / (2 * sample_size)
    variance = proportion * (1 - proportion) / sample_size + _Z_SCORE**2 / (4 * sample_size**2)
    half_width = _Z_SCORE * np.sqrt(variance)
    denominator = 1 + _Z_SCORE**2 / sample_size
    return max(0.0, (centre - half_width) / denominator), min(1.0, (centre + half_width) / denominator)
