"""Universal and transfer attacks, which cannot evaluate a perturbation on the deployed defence.

The `universal` attacker knows all weights but not the input window. The `transfer` attacker knows the window
but has only surrogate weights. Neither can stop early at misclassification, so both minimize a joint
classification and detection loss with Adam for a fixed number of steps.

Windows, phases and perturbations have axes (window, stream, subcarrier, packet).
"""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from noifi.adaptive.suite import Defence
from noifi.attacks.contract import Job
from noifi.attacks.logit_scale import estimate_temperature
from noifi.attacks.loop import (
    CONSTRAINT_FACTORIES,
    Constraint,
    Form,
    Step,
    compute_gradient,
    run_projected_descent,
    sample_time_shifts,
)
from noifi.attacks.update_rules import Adam
from noifi.compute.device import autocast_bf16, to_tensor
from noifi.compute.scaling import WINDOW_AXES, apply_perturbation, compute_scaling

RadioForm = Literal["static", "moving", "multiplicative", "complex"]
RADIO_FORMS: tuple[RadioForm, ...] = get_args(RadioForm)
_INITIAL_STEP_SIZE = 0.25
_FINAL_STEP_SIZE = 0.02
_UPDATE_RULE = Adam(beta1=0.8, beta2=0.98)
# Softmax temperature of the classifier, so that the loss saturates only well beyond the decision boundary.
_TEMPERATURE = 2.0
_DETECTION_LOSS_WEIGHT = 0.5


class UniversalPerturbation:
    """One perturbation in a `form` that a transmitter could cause, replayed without time synchronization."""

    def __init__(self, form: RadioForm, job: Job) -> None:
        self.form = form
        self.job = job
        stream_count, subcarrier_count, packet_count = job.windows.shape[1:]
        self.latent_shape = {
            "static": (stream_count, subcarrier_count, 1),
            "moving": (stream_count, subcarrier_count, packet_count),
            "multiplicative": (1, subcarrier_count // job.antennas, 1),
            "complex": (2 * stream_count, subcarrier_count, packet_count),
        }[form]

    def fit(self, defence: Defence, phases: np.ndarray | None, steps: int, batch_size: int) -> None:
        """Optimize the perturbation against `defence` on `steps` batches of `batch_size` training windows.

        `phases` holds the phases of `job.training_windows` and is required for the `complex` form.
        """
        job = self.job
        temperature = estimate_temperature(defence.detector.classifier, job.training_windows)

        def compute_loss(latent: Tensor, _: Tensor) -> Tensor:
            indices = np.sort(job.rng.integers(len(job.training_windows), size=batch_size))
            windows = to_tensor(job.training_windows[indices])
            with torch.no_grad(), autocast_bf16():
                labels = job.classifier(windows).argmax(1)
            batch_phases = None if phases is None else phases[indices]
            perturbation = job.eps * self._expand_latent(latent, windows, batch_phases, job.eps)
            losses = _compute_evasion_loss(
                defence, apply_perturbation(windows, perturbation), labels, temperature, job.rng
            )
            return losses.mean()[None]

        constraint = Constraint(self.latent_shape, to_tensor(np.ones((1, 1, 1, 1), np.float32)))
        self.latent = _minimize_loss(compute_loss, constraint, steps)

    def apply(self, windows: np.ndarray, phases: np.ndarray | None, eps: float) -> np.ndarray:
        """Return the fitted perturbation for each of `windows`, which have `phases`, at the budget `eps`."""
        unit_perturbations = self._expand_latent(self.latent, to_tensor(windows), phases, eps)
        return eps * unit_perturbations.clamp(-1, 1).cpu().numpy()

    def _expand_latent(
        self, latent: Tensor, windows: Tensor, phases: np.ndarray | None, eps: float
    ) -> Tensor:
        """Return the perturbation that `latent` causes in each of `windows`, as a fraction of `eps`."""
        if self.form == "multiplicative":
            gains = latent.repeat(1, 1, self.job.antennas, 1)
            return gains * windows / windows.abs().amax(WINDOW_AXES, keepdim=True)
        shifted_latent = sample_time_shifts(latent, len(windows), self.job.rng)
        if self.form != "complex":
            return shifted_latent.expand_as(windows)
        assert phases is not None
        real, imaginary = shifted_latent.chunk(2, 1)
        # Projects the added complex signal onto the unit disc.
        projection_factor = (real.square() + imaginary.square()).clamp_min(1).rsqrt()
        angle = to_tensor(phases).float()
        magnitude = windows / (eps * compute_scaling(windows).span)
        received_real = magnitude * angle.cos() + projection_factor * real
        received_imaginary = magnitude * angle.sin() + projection_factor * imaginary
        return (received_real.square() + received_imaginary.square() + 1e-12).sqrt() - magnitude


def craft_transfer_perturbations(surrogate_defence: Defence, job: Job, form: Form, steps: int) -> np.ndarray:
    """Return one perturbation per window of `job` that minimizes the evasion loss of `surrogate_defence`.

    `form` names the constraint, and `steps` is the number of Adam steps.
    """
    temperature = estimate_temperature(surrogate_defence.detector.classifier, job.windows)

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        def compute_loss(perturbation: Tensor, indices: Tensor) -> Tensor:
            candidates = apply_perturbation(windows[indices], perturbation)
            return _compute_evasion_loss(surrogate_defence, candidates, labels[indices], temperature, job.rng)

        return _minimize_loss(compute_loss, CONSTRAINT_FACTORIES[form](windows, job.eps), steps)

    return job.in_batches(attack_batch)


def _compute_evasion_loss(
    defence: Defence, candidates: Tensor, labels: Tensor, temperature: float, rng: np.random.Generator
) -> Tensor:
    """Return one loss per window of `candidates`, with the classifier's logits divided by `temperature`.

    It approaches zero when the classifier and the robust classifier agree on a class other than `labels`,
    and every component of the detector's score is at most `defence.safe_score`.
    """
    detector = defence.detector
    with autocast_bf16():
        logits = detector.classifier(candidates).float() / temperature
    log_probabilities = (logits / _TEMPERATURE).log_softmax(1)
    if defence.robust_classifier is not None:
        log_probabilities = log_probabilities + defence.robust_classifier(candidates).log_softmax(1)
    label_mask = functional.one_hot(labels, log_probabilities.shape[1]).bool()
    error_log_probability = log_probabilities.masked_fill(label_mask, -torch.inf).logsumexp(1)
    benign_std = np.concatenate(list(defence.calibration.benign_scores.values())).std() + 1e-12
    component_scores = detector.compute_component_scores(
        candidates, to_tensor(detector.draws.sample_values(rng, len(candidates)))
    )
    hinge_loss = (component_scores - defence.safe_score).relu().sum(1) / float(benign_std)
    # log1p keeps infeasible windows from dominating the gradient.
    return (-error_log_probability).relu().log1p() + _DETECTION_LOSS_WEIGHT * hinge_loss.log1p()


def _minimize_loss(
    compute_loss: Callable[[Tensor, Tensor], Tensor], constraint: Constraint, steps: int
) -> Tensor:
    """Run `steps` Adam steps on `compute_loss(perturbation, indices)` and return the final perturbation."""

    def compute_step(perturbation: Tensor, latent: Tensor, indices: Tensor) -> Step:
        loss = compute_loss(perturbation, indices)
        return Step(compute_gradient(loss, latent), loss)

    step_sizes = np.geomspace(_INITIAL_STEP_SIZE, _FINAL_STEP_SIZE, steps).tolist()
    return run_projected_descent(
        compute_step, constraint, step_sizes, update_rule=_UPDATE_RULE, keep_last=True
    ).perturbation
