"""Fit a detector from a classifier and benign windows. Shared by guards and experiments."""

from typing import Any

import numpy as np

from noifi.compute.device import seed_torch
from noifi.core.methods import find_method
from noifi.core.seeds import make_rng
from noifi.core.settings import validate_options
from noifi.detectors.contract import Detector, FitData, Method, build_detector, resolve_detector_class
from noifi.models.contract import Classifier
from noifi.samplers.contract import Sampler, build_sampler, fit_sampler

Options = dict[str, Any] | None
HELD_OUT_FRACTION = 0.15


def resolve_sampler_name(method: Method, default_sampler: str) -> str | None:
    """Return the name of the sampler that `method` uses, or None. `chosen` resolves to `default_sampler`."""
    name = resolve_detector_class(method).sampler_name
    return default_sampler if name == "chosen" else name


def build_untrained_detector(
    method: Method,
    classifier: Classifier,
    shape: tuple[int, ...],
    *,
    options: Options = None,
    sampler: str = "unet",
    sampler_options: Options = None,
) -> Detector:
    """Return an unfitted detector for windows of `shape`, rejecting invalid options before any training."""
    untrained_sampler = Sampler(shape)  # type: ignore[arg-type]
    if sampler_name := resolve_sampler_name(method, sampler):
        sampler_class = find_method("samplers", sampler_name, "sampler")
        sampler_options = validate_options(sampler_class, sampler_options or {}, "sampler_options")
        untrained_sampler = build_sampler(sampler_name, shape, sampler_options)
    elif sampler_options and method == "noifi-plus":
        # params.yaml lists its training options under `samplers`, so `sampler_options` accepts them too.
        options = {**sampler_options, **(options or {})}
    validated_options = validate_options(resolve_detector_class(method), options or {}, "detector_options")
    return build_detector(method, validated_options, classifier, untrained_sampler)


def fit_detector(
    method: Method,
    classifier: Classifier,
    training: np.ndarray,
    seed: int,
    *,
    options: Options = None,
    sampler: str | Sampler = "unet",
    sampler_options: Options = None,
    validation: np.ndarray | None = None,
) -> Detector:
    """Return the detector `method`, fitted with its sampler on the unscaled benign windows `training`.

    `validation` becomes `FitData.held_out`. If it is None and the detector needs held-out windows, the last
    `HELD_OUT_FRACTION` of `training` is used. `sampler` is a name, or a sampler already fitted on
    `training`; the latter requires that `validation` is passed or not needed.
    """
    if validation is None and resolve_detector_class(method).needs_held_out:
        # A contiguous split, because adjacent windows may overlap.
        held_out_count = max(1, round(HELD_OUT_FRACTION * len(training)))
        training, validation = np.split(training, [-held_out_count])
    if isinstance(sampler, str):
        template = build_untrained_detector(
            method,
            classifier,
            training.shape[1:],
            options=options,
            sampler=sampler,
            sampler_options=sampler_options,
        )
        options = template.config["options"]
        sampler = template.sampler
        if sampler.config:
            sampler = fit_sampler(sampler.config["name"], sampler.config["options"], training, seed)
    rng = seed_torch(make_rng(seed, "fit"))
    detector = build_detector(method, options or {}, classifier, sampler)
    detector.fit(FitData(training, training[:0] if validation is None else validation, rng))
    return detector
