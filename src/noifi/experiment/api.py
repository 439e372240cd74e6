"""`noifi.compare` and `noifi.audit`: the experiment, on a model that a user has already trained."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from noifi.attacks.suite import AttackConfigs
from noifi.compute.device import isolate_torch_state
from noifi.core.constants import GUARD
from noifi.core.errors import NoifiError
from noifi.core.settings import parse_config
from noifi.detectors.calibration import Calibration
from noifi.detectors.contract import Detector, Method, deserialize_detector, resolve_detector_class
from noifi.detectors.fitting import build_untrained_detector, fit_detector, resolve_sampler_name
from noifi.evaluation.report import Report
from noifi.experiment.config import Options
from noifi.experiment.context import ExperimentContext
from noifi.experiment.in_memory import BENIGN_WINDOW_COUNT, Benchmark, BenchmarkConfig
from noifi.experiment.inputs import ModelInputs
from noifi.experiment.scoring import score_sets
from noifi.experiment.window_sets import iter_benign_sets
from noifi.guard.guard import Guard
from noifi.noise import DEFAULT_NOISE_TYPES, NOISE_TYPES, resolve_noise_types
from noifi.samplers.contract import Sampler, fit_sampler


def compare(
    model: nn.Module,
    train_windows: Any,
    calibration_windows: Any,
    windows: Any,
    labels: Any = None,
    *,
    detectors: Sequence[Method] = ("noifi-plus", "noifi"),
    attacks: AttackConfigs | None = None,
    adversarial: Mapping[str, Any] | None = None,
    eps: float | Sequence[float] = 0.05,
    attacked: int = 100,
    audited: int = 40,
    steps: int = 40,
    surrogate: nn.Module | None = None,
    validation_windows: Any = None,
    false_alarm_rate: float = 0.01,
    calibrate_on: Sequence[str] | str = DEFAULT_NOISE_TYPES,
    detector_options: Mapping[str, Options] | None = None,
    sampler: str = "unet",
    sampler_options: Mapping[str, Options] | None = None,
    classes: Sequence[str] | None = None,
    feature_layer: str | None = None,
    output_key: int | str | None = None,
    time_axis: int | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
) -> Report:
    """Fit `detectors` around `model`, run the same attacks against each, and return the metrics.

    All windows have the axes that `model` takes. `train_windows` and `calibration_windows` are benign and
    disjoint. `windows` are attacked, and `labels` are their class indices or names, by default those
    that a `Dataset` or `DataLoader` yields. docs/library.md describes the options.
    """
    config = parse_config(
        BenchmarkConfig, {"eps": eps, "attacked": attacked, "audited": audited, "steps": steps, "seed": seed}
    )
    noise_types = resolve_noise_types(calibrate_on)
    methods = _label_detectors(detectors)
    options = detector_options or {}
    if unknown := options.keys() - methods.keys():
        raise NoifiError(
            f"detector_options: {min(unknown)!r} is not among the detectors ({', '.join(methods)})"
        )
    with isolate_torch_state(device):
        inputs = ModelInputs(
            model,
            windows,
            labels,
            classes,
            time_axis=time_axis,
            output_key=output_key,
            feature_layer=feature_layer,
        )
        benchmark = Benchmark(inputs, config, attacks, adversarial, surrogate)
        context = inputs.create_context(
            seed, train_windows, calibration_windows, validation_windows, false_alarm_rate
        )
        fitted = _fit_detectors(context, methods, options, sampler, sampler_options or {})
        calibration_sets = iter_benign_sets(
            context, "calibration", NOISE_TYPES, BENIGN_WINDOW_COUNT, false_alarm_rate
        )
        calibration_scores = score_sets(fitted, calibration_sets, seed)
        return benchmark.create_report(context, fitted, calibration_scores, noise_types, false_alarm_rate)


def audit(
    model: nn.Module,
    windows: Any,
    labels: Any = None,
    guard: Guard | None = None,
    *,
    eps: float | Sequence[float] = 0.05,
    attacked: int = 100,
    audited: int = 40,
    steps: int = 40,
    attacks: AttackConfigs | None = None,
    adversarial: Mapping[str, Any] | None = None,
    surrogate: nn.Module | None = None,
    classes: Sequence[str] | None = None,
    output_key: int | str | None = None,
    time_axis: int | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
) -> Report:
    """Measure how often attacks fool `model`, with and without `guard`. Print or `save` the result.

    `windows` are held-out windows with the axes that `model` takes, and `labels` are their class indices
    or names, by default those that a `Dataset` or `DataLoader` yields. docs/library.md describes the options.
    """
    if guard is not None and not isinstance(guard, Guard):
        raise NoifiError(
            f"guard: expected a Guard, got {type(guard).__name__}; use noifi.Guard.load(directory)"
        )
    config = parse_config(
        BenchmarkConfig, {"eps": eps, "attacked": attacked, "audited": audited, "steps": steps, "seed": seed}
    )
    with isolate_torch_state(device):
        inputs = ModelInputs(
            model, windows, labels, classes, time_axis=time_axis, output_key=output_key, guard=guard
        )
        benchmark = Benchmark(inputs, config, attacks, adversarial, surrogate)
        context = inputs.create_context(seed)
        if guard is None:
            return benchmark.create_report(context, {}, {}, [], 0.0)
        name = guard.config.detector
        calibration = guard.calibration
        return benchmark.create_report(
            context,
            {name: deserialize_detector(guard.artifacts["detector.safetensors"], inputs.classifier)},
            {name: _build_score_table(calibration)},
            list(calibration.benign_scores),
            calibration.rate,
            guard,
        )


def _fit_detectors(
    context: ExperimentContext,
    methods: dict[str, Method],
    options: Mapping[str, Options],
    default_sampler: str,
    sampler_options: Mapping[str, Options],
) -> dict[str, Detector]:
    training = context.training.windows
    # Untrained detectors are built first, which validates every option before any training.
    configs = {
        name: build_untrained_detector(
            method,
            context.classifier,
            training.shape[1:],
            options=options.get(name),
            sampler=default_sampler,
            sampler_options=sampler_options.get(resolve_sampler_name(method, default_sampler) or ""),
        ).config
        for name, method in methods.items()
    }
    shared_samplers: dict[str, Sampler] = {}
    detectors = {}
    for name, method in methods.items():
        sampler_name = resolve_sampler_name(method, default_sampler)
        validated_options = configs[name]["sampler"].get("options")
        sampler: str | Sampler = default_sampler
        # A detector that holds out training windows trains its own sampler, which has not seen them.
        holds_out_windows = context.validation is None and resolve_detector_class(method).needs_held_out
        if sampler_name and not holds_out_windows:
            if sampler_name not in shared_samplers:
                shared_samplers[sampler_name] = fit_sampler(
                    sampler_name, validated_options, training, context.seed
                )
            sampler = shared_samplers[sampler_name]
        detectors[name] = fit_detector(
            method,
            context.classifier,
            training,
            context.seed,
            options=configs[name]["options"],
            sampler=sampler,
            sampler_options=validated_options,
            validation=context.validation,
        )
    return detectors


def _label_detectors(detectors: Sequence[Method]) -> dict[str, Method]:
    methods = [detectors] if isinstance(detectors, str | type) else list(detectors)
    named = {}
    for method in methods:
        class_name = resolve_detector_class(method, "detectors").__name__
        named[method.rpartition(":")[2] if isinstance(method, str) else class_name] = method
    if not methods or len(named) < len(methods) or GUARD in named:
        raise NoifiError(f"detectors: expected at least one, each with a unique name other than {GUARD!r}")
    return named


def _build_score_table(calibration: Calibration) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({"role": "calibration", "name": noise_type, "window": -1, "score": np.asarray(scores)})
        for noise_type, scores in calibration.benign_scores.items()
    )
