"""Simulation of the Padova setup: two links on an 80 MHz channel, each captured by two monitors.

People differ only in gait: they have the same reflectivity and walk the same lane. The environment is the
same for everyone and drifts within a trace, so the static channel response does not identify the person.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from noifi.core.seeds import make_rng
from noifi.data.simulation.channel import Paths, sample_static_paths

_CARRIER = 5.21e9
_SUBCARRIER_SPACING = 312_500
_BODY_GAINS = np.array([0.3, 0.12, 0.12])
_GAIN = 400
_NOISE_STD = 8
_PACKET_RATE = 173
_LANE_LENGTH = 3.0
_GAIT_STD = 0.03
_POSTURE_STD = 0.05


@dataclass(frozen=True)
class Gait:
    speed: float
    """Walking speed in metres per second."""
    cadence: float
    """Steps per second."""
    speed_modulation: float
    """Relative amplitude of the torso's speed oscillation during each step."""
    swing_amplitude: float
    """Amplitude of a limb's displacement relative to the torso, in metres."""


# Keys are the participant IDs of the Padova dataset.
GAITS = {
    "p03": Gait(speed=0.45, cadence=1.3, speed_modulation=0.10, swing_amplitude=0.10),
    "p05": Gait(speed=0.50, cadence=1.7, speed_modulation=0.30, swing_amplitude=0.20),
    "p06": Gait(speed=0.65, cadence=1.5, speed_modulation=0.25, swing_amplitude=0.12),
    "p07": Gait(speed=0.75, cadence=1.9, speed_modulation=0.10, swing_amplitude=0.24),
    "p08": Gait(speed=0.90, cadence=1.6, speed_modulation=0.10, swing_amplitude=0.10),
    "p09": Gait(speed=1.00, cadence=2.0, speed_modulation=0.30, swing_amplitude=0.22),
    "p10": Gait(speed=1.20, cadence=1.8, speed_modulation=0.25, swing_amplitude=0.12),
    "p11": Gait(speed=1.35, cadence=2.1, speed_modulation=0.10, swing_amplitude=0.25),
    "p12": Gait(speed=1.55, cadence=2.0, speed_modulation=0.10, swing_amplitude=0.12),
    "p13": Gait(speed=1.80, cadence=2.3, speed_modulation=0.20, swing_amplitude=0.18),
}


@dataclass(frozen=True)
class Link:
    monitor: int
    obstructed: bool
    path_length_scale: float
    """Change of the body path length per metre walked along the lane."""


LINKS = {1: Link(1, False, 1.0), 2: Link(1, True, 0.9), 3: Link(2, False, 1.15), 4: Link(2, True, 1.05)}


def simulate_trace(
    gait: Gait,
    link: Link,
    environment_seed: int,
    packet_count: int,
    antenna_count: int,
    subcarriers: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return the measured complex CSI (packet, antenna, subcarrier) of a person walking with `gait`.

    `environment_seed` and `link` determine the static paths. `subcarriers` are signed subcarrier indices.
    """
    link_rng = make_rng(environment_seed, "link", link.monitor, link.obstructed)
    static_paths = sample_static_paths(link_rng)
    gains = static_paths.gains * (
        1 + 0.03 * _sample_smooth_noise((packet_count, static_paths.gains.shape[1]), 1.0, generator)
    )
    if link.obstructed:
        gains[:, 0] *= 0.25
    body = Paths(
        _BODY_GAINS[None] * (0.7 if link.obstructed else 1),
        link_rng.uniform(5, 8) + link.path_length_scale * _simulate_walk(gait, packet_count, generator),
        link_rng.uniform(-1, 1) + np.array([0, 0.1, -0.1]),
    )
    static_response, dynamic_response = (
        paths.compute_response_at(antenna_count, _CARRIER, _SUBCARRIER_SPACING * subcarriers)
        for paths in (replace(static_paths, gains=gains), body)
    )
    return _simulate_receiver(static_response + dynamic_response, subcarriers, generator)


def _simulate_walk(gait: Gait, packet_count: int, generator: np.random.Generator) -> np.ndarray:
    """Return the positions in metres (packet, 3) of the torso and two limbs, walking back and forth."""
    speed, cadence = (1 + _GAIT_STD * _sample_smooth_noise((packet_count, 2), 1.0, generator)).T
    steps = generator.uniform(0, 2) + np.cumsum(gait.cadence * cadence) / _PACKET_RATE
    velocity = gait.speed * speed * (1 + gait.speed_modulation * np.sin(2 * np.pi * steps))
    distance = generator.uniform(0, 2 * _LANE_LENGTH) + np.cumsum(velocity) / _PACKET_RATE
    torso = np.abs(distance % (2 * _LANE_LENGTH) - _LANE_LENGTH)
    # Random limb offsets prevent coherent addition with the torso reflection, which would make a small
    # `swing_amplitude` visible in the time-averaged CSI.
    posture = _POSTURE_STD * _sample_smooth_noise((packet_count, 3), 1.0, generator) * (0, 1, 1)
    return torso[:, None] + np.outer(gait.swing_amplitude * np.sin(np.pi * steps), (0, 1, -1)) + posture


def _sample_smooth_noise(
    shape: tuple[int, int], time_scale: float, generator: np.random.Generator
) -> np.ndarray:
    """Return unit-variance noise (packet, channel) with a correlation time of about `time_scale` seconds."""
    width = time_scale * _PACKET_RATE / 2
    smooth = gaussian_filter1d(generator.standard_normal(shape), width, axis=0, mode="wrap")
    return smooth * np.sqrt(2 * np.sqrt(np.pi) * width)


def _simulate_receiver(
    response: np.ndarray, subcarriers: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Add receiver effects, including the per-packet phase offset and slope of unsynchronized clocks."""
    packet_count = len(response)
    phase_cycles = (
        generator.random((packet_count, 1)) + generator.normal(0, 0.002, (packet_count, 1)) * subcarriers
    )
    gain = _GAIN * generator.normal(1, 0.01, (packet_count, 1)) * np.exp(2j * np.pi * phase_cycles)
    samples = (response * gain[:, None]).astype(np.complex64, order="C").view(np.float32)
    noise = _NOISE_STD * generator.standard_normal(samples.shape, np.float32)
    return np.round(samples + noise).view(np.complex64)
