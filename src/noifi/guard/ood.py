"""Out-of-distribution (OOD) checks: test whether a window is live CSI from the training environment.

Features are computed per window. Each threshold lies a margin above the values of held-out windows, clean
or with any benign noise type, so a feature that is uninformative for a data set never triggers on it.
A channel is one (stream, subcarrier) pair. This module does not import torch.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

_MAX_PROFILES = 1024
_MAX_CHANNELS = 128
# Whitening regularizer, as a fraction of the mean profile variance. It caps the weight of directions with
# low variance.
_WHITENING_FLOOR = 0.05
# A squared packet-to-packet difference below this fraction of the window's power is an interpolation
# rounding error.
_ZERO_DIFFERENCE_TOLERANCE = 1e-13
_NEIGHBOUR_COUNT = 5
_EPSILON = 1e-9
_MIN_ENERGY = 1e-36


class ThresholdRule(NamedTuple):
    """A feature's threshold is max(benign quantile + `margin`, `min_threshold`)."""

    margin: float
    min_threshold: float = -np.inf


# The keys are stored in guard.json. All features from "level" on are in dB.
OOD_FEATURES = {
    # Fraction of packets equal to their predecessor, or of constant channels, whichever is larger.
    "frozen": ThresholdRule(margin=0.05, min_threshold=0.2),
    # As "frozen", but with the longest run of such packets. Ordinary radios repeat scattered packets.
    "stalled": ThresholdRule(margin=0.05, min_threshold=0.2),
    # Difference in mean / RMS from the nearest reference profile. Responds to centring and negation.
    "offset": ThresholdRule(margin=0.1, min_threshold=0.5),
    # Absolute power difference from that profile. A gain change accounts for 6 dB.
    "level": ThresholdRule(margin=0.25, min_threshold=7.5),
    # Squared whitened distance to that profile.
    "distance": ThresholdRule(margin=3.0),
    # That distance relative to the distance with the channel order reversed. An OOD window is no closer in
    # its original order.
    "orientation": ThresholdRule(margin=2.0, min_threshold=-4.0),
    # Energy of first differences in time relative to the window's variance. High for white noise.
    "roughness": ThresholdRule(margin=1.5, min_threshold=0.0),
    # Negated roughness. High for a nearly static window.
    "stillness": ThresholdRule(margin=6.0),
    # Energy of first differences relative to second differences. High if few packets were upsampled.
    "smoothness": ThresholdRule(margin=1.5),
}
UNUSABLE_FEATURES = ("frozen", "stalled")
"""The features that make a window `unusable` instead of `foreign`. They come first in `OOD_FEATURES`."""
DISTANCE_FEATURE_INDEX = list(OOD_FEATURES).index("distance")


class ChannelProfileModel:
    """Nearest-neighbour model of the static channel response of benign windows.

    A profile is a window's time-averaged amplitude per channel divided by its RMS, followed by its power in
    dB. `profiles` has axes (profile, channel_count + 1).
    """

    def __init__(self, profiles: np.ndarray) -> None:
        self.profiles = subsample_evenly(profiles, _MAX_PROFILES).astype(np.float32)
        responses = self.profiles[:, :-1].astype(float)
        eigenvalues, eigenvectors = np.linalg.eigh(responses.T @ responses / len(responses))
        regularizer = _WHITENING_FLOOR * responses.var(0).mean() + _EPSILON
        self._whitening_matrix = (eigenvectors / np.sqrt(eigenvalues + regularizer)).astype(np.float32)
        self._references = self.profiles[:, :-1] @ self._whitening_matrix
        self._half_squared_norms = np.square(self._references).sum(1) / 2

    def compute_ood_features(self, windows: np.ndarray) -> np.ndarray:
        """Map `windows` (window, stream, subcarrier, packet) to (window, feature); higher is more OOD."""
        with np.errstate(all="ignore"):
            return np.array([self._compute_window_features(_select_channels(window)) for window in windows])

    def estimate_level_shift(self, profiles: np.ndarray) -> float:
        """Return the median power of `profiles` relative to their nearest reference profiles, in dB."""
        nearest_indices, _ = self._find_nearest(profiles[:, :-1])
        return float(np.median(profiles[:, -1] - self.profiles[nearest_indices, -1]))

    def compute_residual(self, window: np.ndarray) -> np.ndarray:
        """Return the whitened difference between the profile of one `window` and its nearest reference.

        The unit is the spacing of the references there, so that a sparsely sampled region does not dominate.
        """
        channels = _select_channels(window)
        means = channels.mean(1)
        power = _compute_energy(channels) / channels.size
        power = self._impute_constant_channels(channels, np.ptp(channels, axis=1) == 0, means, power)
        response = means / math.sqrt(power)
        (index,), _ = self._find_nearest(response[None])
        return (response @ self._whitening_matrix - self._references[index]) / self._spacings[index]

    @cached_property
    def _spacings(self) -> np.ndarray:
        """The RMS distance from each reference to its nearest neighbours, raised to at least the median."""
        references = self._references - self._references.mean(0, dtype=float)
        squared_norms = np.square(references).sum(1)
        squared_distances = squared_norms[:, None] + squared_norms - 2 * references @ references.T
        # The nearest entry is the reference itself, at distance 0.
        squared_spacings = np.sort(squared_distances)[:, : _NEIGHBOUR_COUNT + 1].sum(1) / _NEIGHBOUR_COUNT
        return np.sqrt(np.maximum(squared_spacings, max(np.median(squared_spacings), _EPSILON)))

    def _compute_window_features(self, channels: np.ndarray) -> list[float]:
        """Return the `OOD_FEATURES`, in order, of one window with axes (channel, packet)."""
        channel_count, packet_count = channels.shape
        # Sums are computed as products with a vector of ones, which is several times faster at this size.
        channel_ones = np.ones(channel_count, np.float32)
        packet_ones = np.ones(packet_count, np.float32)
        differences = channels[:, 1:] - channels[:, :-1]
        squared_differences = differences * differences
        change_per_packet = channel_ones @ squared_differences
        change_per_channel = squared_differences @ packet_ones[1:]
        means = channels @ packet_ones / packet_count
        power = _compute_energy(channels) / channels.size

        is_constant = change_per_channel <= _ZERO_DIFFERENCE_TOLERANCE * power * len(change_per_packet)
        is_repeated = change_per_packet <= _ZERO_DIFFERENCE_TOLERANCE * power * channel_count
        constant_fraction = np.count_nonzero(is_constant) / channel_count
        frozen = max(constant_fraction, np.count_nonzero(is_repeated) / max(1, len(is_repeated)))
        stalled = max(constant_fraction, _count_longest_run(is_repeated) / max(1, len(is_repeated)))

        difference_energy = float(channel_ones @ change_per_channel)
        centred_energy = _compute_energy(channels - channel_ones @ means / channel_count)
        roughness = _to_decibels(difference_energy, centred_energy)
        second_difference_energy = _compute_energy(differences[:, 1:] - differences[:, :-1])
        smoothness = _to_decibels(difference_energy, second_difference_energy)

        power = self._impute_constant_channels(channels, is_constant, means, power)
        responses = np.array([means, means[::-1]]) / math.sqrt(power)
        nearest_indices, squared_distances = self._find_nearest(responses)
        squared_distance, reversed_squared_distance = (squared_distances + _EPSILON).tolist()
        nearest_profile = self.profiles[nearest_indices[0]]
        offset = abs(channel_ones @ (responses[0] - nearest_profile[:-1])) / channel_count
        level = abs(10 * np.log10(power) - nearest_profile[-1])
        distance = _to_decibels(squared_distance, 1)
        orientation = _to_decibels(squared_distance, reversed_squared_distance)
        return [frozen, stalled, offset, level, distance, orientation, roughness, -roughness, smoothness]

    def _impute_constant_channels(
        self, channels: np.ndarray, is_constant: np.ndarray, means: np.ndarray, power: float
    ) -> float:
        """Overwrite the `means` of the constant `channels` by least squares, and return the resulting power.

        A constant channel carries no information about the environment.
        """
        if not is_constant.any() or is_constant.all():
            return power
        active_projection = means[~is_constant] @ self._whitening_matrix[~is_constant]
        means[is_constant] = np.linalg.lstsq(self._whitening_matrix[is_constant].T, -active_projection)[0]
        active_power = _compute_energy(channels[~is_constant]) / channels.shape[1]
        return (active_power + _compute_energy(means[is_constant])) / len(channels)

    def _find_nearest(self, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each response's nearest reference and the squared whitened distance to it."""
        whitened = responses @ self._whitening_matrix
        indices = (self._half_squared_norms - whitened @ self._references.T).argmin(1)
        return indices, np.square(whitened - self._references[indices]).sum(1)


def compute_profiles(windows: np.ndarray) -> np.ndarray:
    """Return the profiles of at most `_MAX_PROFILES` of `windows` (window, stream, subcarrier, packet)."""
    profiles = []
    for window in subsample_evenly(windows, _MAX_PROFILES):
        channels = _select_channels(window)
        power = np.square(channels, dtype=float).mean()
        profiles.append([*channels.mean(1) / np.sqrt(power), 10 * np.log10(power)])
    return np.array(profiles, np.float32)


def compute_ood_thresholds(benign_features: np.ndarray, max_outlier_count: int) -> np.ndarray:
    """Return the lowest per-feature thresholds that at most `max_outlier_count` windows exceed.

    `benign_features` has axes (window, feature).
    """
    margins, min_thresholds = np.array(list(OOD_FEATURES.values())).T
    for quantiles in np.sort(benign_features, axis=0)[-max_outlier_count - 1 :]:
        thresholds = np.maximum(quantiles + margins, min_thresholds)
        if find_exceedances(benign_features, thresholds).any(1).sum() <= max_outlier_count:
            break
    return thresholds


def find_exceedances(features: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the mask of `features` that are above their threshold or NaN."""
    return ~(features <= thresholds)


def subsample_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced entries along the first axis of `values`."""
    if len(values) <= max_count:
        return values
    return values[np.linspace(0, len(values) - 1, max_count).astype(int)]


def get_profile_length(window_shape: tuple[int, int, int]) -> int:
    """Return the length of a profile for `window_shape` (stream, subcarrier, packet)."""
    return len(_select_channels(np.empty((*window_shape[:2], 1)))) + 1


def _select_channels(window: np.ndarray) -> np.ndarray:
    """Reshape `window` to (channel, packet) and keep at most `_MAX_CHANNELS` evenly spaced channels."""
    channels = window.reshape(-1, window.shape[-1])
    stride = math.ceil(len(channels) / _MAX_CHANNELS)
    return channels[::stride]


def _count_longest_run(mask: np.ndarray) -> int:
    """Return the length of the longest run of true entries in the vector `mask`."""
    return max(map(len, mask.tobytes().split(b"\0")))


def _compute_energy(values: np.ndarray) -> float:
    # `np.dot` would start BLAS threads, whose spin-waiting competes with ONNX Runtime's threads.
    return float(np.einsum("i,i", values.ravel(), values.ravel()))


def _to_decibels(energy: float, reference_energy: float) -> float:
    """Return 10 log10(energy / reference_energy), regularized to stay finite if either is zero."""
    numerator = energy + _EPSILON * reference_energy + _MIN_ENERGY
    denominator = reference_energy + _EPSILON * energy + _MIN_ENERGY
    return 10 * math.log10(numerator / denominator)
