"""Benign noise models and matched controls for adversarial perturbations.

Additive noise strengths are fractions of the clean window's range. A single window or perturbation has axes
(stream, subcarrier, packet); a batch has a leading window axis.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from noifi.core.errors import NoifiError

Rng = np.random.Generator
_WINDOW_AXES = (-3, -2, -1)
_GAIN_3_DB = 10 ** (3 / 20)


def make_permuted_control(perturbation: np.ndarray, rng: Rng) -> np.ndarray:
    """Return a random permutation of `perturbation`: white noise with the same values and norms."""
    return rng.permutation(perturbation.ravel()).reshape(perturbation.shape)


def make_coloured_control(perturbation: np.ndarray, rng: Rng) -> np.ndarray:
    """Return noise with the 2-D power spectrum of `perturbation` and random phases.

    It is spectrally as far from white noise as the attack, but has no adversarial direction.
    """
    phases = np.fft.rfft2(rng.standard_normal(perturbation.shape, dtype=np.float32))
    spectrum = np.fft.rfft2(perturbation) * phases / np.maximum(np.abs(phases), 1e-12)
    return np.fft.irfft2(spectrum, perturbation.shape[-2:])


def _add_gaussian_noise(window: np.ndarray, rng: Rng, sigma: float) -> np.ndarray:
    return apply_perturbation_numpy(window, sigma * rng.standard_normal(window.shape, dtype=np.float32))


def _add_impulse_noise(window: np.ndarray, rng: Rng) -> np.ndarray:
    """Replace each entry, with probability 0.01, by a uniform draw from the window's range."""
    return np.where(
        rng.random(window.shape) < 0.01, rng.uniform(window.min(), window.max(), window.shape), window
    )


def _add_burst_noise(window: np.ndarray, rng: Rng) -> np.ndarray:
    """Add a random constant offset to 5 x 5 blocks that cover about 1% of the window."""
    offsets = np.zeros_like(window)
    corner_bounds = np.maximum(np.array(window.shape) - (0, 4, 4), 1)
    burst_count = max(1, round(0.01 * window.size / 25))
    for stream, subcarrier, packet in rng.integers(corner_bounds, size=(burst_count, 3)):
        offsets[stream, subcarrier : subcarrier + 5, packet : packet + 5] = rng.uniform(-0.5, 0.5)
    return apply_perturbation_numpy(window, offsets)


def _sample_indices(count: int, rng: Rng) -> np.ndarray:
    """Sample 5% of `range(count)`, and at least one index, without replacement."""
    return rng.choice(count, max(1, round(0.05 * count)), replace=False)


def _simulate_packet_loss(window: np.ndarray, rng: Rng) -> np.ndarray:
    """Replace 5% of the packets by the last packet received before them."""
    return _hold_previous_packet(window, _sample_indices(window.shape[2], rng))


def _simulate_repeated_packets(window: np.ndarray, rng: Rng) -> np.ndarray:
    """Replace each packet, with probability 0.2, by the last packet received before it."""
    return _hold_previous_packet(window, np.flatnonzero(rng.random(window.shape[2]) < 0.2))


def _hold_previous_packet(window: np.ndarray, packet_indices: np.ndarray) -> np.ndarray:
    source_indices = np.arange(window.shape[2])
    source_indices[packet_indices] = 0
    return window[..., np.maximum.accumulate(source_indices)]


def _simulate_dead_subcarriers(window: np.ndarray, rng: Rng) -> np.ndarray:
    """Set 5% of the subcarriers to zero, or to the window's minimum if that is negative."""
    noisy_window = window.copy()
    noisy_window[:, _sample_indices(window.shape[1], rng)] = min(0, window.min())
    return noisy_window


def _apply_gain_step(window: np.ndarray, rng: Rng, decibels: float) -> np.ndarray:
    """Raise or lower the gain by `decibels` from a random packet onwards."""
    is_after_step = np.arange(window.shape[2]) >= rng.integers(1, max(2, window.shape[2]))
    return window * (10 ** (decibels / 20)) ** (rng.choice((-1, 1)) * is_after_step)


def _attenuate_stream(window: np.ndarray, rng: Rng) -> np.ndarray:
    """Lower the gain of one random stream by 3 dB."""
    noisy_window = window.copy()
    noisy_window[rng.integers(len(window))] /= _GAIN_3_DB
    return noisy_window


def _apply_gain_drift(window: np.ndarray, rng: Rng) -> np.ndarray:
    """Ramp the gain from 0 to +3 or -3 dB across the window."""
    return window * _GAIN_3_DB ** np.linspace(0, rng.choice((-1, 1)), window.shape[2])


NOISE_FUNCTIONS: dict[str, Callable[[np.ndarray, Rng], np.ndarray]] = {
    "clean": lambda window, rng: window,
    "gaussian-0.02": partial(_add_gaussian_noise, sigma=0.02),
    "gaussian-0.05": partial(_add_gaussian_noise, sigma=0.05),
    "impulse": _add_impulse_noise,
    "burst": _add_burst_noise,
    "lost-packets": _simulate_packet_loss,
    "dead-subcarriers": _simulate_dead_subcarriers,
    "gain-step": partial(_apply_gain_step, decibels=3),
    "gain-drift": _apply_gain_drift,
    "gain-step-6db": partial(_apply_gain_step, decibels=6),
    "antenna-gain": _attenuate_stream,
    "repeated-packets": _simulate_repeated_packets,
}
NOISE_TYPES = (*NOISE_FUNCTIONS, "coloured")
DEFAULT_NOISE_TYPES = ("clean", "gaussian-0.02", "gaussian-0.05")
MATCHED_CONTROLS = {"permuted": make_permuted_control, "coloured": make_coloured_control}


def resolve_noise_types(
    names: Iterable[str] | str, allowed: tuple[str, ...] = NOISE_TYPES, parameter: str = "calibrate_on"
) -> list[str]:
    """Return the noise types that `names` selects, in the order of `allowed`.

    `all` selects every allowed type, and `gaussian` both Gaussian strengths. An empty selection or an unknown
    name raises a `NoifiError` that names `parameter`.
    """
    groups = {
        "all": allowed,
        "gaussian": DEFAULT_NOISE_TYPES[1:],
        **{noise_type: (noise_type,) for noise_type in allowed},
    }
    names = [names] if isinstance(names, str) else list(names)
    if not names or not set(names) <= set(groups):
        raise NoifiError(f"{parameter}: got {names} (allowed: {', '.join(groups)})")
    return [noise_type for noise_type in allowed if any(noise_type in groups[name] for name in names)]


def add_benign_noise(
    noise_type: str,
    windows: np.ndarray,
    rng: Rng,
    attack_perturbations: np.ndarray | None = None,
    antennas: int = 1,
) -> np.ndarray:
    """Return a float32 copy of the batch `windows` with noise of type `noise_type` applied to each window.

    The `coloured` type requires `attack_perturbations`, from which it samples its power spectra.
    `antennas` is the number of antennas that are stacked along the subcarrier axis.
    """
    if noise_type == "coloured":
        assert attack_perturbations is not None
        indices = rng.integers(len(attack_perturbations), size=len(windows))
        return apply_perturbation_numpy(
            windows, make_matched_controls("coloured", attack_perturbations[indices], rng)
        )
    original_shape = windows.shape
    if noise_type == "antenna-gain":
        windows = windows.reshape(len(windows), windows.shape[1] * antennas, -1, windows.shape[3])
    noisy_windows = [NOISE_FUNCTIONS[noise_type](window, rng).astype(np.float32) for window in windows]
    return np.stack(noisy_windows).reshape(original_shape)


def make_matched_controls(control_type: str, perturbations: np.ndarray, rng: Rng) -> np.ndarray:
    """Return a non-adversarial control per perturbation. `control_type` is `permuted` or `coloured`."""
    return np.stack([MATCHED_CONTROLS[control_type](perturbation, rng) for perturbation in perturbations])


def apply_perturbation_numpy(windows: np.ndarray, perturbations: np.ndarray) -> np.ndarray:
    """Return `windows + range * perturbations` as float32, for one window or a batch.

    Non-negative windows are clamped at zero, as in `compute.scaling.apply_perturbation`. Attacks obey that
    bound, so a negative amplitude would identify a window as benign.
    """
    low = windows.min(_WINDOW_AXES, keepdims=True)
    perturbed = windows + (windows.max(_WINDOW_AXES, keepdims=True) - low) * perturbations
    return np.maximum(perturbed, np.where(low >= 0, 0, -np.inf), dtype=np.float32)
