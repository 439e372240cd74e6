"""Export and calibrate fitted models to produce the components of a `Guard`."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from noifi.data.recipe import Recipe
from noifi.detectors.contract import Detector
from noifi.guard.export import export_artifacts
from noifi.guard.layout import Layout
from noifi.guard.manifest import GuardConfig, Provenance, serialize_array
from noifi.guard.ood import ChannelProfileModel, compute_profiles, subsample_evenly
from noifi.guard.runtime import Runtime
from noifi.guard.thresholds import Thresholds, calibrate_thresholds
from noifi.guard.timing import TimingLimits
from noifi.models.contract import Network

_VERIFICATION_WINDOW_COUNT = 8
_MAX_STORED_SPECTRA = 16


class GuardComponents(NamedTuple):
    """The arguments of the `Guard` constructor, in order."""

    config: GuardConfig
    artifacts: dict[str, bytes]
    thresholds: Thresholds


def build_guard_components(
    detector: Detector,
    robust_classifier: Network | None,
    training_windows: np.ndarray,
    calibration_windows: np.ndarray,
    *,
    classes: Sequence[str],
    false_alarm_rate: float,
    noise_types: Sequence[str],
    seed: int,
    layout: Layout | None = None,
    recipe: Recipe | None = None,
    feature_layer: str | None = None,
    spectra: np.ndarray | None = None,
    timing_limits: TimingLimits | None = None,
) -> GuardComponents:
    """Export the models to ONNX, fit the out-of-distribution model and calibrate all thresholds.

    Args:
        detector: Fitted detector, which holds the classifier.
        robust_classifier: Fitted second opinion, or None to disable the `disputed` status.
        training_windows: Benign windows with axes (window, stream, subcarrier, packet).
        calibration_windows: Non-overlapping held-out windows with the same axes, enough for
            `false_alarm_rate`.
        noise_types: Benign noise types on which the detector threshold is calibrated.
        layout: Axis order of the user's model. Defaults to the canonical layout.
        spectra: Perturbations whose spectra the `coloured` noise type reproduces.
        timing_limits: Limits that accept the timing of all given windows. Defaults to those of `recipe`.
    """
    config = GuardConfig(
        detector=detector.config["name"],
        classes=list(classes),
        layout=layout or Layout(shape=training_windows.shape[1:], order=(0, 1, 2)),
        draws=detector.draws,
        recipe=recipe,
        feature_layer=feature_layer,
        provenance=Provenance(noifi_version=version("noifi")),
    )
    verification_windows = np.array(subsample_evenly(training_windows, _VERIFICATION_WINDOW_COUNT))
    artifacts = export_artifacts(detector, verification_windows, robust_classifier)
    if spectra is not None and "coloured" in noise_types:
        stored_spectra = subsample_evenly(spectra, _MAX_STORED_SPECTRA)
        artifacts["spectra.npy"] = serialize_array(stored_spectra.astype(np.float16))
    thresholds = calibrate_thresholds(
        Runtime(artifacts["graph.onnx"], detector.draws),
        ChannelProfileModel(compute_profiles(training_windows)),
        calibration_windows,
        false_alarm_rate=false_alarm_rate,
        noise_types=list(noise_types),
        seed=seed,
        spectra=spectra,
        update_profiles=False,
        antennas=config.layout.count_stacked_antennas(recipe),
    )
    return GuardComponents(config, artifacts, replace(thresholds, timing_limits=timing_limits))
