"""Adapters from `Classifier` to torchattacks and ART, which expect inputs in [0, 1]."""

import random
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from noifi.attacks.contract import Attack, Job
from noifi.attacks.logit_scale import limit_margin
from noifi.compute.device import autocast_bf16, get_device, seed_torch, to_tensor
from noifi.compute.scaling import Scaling, scale
from noifi.models.contract import Classifier

_CROSS_ENTROPY_ATTACKS = ("FGSM", "BIM", "PGD", "PGDL2")


class _ContiguousGradient(torch.autograd.Function):
    """The identity function, with a backward pass that makes the gradient contiguous."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        return inputs.view_as(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0].contiguous()


class NormalizedInputAdapter(nn.Module):
    """Wraps `classifier` to accept windows normalized with `scaling`, the range of the clean windows.

    `uses_cross_entropy` states that the attack uses only the direction of the cross-entropy's gradient.
    """

    build_art: Callable[[], Any]

    def __init__(self, classifier: Classifier, scaling: Scaling, uses_cross_entropy: bool = False) -> None:
        super().__init__()
        self.classifier = classifier
        self.scaling = scaling
        self.uses_cross_entropy = uses_cross_entropy
        # torchattacks infers the device from a parameter, and a user's model may have none.
        self.dummy_parameter = nn.Parameter(torch.zeros(1, device=get_device()), requires_grad=False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode. ART enables training mode for recurrent models, which alters them."""
        return super().train(False)

    @property
    def art(self) -> Any:
        """This model as an ART `PyTorchClassifier`."""
        return self.build_art()

    def forward(self, normalized_windows: Tensor) -> Tensor:
        requires_grad = normalized_windows.requires_grad
        # torchattacks calls `view` on the input gradient, which is non-contiguous if the model permutes axes.
        normalized_windows = _ContiguousGradient.apply(normalized_windows)
        # ART sometimes passes float64.
        windows = self.scaling.denormalize(normalized_windows.float())
        if not requires_grad:
            return self.classifier(windows)
        with autocast_bf16():
            logits = self.classifier(windows).float()
        if self.uses_cross_entropy:
            return limit_margin(logits)
        # torchattacks.CW masks the label's logit with zero, which is correct only for non-negative logits.
        return logits - logits.detach().amin(1, keepdim=True)


def run_torchattacks(job: Job, class_name: str, *, targeted: bool = False, **options: Any) -> np.ndarray:
    """Run the torchattacks class `class_name` with `options` and return one perturbation per window.

    If `targeted` is true, `job.labels` holds the target labels.
    """
    import torchattacks

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        normalized_windows, scaling = scale(windows)
        model = NormalizedInputAdapter(job.classifier, scaling, class_name in _CROSS_ENTROPY_ATTACKS)
        library_attack = getattr(torchattacks, class_name)(model, **options)
        if targeted:
            with redirect_stdout(None):
                library_attack.set_mode_targeted_by_function(lambda images, target_labels: target_labels)
        return library_attack(normalized_windows, labels) - normalized_windows

    return job.in_batches(attack_batch)


def from_library(build: Callable[[Any, float], Any], *, norm: Literal["linf", "l2"] = "linf") -> Attack:
    """Wrap the torchattacks or ART attack that `build(model, eps)` returns in an `Attack` with `norm`.

    Example: `from_library(lambda model, eps: torchattacks.MIFGSM(model, eps))`. `model` takes windows
    normalized to [0, 1]. For ART, pass `model.art`.
    """

    def attack_window(window_job: Job) -> np.ndarray:
        normalized_window, scaling = scale(to_tensor(window_job.windows))
        model = NormalizedInputAdapter(window_job.classifier, scaling)
        model.build_art = partial(build_art_classifier, window_job, scaling)
        seed_libraries(window_job.rng)
        library_attack = build(model, window_job.eps)
        if hasattr(library_attack, "generate"):
            clean_window = normalized_window.cpu().numpy()
            return library_attack.generate(clean_window, window_job.labels) - clean_window
        adversarial_window = library_attack(normalized_window, to_tensor(window_job.labels))
        return (adversarial_window - normalized_window).detach().cpu().numpy()

    return Attack(lambda job: run_per_window(job, attack_window), norm=norm)


def seed_libraries(rng: np.random.Generator) -> None:
    """Seed the global torch, `random` and NumPy generators, which the attack libraries use, from `rng`."""
    seed = int(seed_torch(rng).integers(2**31))
    random.seed(seed)
    np.random.seed(seed)


def build_art_classifier(job: Job, scaling: Scaling, uses_cross_entropy: bool = False) -> Any:
    """Seed the libraries and return `job.classifier` as an ART model of inputs normalized with `scaling`."""
    from art.estimators.classification import PyTorchClassifier

    seed_libraries(job.rng)
    return PyTorchClassifier(
        NormalizedInputAdapter(job.classifier, scaling, uses_cross_entropy),
        loss=nn.CrossEntropyLoss(),
        input_shape=job.windows.shape[1:],
        nb_classes=len(job.classes),
        clip_values=(0.0, 1.0),
        device_type="gpu" if get_device().type == "cuda" else "cpu",
    )


def run_per_window(job: Job, attack: Callable[[Job], np.ndarray]) -> np.ndarray:
    """Call `attack` with one single-window job per window of `job` and concatenate the perturbations.

    Required for attacks that reorder or subset a batch, which would misalign windows and their `Scaling`.
    """
    return np.concatenate([attack(job.take(slice(index, index + 1))) for index in range(len(job.windows))])
