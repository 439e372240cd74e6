"""Training examples with smooth or static perturbations, most of whose entries saturate the bound."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional

from noifi.attacks.loop import on_grid
from noifi.compute.batches import map_windows, sample_windows
from noifi.compute.device import seed_torch, to_tensor
from noifi.compute.scaling import WINDOW_AXES, scale
from noifi.core.progress import track_progress
from noifi.detectors.plus.examples import (
    EPS,
    FAULT_TYPES,
    GAIN_CHANGE_PROBABILITY,
    MAX_WHITE_NOISE_SIGMA,
    TrainingExampleGenerator,
    change_gain,
    craft_perturbations,
    resize_bilinear,
    sample_item,
)
from noifi.noise import add_benign_noise, make_coloured_control

_TIME_STEPS = 32
_PERTURBATIONS_PER_ATTACK = 8
_WINDOWS_PER_FAULT_TYPE = 200
_ADVERSARIAL_PROBABILITY = 0.35
_STATIC_PROBABILITY = 0.5
# Interpolating and extrapolating between windows prevents memorization of the static channel responses.
_MIXUP_PROBABILITY = 0.5
_MAX_MIXUP_WEIGHT = 0.4
_GAIN_RANGE = (0.85, 1.05)
_MAX_OFFSET = 0.08
_PERTURBATION_SCALE_RANGE = (0.7, 1.2)
# Cumulative probabilities of the benign noise types. The remaining benign examples are clean.
_COLOURED_CUTOFF = 0.3
_WHITE_NOISE_CUTOFF = 0.4
_FAULT_CUTOFF = 0.55


def downsample_packets(windows: Tensor) -> Tensor:
    """Average-pool the packet axis of `windows` to about `_TIME_STEPS` steps."""
    return functional.avg_pool2d(windows, (1, max(1, int(windows.shape[3]) // _TIME_STEPS)))


class LowFrequencyExampleGenerator:
    """Generates labelled windows from benign windows in [0, 1], downsampled in time unless `full_size`."""

    def __init__(self, generator: TrainingExampleGenerator, *, full_size: bool = False) -> None:
        self.windows = generator.windows
        self.rng = rng = seed_torch(generator.low_frequency_rng)
        resample = Tensor.clone if full_size else downsample_packets

        def preprocess_windows(unscaled: np.ndarray) -> np.ndarray:
            return map_windows(lambda batch: resample(scale(batch)[0]), unscaled).cpu().numpy()

        def make_faulty_windows(fault_type: str) -> np.ndarray:
            clean = sample_windows(self.windows, _WINDOWS_PER_FAULT_TYPE, rng)
            return preprocess_windows(add_benign_noise(fault_type, clean, rng))

        def attack_batch() -> np.ndarray:
            batch = to_tensor(sample_windows(self.windows, 4, rng))
            constraint = on_grid(batch, EPS, *self._sample_grid_shape())
            return craft_perturbations(generator.classifier, batch, constraint, int(rng.choice((3, 6))))

        self.clean_windows = preprocess_windows(self.windows)
        self.gain_changed_windows = np.concatenate(
            [preprocess_windows(change_gain(window, rng)[None]) for window in self.windows]
        )
        self.faulty_windows = np.concatenate([make_faulty_windows(fault_type) for fault_type in FAULT_TYPES])
        batch_indices = track_progress(range(math.ceil(generator.attack_count / 8)), "craft smooth attacks")
        adversarial_perturbations = np.concatenate([attack_batch() for _ in batch_indices])
        perturbations = []
        for _ in range(_PERTURBATIONS_PER_ATTACK * generator.attack_count):
            perturbation = self._sample_perturbation(adversarial_perturbations)
            perturbations.append(map_windows(resample, perturbation[None]).cpu().numpy())
        self.perturbations = np.concatenate(perturbations)
        self.coloured_controls = np.stack(
            [make_coloured_control(perturbation, rng) for perturbation in self.perturbations]
        )

    def generate_batch(self, attack_mask: np.ndarray) -> np.ndarray:
        """Return one augmented window per entry of `attack_mask`: perturbed if true, otherwise benign."""
        rng = self.rng
        batch_size = len(attack_mask)

        def sample_clean_windows() -> np.ndarray:
            return self.clean_windows[rng.integers(len(self.clean_windows), size=batch_size)]

        def sample_uniform(low: float, high: float) -> np.ndarray:
            return rng.uniform(low, high, (batch_size, 1, 1, 1)).astype(np.float32)

        windows = sample_clean_windows()
        differences = sample_clean_windows() - windows
        mixup_weights = sample_uniform(-_MAX_MIXUP_WEIGHT, _MAX_MIXUP_WEIGHT)
        windows += differences * mixup_weights * (sample_uniform(0, 1) < _MIXUP_PROBABILITY)
        gain_changed = self.gain_changed_windows[rng.integers(len(self.windows), size=batch_size)]
        windows = np.where(sample_uniform(0, 1) < GAIN_CHANGE_PROBABILITY, gain_changed, windows)
        windows = np.where(sample_uniform(0, 1) < 0.5, windows, windows[..., ::-1])
        windows = windows * sample_uniform(*_GAIN_RANGE) + sample_uniform(0, _MAX_OFFSET)
        amplitudes = sample_uniform(*_PERTURBATION_SCALE_RANGE) * np.sign(sample_uniform(-1, 1))
        downsampling_factor = self.windows.shape[3] // windows.shape[3]
        for window, is_attack, amplitude, type_draw in zip(
            windows, attack_mask, amplitudes, rng.random(batch_size), strict=True
        ):
            if is_attack:
                window += amplitude * sample_item(self.perturbations, rng)
            elif type_draw < _COLOURED_CUTOFF:
                window += amplitude * sample_item(self.coloured_controls, rng)
            elif type_draw < _WHITE_NOISE_CUTOFF:
                sigma = rng.uniform(0, MAX_WHITE_NOISE_SIGMA) / downsampling_factor**0.5
                window += sigma * rng.standard_normal(window.shape, dtype=np.float32)
            elif type_draw < _FAULT_CUTOFF:
                window[:] = sample_item(self.faulty_windows, rng)
        return windows

    def _sample_grid_shape(self) -> tuple[int, int]:
        """Return the (subcarrier, packet) grid of a static perturbation or of a randomly smooth one."""
        rng = self.rng
        subcarrier_count, packet_count = self.windows.shape[2:]
        if rng.random() < _STATIC_PROBABILITY:
            return subcarrier_count, 1
        grid_height = max(1, round(subcarrier_count / rng.uniform(1.5, 6)))
        grid_width = max(2, round(packet_count / rng.uniform(3, 16)))
        return grid_height, grid_width

    def _sample_perturbation(self, adversarial_perturbations: np.ndarray) -> np.ndarray:
        """Return a shifted adversarial perturbation, or a similar clipped Gaussian random field.

        Random fields need no classifier passes, so their number is unlimited.
        """
        rng = self.rng
        stream_count, subcarrier_count, packet_count = adversarial_perturbations.shape[1:]
        if rng.random() < _ADVERSARIAL_PROBABILITY:
            perturbation = sample_item(adversarial_perturbations, rng)
            max_shift = subcarrier_count // 8
            return np.roll(perturbation, rng.integers(-max_shift, max_shift + 1), 1)
        white_noise = rng.standard_normal((stream_count, *self._sample_grid_shape()))
        field = gaussian_filter(white_noise, (0, rng.uniform(0.3, 3), rng.uniform(0.5, 4)))
        rms = np.sqrt(np.square(field).mean(WINDOW_AXES))
        clipped_field = np.clip(field / rms * rng.uniform(2, 10), -1, 1)
        return EPS * resize_bilinear(clipped_field, (subcarrier_count, packet_count))
