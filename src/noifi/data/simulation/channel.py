"""A multipath OFDM channel: H(f, t) = sum over paths of gain x exp(-2 pi i f length(t) / c)."""

from dataclasses import dataclass

import numpy as np

SPEED_OF_LIGHT = 299_792_458.0
CARRIER = 2.437e9
BANDWIDTH = 20e6
_REFLECTION_COUNT = 8


@dataclass(frozen=True)
class Paths:
    """A set of propagation paths."""

    gains: np.ndarray
    """Complex gains (packet, path). For static paths the packet axis has size 1."""
    lengths: np.ndarray
    """Path lengths in metres (packet, path)."""
    arrival_angles: np.ndarray
    """Angle of arrival in radians, (path,)."""

    def compute_response(self, antenna_count: int, subcarrier_count: int) -> np.ndarray:
        """Return the frequency response (packet, antenna, subcarrier) of a 20 MHz channel at 2.4 GHz."""
        return self.compute_response_at(
            antenna_count, CARRIER, BANDWIDTH * np.linspace(-0.5, 0.5, subcarrier_count)
        )

    def compute_response_at(self, antenna_count: int, carrier: float, offsets: np.ndarray) -> np.ndarray:
        """Return the complex response (packet, antenna, subcarrier) at frequencies `carrier + offsets` (Hz).

        The receiver is a uniform linear array with half-wavelength spacing.
        """
        wavenumbers = 2 * np.pi * (carrier + offsets) / SPEED_OF_LIGHT
        path_differences = (
            SPEED_OF_LIGHT / carrier / 2 * np.outer(np.arange(antenna_count), np.sin(self.arrival_angles))
        )
        steering = np.exp(-1j * path_differences[..., None] * wavenumbers)
        arrivals = self.gains[..., None] * np.exp(-1j * self.lengths[..., None] * wavenumbers)
        return np.einsum("tpf,apf->taf", arrivals, steering)


def sample_static_paths(generator: np.random.Generator) -> Paths:
    """Sample a static environment: a 4 m line-of-sight path, and reflections that attenuate with length."""
    lengths = np.append(4.0, generator.uniform(6, 40, _REFLECTION_COUNT))
    gains = np.append(1.0, 0.9 * np.sqrt(4 / lengths[1:]) * generator.uniform(0.3, 0.8, _REFLECTION_COUNT))
    arrival_angles = generator.uniform(-np.pi / 2, np.pi / 2, _REFLECTION_COUNT + 1)
    return Paths(gains[None].astype(complex), lengths[None], arrival_angles)


def perturb_static_paths(static_paths: Paths, generator: np.random.Generator) -> Paths:
    """Return `static_paths` with small random changes of gain and length, modelling environment drift."""
    shape = static_paths.lengths.shape
    gains = static_paths.gains * generator.normal(1, 0.08, shape)
    return Paths(gains, static_paths.lengths + generator.normal(0, 0.004, shape), static_paths.arrival_angles)


def simulate_receiver(response: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return `response` as complex CSI with gain jitter, thermal noise and 8-bit I/Q quantization."""
    gain = 40 * generator.normal(1, 0.1) * generator.normal(1, 0.01, (len(response), 1, 1))
    samples = gain[..., None] * np.stack([response.real, response.imag], axis=-1)
    quantised = np.round(samples + generator.normal(0, 0.8, samples.shape)).clip(-128, 127)
    return quantised[..., 0] + 1j * quantised[..., 1]
