"""Schema of `guard.json`, and its conversion to and from a guard's config and thresholds."""

import io
import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig, parse_config
from noifi.data.recipe import Recipe
from noifi.detectors.calibration import Calibration
from noifi.detectors.draws import DrawSpec
from noifi.guard.calibration_summary import CalibrationSummary
from noifi.guard.evaluation import Evaluation
from noifi.guard.layout import Layout
from noifi.guard.ood import OOD_FEATURES, ChannelProfileModel, get_profile_length
from noifi.guard.thresholds import DisagreementStats, StreamLimits, Thresholds
from noifi.guard.timing import TimingLimits


class Provenance(StrictConfig):
    """The origin of a guard, as of its fitting. A field is None if it is unknown."""

    dataset: str | None = None
    noifi_version: str | None = None
    held_out: Evaluation | None = None
    """The guard's result on labelled recordings that were used for neither training nor calibration."""


class GuardConfig(StrictConfig):
    """The properties of a guard that recalibration does not change."""

    detector: str
    classes: list[str]
    layout: Layout
    draws: DrawSpec
    recipe: Recipe | None = None
    feature_layer: str | None = None
    provenance: Provenance = Provenance()

    @model_validator(mode="after")
    def _validate_recipe_shape(self) -> Self:
        layout = self.layout
        if self.recipe and (
            math.prod(self.recipe.shape) != math.prod(layout.shape)
            or self.recipe.length != layout.canonical_shape[2]
        ):
            raise ValueError(
                f"recipe: window shape {self.recipe.shape} does not match the model's window shape "
                f"{layout.shape} with time on axis {layout.order[-1]}"
            )
        return self


class _StoredCalibration(StrictConfig):
    rate: float
    threshold: float | None = None
    """Informational only. The threshold is recomputed from `benign_scores` on load."""
    benign_scores: Annotated[dict[str, list[float]], Field(min_length=1)]


class _Manifest(GuardConfig):
    calibration: _StoredCalibration
    input_limits: dict[str, float] | None = None
    """Threshold of each out-of-distribution feature."""
    disputes: DisagreementStats | None = None
    timing_limits: TimingLimits | None = None
    stream_limits: StreamLimits | None = None
    fitting_summary: CalibrationSummary | None = None


def to_manifest(config: GuardConfig, thresholds: Thresholds) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the fields of `guard.json`, and the artifacts that `thresholds` needs, keyed by file name."""
    calibration = thresholds.calibration
    artifacts = {}
    metadata = config.model_dump(mode="json")
    for name in "disputes", "timing_limits", "stream_limits", "fitting_summary":
        value = getattr(thresholds, name)
        metadata[name] = value.model_dump() if value else None
    if thresholds.profile_model:
        metadata["input_limits"] = dict(zip(OOD_FEATURES, thresholds.ood_thresholds.tolist(), strict=True))
        artifacts["profiles.npy"] = serialize_array(thresholds.profile_model.profiles)
    metadata["calibration"] = {
        "rate": calibration.rate,
        "threshold": calibration.threshold,
        "benign_scores": {name: scores.tolist() for name, scores in calibration.benign_scores.items()},
    }
    return metadata, artifacts


def from_manifest(metadata: dict[str, Any], artifacts: dict[str, bytes]) -> tuple[GuardConfig, Thresholds]:
    """Validate `metadata`, which must be in the current format, and return the config and thresholds."""
    manifest = parse_config(_Manifest, metadata)
    config = GuardConfig(**{name: getattr(manifest, name) for name in GuardConfig.model_fields})
    benign_scores = {
        noise_type: np.array(scores, np.float32)
        for noise_type, scores in manifest.calibration.benign_scores.items()
    }
    profile_model = None
    ood_thresholds = np.zeros(0)
    if manifest.input_limits is not None or "profiles.npy" in artifacts:
        if set(manifest.input_limits or ()) != set(OOD_FEATURES) or "profiles.npy" not in artifacts:
            raise NoifiError(
                f"input_limits: expected the keys {', '.join(OOD_FEATURES)} and the file profiles.npy"
            )
        ood_thresholds = np.array([metadata["input_limits"][name] for name in OOD_FEATURES], float)
        profile_shape = (get_profile_length(manifest.layout.canonical_shape),)
        profile_model = ChannelProfileModel(deserialize_array(artifacts, "profiles.npy", profile_shape))
    calibration = Calibration(benign_scores, manifest.calibration.rate)
    thresholds = Thresholds(
        calibration,
        profile_model,
        ood_thresholds,
        manifest.disputes,
        timing_limits=manifest.timing_limits,
        stream_limits=manifest.stream_limits,
        fitting_summary=manifest.fitting_summary,
    )
    return config, thresholds


def serialize_array(array: np.ndarray) -> bytes:
    """Return `array` in the .npy format."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def deserialize_array(artifacts: dict[str, bytes], name: str, row_shape: tuple[int, ...]) -> np.ndarray:
    """Read the .npy artifact `name` as a non-empty, finite float32 array of shape (n, *row_shape)."""
    try:
        array = np.lib.format.read_array(io.BytesIO(artifacts[name])).astype(np.float32)
    except (ValueError, MemoryError):
        array = np.zeros(0, np.float32)
    if not array.size or array.shape[1:] != row_shape or not np.isfinite(array).all():
        raise NoifiError(f"{name}: expected rows of finite numbers, each of shape {row_shape}")
    return array


def validate_graph(graph_shapes: dict[str, Any], config: GuardConfig, thresholds: Thresholds) -> None:
    """Raise `NoifiError` if the shapes of the graph's inputs and outputs contradict the manifest."""
    expected_shapes = {
        "window": config.layout.canonical_shape,
        "draws": config.draws.shape,
        "logits": (len(config.classes),),
    }
    for name, expected_shape in expected_shapes.items():
        # The exporter omits unused inputs and uses symbolic names for dimensions that it cannot infer.
        shape = tuple(graph_shapes.get(name, [1, *expected_shape])[1:])
        if all(isinstance(size, int) for size in shape) and shape != expected_shape:
            raise NoifiError(f"graph tensor {name!r} has shape {shape}, expected {expected_shape}")
    if ("opinion" in graph_shapes) != (thresholds.disputes is not None):
        raise NoifiError("disputes: must be set if and only if the graph has an 'opinion' output")
