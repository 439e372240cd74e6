"""The attack interface: inputs (`Job`), declaration (`Attack`) and output validation.

Windows and perturbations have axes (window, stream, subcarrier, packet). Perturbations and `eps` are in
normalized units: fractions of each clean window's range (maximum minus minimum).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from torch import Tensor

from noifi.attacks.logit_scale import normalize_logit_scale
from noifi.compute.batches import iter_batch_slices
from noifi.compute.device import seed_torch, to_tensor
from noifi.compute.scaling import WINDOW_AXES
from noifi.core.errors import NoifiError
from noifi.core.progress import track_progress
from noifi.models.contract import Classifier

_TOLERANCE = 1e-6
Access = Literal["white", "black"]


@dataclass(frozen=True)
class Job:
    """The inputs of one attack run."""

    classifier: Classifier
    """The model available to the attacker: the target or a surrogate."""
    windows: np.ndarray
    """Unnormalized clean windows with axes (window, stream, subcarrier, packet)."""
    labels: np.ndarray
    """The class index of each window."""
    eps: float
    """The perturbation budget, as a fraction of each window's range."""
    rng: np.random.Generator
    training_windows: np.ndarray
    """Training data, for attacks that are fitted in advance."""
    classes: list[str]
    """Class names in label order."""
    antennas: int = 1
    """The number of antennas stacked along the subcarrier axis."""

    def take(self, indices: np.ndarray | slice) -> "Job":
        """Return a copy of the job restricted to `windows[indices]` and their labels."""
        return replace(self, windows=self.windows[indices], labels=self.labels[indices])

    def normalize_logit_scale(self) -> "Job":
        """Return a copy of the job whose classifier has logits of an ordinary scale on `windows`."""
        return replace(self, classifier=normalize_logit_scale(self.classifier, self.windows))

    def in_batches(self, attack: Callable[[Tensor, Tensor], Tensor]) -> np.ndarray:
        """Seed torch from `rng`, call `attack(windows, labels)` per batch and concatenate the results."""
        seed_torch(self.rng)
        batch_perturbations = []
        for batch_slice in track_progress(list(iter_batch_slices(self.windows)), "attack"):
            perturbations = attack(to_tensor(self.windows[batch_slice]), to_tensor(self.labels[batch_slice]))
            batch_perturbations.append(perturbations.detach().float().cpu().numpy())
        return np.concatenate(batch_perturbations)


@dataclass(frozen=True)
class Attack:
    """An attack function and its threat model."""

    perturb: Callable[..., np.ndarray]
    """`perturb(job, **options)` returns one perturbation per window, as fractions of that window's range."""
    access: tuple[Access, ...] = ("white",)
    """The default access levels to run: white-box, black-box or both."""
    norm: Literal["linf", "l2"] = "linf"
    """What `eps` bounds: the maximum absolute entry (`linf`) or the root mean square of entries (`l2`)."""
    queries_target: bool = False
    """Whether the black-box variant queries the target instead of transferring from a surrogate."""
    universal: bool = False
    """Whether one perturbation is applied to all windows, without time synchronization."""
    minimal: bool = False
    """Whether it stops at misclassification, so that one run at the largest budget covers smaller budgets."""
    goals: Callable[..., np.ndarray] | None = None
    """For a targeted attack, `goals(job, **options)` returns each window's target label, or -1 to skip it."""

    def run(self, name: str, job: Job, options: dict[str, Any]) -> np.ndarray:
        """Return the validated result of `perturb(job, **options)`. `name` appears in error messages."""
        perturbation = self.perturb(job.normalize_logit_scale(), **options)
        return validate_perturbation(name, perturbation, job, self.norm)


def validate_perturbation(name: str, perturbation: np.ndarray, job: Job, norm: str = "linf") -> np.ndarray:
    """Validate the output of the attack `name`, and clip it so that non-negative windows stay non-negative.

    Attack libraries clamp or exceed the budget silently, so every attack gets the same check and lower bound.
    Return the clipped `perturbation` as float32. Raise `NoifiError` if its shape differs from that of
    `job.windows`, or if its `norm` (see `Attack.norm`) exceeds `job.eps`.
    """
    if np.shape(perturbation) != job.windows.shape:
        raise NoifiError(
            f"attack {name!r}: perturbation shape {np.shape(perturbation)} "
            f"differs from window shape {job.windows.shape}"
        )
    compute_norm = compute_linf_norm if norm == "linf" else compute_rms
    max_norm = compute_norm(perturbation).max()
    # The negated comparison also rejects NaN.
    if not max_norm <= job.eps + _TOLERANCE:
        raise NoifiError(f"attack {name!r}: perturbation {norm} norm {max_norm:.6g} exceeds eps={job.eps}")
    # The lower bound of `apply_perturbation`, with a margin so that rounding cannot make a sum negative.
    lower_bound = -(1 - _TOLERANCE) * job.windows / np.ptp(job.windows, axis=WINDOW_AXES, keepdims=True)
    is_non_negative = job.windows.min(WINDOW_AXES, keepdims=True) >= 0
    return np.maximum(perturbation, np.where(is_non_negative, lower_bound, -np.inf)).astype(np.float32)


def compute_linf_norm(perturbations: np.ndarray) -> np.ndarray:
    """Return the maximum absolute entry of each perturbation, with shape (window,)."""
    return np.abs(perturbations).max(WINDOW_AXES)


def compute_rms(perturbations: np.ndarray) -> np.ndarray:
    """Return the root mean square of each perturbation, with shape (window,)."""
    return np.sqrt(np.square(perturbations).mean(WINDOW_AXES))
