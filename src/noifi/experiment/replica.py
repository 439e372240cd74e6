"""Train the `transfer` attacker's replica of a classifier and its defence: same method, next seed."""

from dataclasses import replace
from pathlib import Path

from noifi.adaptive.suite import Defence
from noifi.compute.device import move_to_device
from noifi.data.dataset import Dataset
from noifi.experiment.auditing import AuditedDefence
from noifi.experiment.config import CalibrationConfig, DetectorConfig, ReplicaConfig
from noifi.experiment.context import ExperimentContext
from noifi.experiment.defences import build_guard, fit_configured_detector
from noifi.experiment.hardening import harden_network
from noifi.experiment.training import train_network
from noifi.guard.robust_classifier import fit_robust_classifier


def train_replica(
    dataset: Dataset,
    context: ExperimentContext,
    target: AuditedDefence,
    config: ReplicaConfig,
    calibration: CalibrationConfig,
    initial_weights: Path | None,
) -> Defence:
    """Return a defence with the options of `target` and weights of its own."""
    seed = context.seed + 1
    training = config.training.model_copy(update={"seed": seed})
    network = train_network(dataset, training, initial_weights)
    if config.hardening:
        harden_network(network, dataset, training, config.hardening)
    network.optimize_for_inference()
    context = replace(context, classifier=move_to_device(network).requires_grad_(False), seed=seed)

    original = target.defence.detector.config
    detector_config = DetectorConfig(
        name=original["name"],
        options=original["options"],
        sampler=original["sampler"].get("name"),
        sampler_options=original["sampler"].get("options", {}),
    )
    detector = fit_configured_detector(context, detector_config)
    if target.guard is None:
        return AuditedDefence.from_detector(detector, context, calibration).defence
    robust_classifier = fit_robust_classifier(
        network, context.training.windows, seed, **config.robust_options
    )
    guard = build_guard(context, detector, robust_classifier, calibration, None)
    return AuditedDefence.from_guard(guard, network).defence
