"""Fit, save and load detectors. A detector's directory holds its weights and `traits.json`."""

import json
from functools import lru_cache
from pathlib import Path

from noifi.core.files import write_bytes, write_json
from noifi.core.methods import find_method
from noifi.core.settings import validate_options
from noifi.detectors.contract import (
    Detector,
    deserialize_detector,
    resolve_detector_class,
    serialize_detector,
)
from noifi.detectors.fitting import resolve_sampler_name
from noifi.experiment.config import DetectorConfig
from noifi.experiment.defences import fit_configured_detector
from noifi.guard.guard import Guard
from noifi.samplers.contract import load_sampler
from stages.common.context import ContextSpec, load_context
from stages.common.params import Params


def get_detector_config(params: Params, name: str) -> DetectorConfig:
    sampler = resolve_sampler_name(name, params.sampler)
    return DetectorConfig(
        name=name,
        options=validate_options(resolve_detector_class(name), params.get_detector_options(name), name),
        sampler=sampler,
        sampler_options=params.samplers.get(sampler or "", {}),
    )


def write_detector(output: Path, context: ContextSpec, config: DetectorConfig, sampler: Path | None) -> None:
    trained_sampler = load_sampler(sampler) if sampler else None
    _save_detector(output, fit_configured_detector(load_context(context), config, trained_sampler))


def extract_detector(output: Path, context: ContextSpec, guard: Path) -> None:
    weights = load_guard(guard).artifacts["detector.safetensors"]
    _save_detector(output, deserialize_detector(weights, load_context(context).classifier))


def _save_detector(output: Path, detector: Detector) -> None:
    write_bytes(output / "detector.safetensors", serialize_detector(detector))
    write_json(output / "traits.json", {"name": detector.config["name"], **detector.get_training_metadata()})


@lru_cache(maxsize=16)
def load_detector(directory: Path, context: ContextSpec) -> Detector:
    # A saved file never triggers an import by itself. This one was selected by params.yaml.
    find_method("detectors", json.loads((directory / "traits.json").read_bytes())["name"])
    return deserialize_detector(
        (directory / "detector.safetensors").read_bytes(), load_context(context).classifier
    )


@lru_cache(maxsize=1)
def load_guard(directory: Path) -> Guard:
    guard = Guard.load(directory)
    find_method("detectors", guard.config.detector)
    return guard
