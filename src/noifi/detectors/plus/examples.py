"""Labelled training examples for supervised detectors, generated from benign windows and the classifier.

These are excluded from training, so that they test generalization: universal, targeted, multiplicative,
salience-masked and minimum-norm attacks, the pipeline's surrogate, lost or repeated packets, and gain drift.
Perturbation and noise magnitudes are fractions of a window's range.
"""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from scipy.ndimage import convolve
from torch import Tensor, nn
from torch.nn import functional

from noifi.attacks.loop import Constraint, anywhere, fool, normalize_rms
from noifi.compute.batches import map_windows, sample_windows
from noifi.compute.device import move_to_device, seed_torch, to_tensor
from noifi.compute.optimise import train_module
from noifi.compute.scaling import scale
from noifi.core.errors import NoifiError
from noifi.core.progress import track_progress
from noifi.detectors.contract import Detector, FitData
from noifi.models.contract import Classifier
from noifi.noise import MATCHED_CONTROLS, NOISE_FUNCTIONS, add_benign_noise, apply_perturbation_numpy
from noifi.samplers.contract import Sampler

EPS = 0.05
ATTACK_FRACTION = 0.4
FAULT_TYPES = ("impulse", "burst", "dead-subcarriers")
# Both benign and adversarial examples have these, so that a gain change is evidence of neither.
GAIN_CHANGE_TYPES = ("gain-step", "gain-step-6db", "antenna-gain")
GAIN_CHANGE_PROBABILITY = 0.3
MAX_WHITE_NOISE_SIGMA = 0.07
_BENIGN_TYPE_PROBABILITIES = {
    "clean": 0.3,
    "gaussian": 0.1,
    "permuted": 0.2,
    "coloured": 0.22,
    **dict.fromkeys(FAULT_TYPES, 0.06),
}
# Adversarial examples receive background noise too. Otherwise adding weak noise would evade detection.
_BACKGROUND_NOISE_PROBABILITY = 0.15
_MAX_BACKGROUND_SIGMA = 0.02
# Weaker perturbations are below the receiver's noise, so labelling them as attacks would cause false alarms.
_MIN_PERTURBATION_STD = 0.008
_PERTURBATION_SCALE_RANGE = (0.4, 1.3)
_STEP_COUNTS = (1, 4, 10)
_SIGN_GRADIENT_PROBABILITY = 0.8
_RANDOM_START_PROBABILITY = 0.6
_NOISE_MIXING_PROBABILITY = 0.3
_MASKING_PROBABILITY = 0.25
_ATTACK_BATCH_SIZE = 3
_SURROGATE_WINDOW_COUNT = 200
_SURROGATE_STEPS = 50
_MAX_ENTRIES_IN_MEMORY = 50_000_000
Model = Callable[[Tensor], Tensor]


class SelfTrainedDetector(Detector):
    """Base class of detectors that train on adversarial examples that they generate themselves.

    With the same seed and options, all subclasses train on the same perturbations.
    """

    supervised = True
    seen_attacks = ("fgsm", "bim", "pgd", "pgd-l2", "smooth", "static")
    seen_noise = ("gaussian", "coloured", *FAULT_TYPES, *GAIN_CHANGE_TYPES)
    needs_held_out = False

    def __init__(
        self,
        classifier: Classifier,
        sampler: Sampler,
        *,
        attacks: Annotated[int, Field(ge=6)] = 216,
        surrogates: NonNegativeInt = 6,
        examples: Annotated[int, Field(ge=30)] = 9000,
        steps: PositiveInt = 4000,
    ) -> None:
        """Build the networks and configure their training.

        Args:
            attacks: The number of high-frequency adversarial perturbations to compute.
            surrogates: The number of distilled surrogates, on which half of these are computed.
            examples: The number of high-frequency training examples.
            steps: The number of optimizer steps of the CNN.
        """
        super().__init__(classifier, sampler)
        if self.shape[1] < 4 or self.shape[2] < 8:
            raise NoifiError(
                f"this detector needs at least 4 subcarriers and 8 packets, got {self.shape[1:]}"
            )
        self.attack_count = attacks
        self.surrogate_count = surrogates
        self.example_count = examples
        self.steps = steps
        self.build_networks()
        for module in self.children():
            if module is not classifier:
                move_to_device(module).requires_grad_(False)

    def build_networks(self) -> None:
        """Create the trainable submodules."""
        raise NotImplementedError

    def train_networks(self, generator: "TrainingExampleGenerator") -> None:
        """Train the submodules on examples from `generator`."""
        raise NotImplementedError

    def fit(self, data: FitData) -> None:
        generator = TrainingExampleGenerator(
            self.classifier, data.training, data.rng, self.attack_count, self.surrogate_count
        )
        self.train_networks(generator)


class TrainingExampleGenerator:
    """Computes a pool of adversarial perturbations once, and augments it into high-frequency examples."""

    def __init__(
        self,
        classifier: Classifier,
        windows: np.ndarray,
        rng: np.random.Generator,
        attack_count: int,
        surrogate_count: int,
    ) -> None:
        self.classifier = classifier
        self.rng = seed_torch(rng)
        self.attack_count = attack_count
        # A separate generator makes low-frequency examples independent of the high-frequency example count.
        (self.low_frequency_rng,) = rng.spawn(1)
        self.windows = sample_windows(windows, max(100, _MAX_ENTRIES_IN_MEMORY // windows[0].size), rng)
        distillation_windows = sample_windows(self.windows, _SURROGATE_WINDOW_COUNT, rng)
        logits = map_windows(classifier, distillation_windows)
        surrogates = [_distill_surrogate(distillation_windows, logits, rng) for _ in range(surrogate_count)]
        surrogates = surrogates or [classifier]
        perturbation_batches = []
        batch_count = math.ceil(attack_count / _ATTACK_BATCH_SIZE)
        for batch_index in track_progress(range(batch_count), "craft attacks"):
            batch = to_tensor(sample_windows(self.windows, _ATTACK_BATCH_SIZE, rng))
            model = classifier if batch_index % 2 else surrogates[batch_index // 2 % len(surrogates)]
            steps = int(rng.choice(_STEP_COUNTS))
            use_sign = rng.random() < _SIGN_GRADIENT_PROBABILITY
            random_start = (
                steps == max(_STEP_COUNTS) and use_sign and rng.random() < _RANDOM_START_PROBABILITY
            )
            perturbation_batches.append(
                craft_perturbations(model, batch, anywhere(batch, EPS), steps, use_sign, random_start)
            )
        self.perturbations = np.concatenate(perturbation_batches)
        self.white_box_perturbations = np.concatenate(perturbation_batches[1::2][:12])

    def generate_batch(self, attack_mask: np.ndarray) -> np.ndarray:
        """Return one unscaled window per entry of `attack_mask`: adversarial if true, otherwise benign."""
        return np.array([self._generate_example(is_attack) for is_attack in attack_mask], np.float32)

    def _generate_example(self, is_attack: bool) -> np.ndarray:
        rng = self.rng
        window = sample_item(self.windows, rng)
        if rng.random() < GAIN_CHANGE_PROBABILITY:
            window = change_gain(window, rng)
        if is_attack:
            noise_type = "attack"
        else:
            probabilities = list(_BENIGN_TYPE_PROBABILITIES.values())
            noise_type = rng.choice(list(_BENIGN_TYPE_PROBABILITIES), p=probabilities)
        background_sigma = _MAX_BACKGROUND_SIGMA if rng.random() < _BACKGROUND_NOISE_PROBABILITY else 0.0
        sigma = rng.uniform(0, MAX_WHITE_NOISE_SIGMA if noise_type == "gaussian" else background_sigma)
        noise = (
            sigma * rng.standard_normal(window.shape, dtype=np.float32) if sigma else np.zeros_like(window)
        )
        if noise_type in NOISE_FUNCTIONS:
            return apply_perturbation_numpy(NOISE_FUNCTIONS[noise_type](window, rng), noise)
        if noise_type != "gaussian":
            perturbation = self._sample_augmented_perturbation()
            noise += perturbation if is_attack else MATCHED_CONTROLS[noise_type](perturbation, rng)
        return apply_perturbation_numpy(window, noise)

    def _sample_augmented_perturbation(self) -> np.ndarray:
        """Return a perturbation from the pool, randomly shifted, mixed with noise, scaled and masked."""
        rng = self.rng
        perturbation = np.roll(sample_item(self.perturbations, rng), rng.integers(self.windows.shape[3]), -1)
        if rng.random() < _NOISE_MIXING_PROBABILITY:
            perturbation = _mix_with_noise(perturbation, rng)
        perturbation *= rng.choice((-1, 1)) * np.exp(rng.uniform(*np.log(_PERTURBATION_SCALE_RANGE)))
        if rng.random() < _MASKING_PROBABILITY:
            grid = rng.standard_normal((len(perturbation), *rng.integers(2, 14, size=2)))
            random_field = resize_bilinear(grid, perturbation.shape[1:])
            perturbation *= np.clip(0.5 + random_field * rng.uniform(0.3, 3), 0.01, 1)
        return perturbation * max(1, _MIN_PERTURBATION_STD / (float(perturbation.std()) + 1e-9))


def craft_perturbations(
    model: Model,
    windows: Tensor,
    constraint: Constraint,
    steps: int,
    use_sign: bool = True,
    random_start: bool = False,
) -> np.ndarray:
    """Return untargeted perturbations against the labels that `model` predicts for `windows`.

    Each step follows the gradient's sign if `use_sign`, and the RMS-normalized gradient otherwise.
    """
    direction = torch.sign if use_sign else lambda gradient: normalize_rms(gradient) / 4
    labels = model(windows).argmax(1)
    perturbations = fool(
        model, windows, labels, constraint, steps, direction=direction, random_start=random_start
    )
    return perturbations.cpu().numpy()


def change_gain(window: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply one of `GAIN_CHANGE_TYPES` to `window` (stream, subcarrier, packet).

    A detector is not told how many antennas are stacked along the subcarrier axis, so for a single stream,
    any count up to 4 that divides the axis is used.
    """
    noise_type = rng.choice(GAIN_CHANGE_TYPES, p=(0.1, 0.3, 0.6))
    stream_count, subcarrier_count = window.shape[:2]
    antenna_counts = [count for count in (2, 3, 4) if stream_count == 1 and subcarrier_count % count == 0]
    antennas = rng.choice(antenna_counts or [1])
    return add_benign_noise(noise_type, window[None], rng, antennas=antennas)[0]


def sample_item(pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a uniformly random element along axis 0 of `pool`."""
    return pool[rng.integers(len(pool))]


def resize_bilinear(grid: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Interpolate the last two axes of the (stream, subcarrier, packet) array `grid` to `size`."""
    resized = functional.interpolate(torch.tensor(grid[None], dtype=torch.float32), size, mode="bilinear")
    return resized[0].numpy()


def _mix_with_noise(perturbation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a nearly white perturbation, like one from an attacker's surrogate with sharper filters."""
    kernel = rng.normal(0, rng.uniform(0.03, 0.25), (1, 3, 3))
    kernel[0, 1, 1] = 1
    noise = convolve(rng.standard_normal(perturbation.shape, dtype=np.float32), kernel)
    mixed = noise + rng.uniform(0.1, 0.7) * perturbation / (perturbation.std() + 1e-9)
    return EPS * np.clip(mixed * rng.choice((1, 2, 100, 100)), -1, 1).astype(np.float32)


def _distill_surrogate(windows: np.ndarray, logits: Tensor, rng: np.random.Generator) -> Model:
    """Return a small CNN of random depth, briefly trained on the labels `logits.argmax(1)`.

    It does not have to be accurate. Its purpose is to supply gradients whose local correlations differ from
    the classifier's, as those of an attacker's surrogate do.
    """
    layers: list[nn.Module] = []
    width = windows.shape[1]
    for next_width in rng.choice((8, 12, 16), rng.integers(3, 7)).tolist():
        layers += [nn.Conv2d(width, next_width, 3, padding=1), nn.BatchNorm2d(next_width)]
        layers += [nn.MaxPool2d(2, ceil_mode=True), nn.ReLU(inplace=True)]
        width = next_width
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, logits.shape[1]))
    move_to_device(network)

    def compute_logits(batch: Tensor) -> Tensor:
        return network(scale(batch)[0])

    def compute_loss(step: int) -> Tensor:
        indices = rng.integers(len(windows), size=6)
        batch = to_tensor(windows[indices])
        return functional.cross_entropy(compute_logits(batch), logits[indices].argmax(1))

    train_module(
        network, compute_loss, steps=_SURROGATE_STEPS, learning_rate=1e-2, description="train surrogate"
    )
    return compute_logits
