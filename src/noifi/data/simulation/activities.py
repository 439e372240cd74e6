"""Activities as moving reflectors: a torso and a limb, each with a direct and a wall-reflected path."""

from dataclasses import dataclass

import numpy as np

from noifi.data.simulation.channel import Paths


@dataclass(frozen=True)
class Activity:
    displacement: float
    """Total change of the torso path length, in metres."""
    duration: float
    """Duration of the movement as a fraction of the recording."""
    swing_amplitude: float
    """Oscillation amplitude of the limb path length relative to the torso, in metres."""
    swing_cycles: float
    reflectivity: tuple[float, float]
    """Relative body reflectivity at the start and the end of the movement."""


ACTIVITIES = {
    "bend": Activity(
        displacement=0.08, duration=0.6, swing_amplitude=0.06, swing_cycles=1, reflectivity=(1.0, 0.8)
    ),
    "clap": Activity(
        displacement=0.0, duration=0.7, swing_amplitude=0.02, swing_cycles=5, reflectivity=(1.0, 1.0)
    ),
    "fall": Activity(
        displacement=0.3, duration=0.3, swing_amplitude=0.05, swing_cycles=1, reflectivity=(1.0, 0.3)
    ),
    "run": Activity(
        displacement=0.9, duration=0.95, swing_amplitude=0.05, swing_cycles=4, reflectivity=(1.0, 1.0)
    ),
    "sit down": Activity(
        displacement=0.16, duration=0.5, swing_amplitude=0.02, swing_cycles=0.5, reflectivity=(1.0, 0.6)
    ),
    "stand up": Activity(
        displacement=-0.16, duration=0.5, swing_amplitude=0.02, swing_cycles=0.5, reflectivity=(0.6, 1.0)
    ),
    "walk": Activity(
        displacement=0.5, duration=0.95, swing_amplitude=0.03, swing_cycles=2.5, reflectivity=(1.0, 1.0)
    ),
    "wave": Activity(
        displacement=0.0, duration=0.8, swing_amplitude=0.06, swing_cycles=2.5, reflectivity=(1.0, 1.0)
    ),
}
_PATH_GAINS = np.array([0.3, 0.15, 0.16, 0.08])
_PATH_LENGTHS = np.array([6.0, 17.0, 5.6, 21.0])
_ARRIVAL_ANGLES = np.array([0.5, -0.8, 0.3, -0.4])
_IS_LIMB = np.array([0, 0, 1, 1])
_STYLE_LOG_STD = 0.2
_POSITION_STD = 0.03


def simulate_activity(activity: Activity, packet_count: int, generator: np.random.Generator) -> Paths:
    """Return the body paths of one repetition of `activity`, with random timing, amplitude, gain and
    position.
    """
    displacement_scale, duration_scale, amplitude_scale, frequency_scale, gain_scale = generator.lognormal(
        0, _STYLE_LOG_STD, 5
    )
    duration = min(activity.duration * duration_scale, 1.0)
    onset = generator.uniform(0.15, 0.85) * (1 - duration)
    elapsed = ((np.linspace(0, 1, packet_count) - onset) / duration).clip(0, 1)[:, None]
    eased = (1 - np.cos(np.pi * elapsed)) / 2
    torso = displacement_scale * activity.displacement * (elapsed + eased) / 2
    limb = (
        amplitude_scale
        * activity.swing_amplitude
        * np.sin(2 * np.pi * frequency_scale * activity.swing_cycles * elapsed)
    )
    initial_lengths = _PATH_LENGTHS + generator.normal(0, _POSITION_STD, len(_PATH_LENGTHS))
    gains = gain_scale * _PATH_GAINS * np.interp(eased, (0, 1), activity.reflectivity)
    return Paths(
        gains.astype(complex),
        initial_lengths + torso + _IS_LIMB * limb,
        generator.normal(_ARRIVAL_ANGLES, 0.1),
    )
