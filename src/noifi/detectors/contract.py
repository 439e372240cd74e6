"""The detector interface (fit, calibrate, score) and its serialization. Higher scores are more suspicious.

Windows have axes (window, stream, subcarrier, packet).
"""

import sys
from dataclasses import dataclass
from typing import Any, get_type_hints

import numpy as np
import torch
from torch import Tensor, nn

from noifi.compute.batches import iter_batch_slices
from noifi.compute.device import get_device, to_tensor
from noifi.compute.scaling import apply_perturbation
from noifi.compute.weights import deserialize_weights, serialize_weights
from noifi.core.errors import NoifiError
from noifi.core.methods import find_method
from noifi.detectors.calibration import Calibration
from noifi.detectors.draws import DrawSpec
from noifi.detectors.format_1 import from_format_1
from noifi.models.contract import Classifier
from noifi.noise import resolve_noise_types
from noifi.samplers.contract import Sampler, build_sampler

# Appended to an estimator's attribute name to name the buffers that hold its training data.
_FEATURES_SUFFIX = ":features"
_TARGETS_SUFFIX = ":targets"


@dataclass(frozen=True)
class FitData:
    """The argument of `Detector.fit`: unscaled benign windows and a random generator."""

    training: np.ndarray
    held_out: np.ndarray
    """Windows outside the classifier's and the sampler's training data. Supervised detectors attack these."""
    rng: np.random.Generator


class Detector(nn.Module):
    """Base class of detectors, constructed as `Detector(classifier, sampler, **options)`.

    Store fitted values with `remember` or `fit_estimator`, because plain attributes are not serialized.
    """

    sampler_name: str | None = None
    """A sampler's name, `chosen` for the one that the `sampler` parameter selects, or None for no sampler."""
    supervised = False
    """Whether `fit` trains on adversarial examples."""
    seen_attacks: tuple[str, ...] = ()
    """The benchmark's white-box attacks whose family is in the training data."""
    seen_noise: tuple[str, ...] = ()
    """The benign noise types in the training data, excluding `clean` and the sampler's `seen_noise`."""
    needs_held_out = True
    """False if `fit` does not read `data.held_out`, so that no training windows have to be held out."""
    exportable = True
    """Whether `score` can be exported to ONNX."""
    differentiable = True
    """False if `score` has no useful exact or surrogate gradient. Evasion is then not evaluated."""
    passes = 1
    """The number of network inputs per window, which determines the batch size."""

    def __init__(self, classifier: Classifier, sampler: Sampler) -> None:
        super().__init__()
        self.classifier = classifier
        self.sampler = sampler
        self.shape = sampler.shape
        self.draws = DrawSpec()
        self.config: dict[str, Any] = {}
        """The name, options, window shape and sampler configuration, set by `build_detector`."""

    def fit(self, data: FitData) -> None:
        """Fit the values that `score` needs. The default does nothing."""

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        """Return one score per unscaled window, as a pure and differentiable function.

        `draws` holds each window's random values, as specified by `self.draws`.
        """
        raise NotImplementedError

    def compute_component_scores(self, windows: Tensor, draws: Tensor) -> Tensor:
        """Return the (window, component) scores whose maximum is `score`, for attacks and ablations."""
        return self.score(windows, draws)[:, None]

    def score_perturbation(self, windows: Tensor, perturbation: Tensor, draws: Tensor) -> Tensor:
        """Return the stealth term of the NoiFi paper's AdaptivePGD, which may assume a perfect sampler."""
        return self.score(apply_perturbation(windows, perturbation), draws)

    def get_training_metadata(self) -> dict[str, Any]:
        """Return the attacks and noise types in the training data, which are reported with the results."""
        seen_noise = resolve_noise_types(["clean", *self.seen_noise, *self.sampler.seen_noise])
        return {
            "supervised": self.supervised,
            "seen_noise": seen_noise,
            "seen_attacks": list(self.seen_attacks),
        }

    def compute_residual(self, normalized_windows: Tensor) -> Tensor | None:
        """Return the noise estimate of windows in [0, 1] for plotting, or None if the detector has none."""
        return self.sampler(normalized_windows) if self.sampler_name else None

    @torch.no_grad()
    def compute_scores(self, windows: np.ndarray, seed: int | None) -> np.ndarray:
        """Score unscaled `windows` in batches. With `seed=None`, the random draws are not reproducible."""
        batch_scores = []
        for batch_slice in iter_batch_slices(windows, self.passes):
            batch = windows[batch_slice]
            batch_scores.append(
                self.score(to_tensor(batch), to_tensor(self.draws.sample_for_windows(batch, seed)))
            )
        return torch.cat(batch_scores).cpu().numpy()

    def calibrate(
        self, benign_windows: dict[str, np.ndarray], false_alarm_rate: float, seed: int | None = None
    ) -> Calibration:
        """Return the calibration for `false_alarm_rate`, from held-out windows keyed by noise type."""
        benign_scores = {
            noise_type: self.compute_scores(windows, seed) for noise_type, windows in benign_windows.items()
        }
        return Calibration(benign_scores, false_alarm_rate)

    def remember(self, **values: Tensor | np.ndarray | float) -> None:
        """Register each keyword argument as a float32 buffer, so that it is serialized and exported."""
        for name, value in values.items():
            buffer = torch.as_tensor(value, dtype=torch.float32, device=get_device()).clone()
            self.register_buffer(name, buffer)

    def fit_estimator(
        self, name: str, features: Tensor | np.ndarray, targets: Tensor | np.ndarray | None = None
    ) -> None:
        """Fit the scikit-learn or PyOD estimator in the attribute `name`, which `__init__` has created.

        The estimator is not pickled. `features` and the numeric `targets` are serialized in float32, and
        loading repeats the fit. Each `random_state` of None is set to 0, so that the result is the same.
        """
        self.remember(**{name + _FEATURES_SUFFIX: features})
        if targets is not None:
            self.remember(**{name + _TARGETS_SUFFIX: targets})
        _fit_on_stored_data(self, name)


Method = str | type[Detector]
"""A detector's name, `package.module:Name`, or its class."""


def resolve_detector_class(method: Method, parameter: str = "detector") -> type[Detector]:
    """Return the `Detector` subclass for `method`. Error messages name `parameter`."""
    resolved = find_method("detectors", method, parameter) if isinstance(method, str) else method
    if not (isinstance(resolved, type) and issubclass(resolved, Detector)):
        raise NoifiError(f"{parameter}: expected a name or a subclass of Detector, got {method!r}")
    return resolved


def build_detector(
    method: Method, options: dict[str, Any], classifier: Classifier, sampler: Sampler
) -> Detector:
    """Return an unfitted detector in eval mode. Pass a base `Sampler(shape)` if it uses no sampler."""
    detector = resolve_detector_class(method)(classifier, sampler, **options)
    name = method if isinstance(method, str) else f"{method.__module__}:{method.__name__}"
    detector.config = {"name": name, "options": options, "shape": sampler.shape, "sampler": sampler.config}
    return detector.eval()


def serialize_detector(detector: Detector) -> bytes:
    """Serialize `detector` and its sampler to safetensors, excluding the classifier."""
    for name, value in vars(detector).items():
        if _is_fitted_estimator(value) and not hasattr(detector, name + _FEATURES_SUFFIX):
            raise NoifiError(
                f"detector {detector.config['name']}: the fitted estimator {name!r} cannot be saved; "
                f"create it in `__init__` and fit it with self.fit_estimator({name!r}, features)"
            )
        if hasattr(detector, name + _FEATURES_SUFFIX):
            _require_initial_parameters(detector, name)
    return serialize_weights(_get_serializable_tensors(detector), {**detector.config, "format": 2})


def deserialize_detector(content: bytes, classifier: Classifier) -> Detector:
    """Restore a detector for `classifier` from the output of `serialize_detector`, in format 1 or 2."""
    tensors, metadata = deserialize_weights(content)
    if "format" not in metadata:
        tensors, metadata = from_format_1(tensors, metadata)
    sampler_config = metadata["sampler"]
    for name in metadata["name"], sampler_config.get("name", ""):
        module = name.partition(":")[0]
        # Importing a module named by the file would let the file execute code.
        if ":" in name and module not in sys.modules:
            raise NoifiError(f"the saved detector requires {name!r}; import {module} first, if you trust it")
    sampler = build_sampler(**sampler_config) if sampler_config else Sampler(tuple(metadata["shape"]))
    detector = build_detector(metadata["name"], metadata["options"], classifier, sampler)
    detector.remember(**{key: value for key, value in tensors.items() if "." not in key})
    if mismatched_names := _find_mismatched_tensors(detector, tensors):
        raise NoifiError(
            f"the saved detector does not match the implementation of {metadata['name']}: "
            f"{len(mismatched_names)} tensors are missing, unexpected or of a different shape, "
            f"such as {min(mismatched_names)}; fit it again"
        )
    # `strict=False` only because the classifier's tensors are not stored.
    detector.load_state_dict(tensors, strict=False)
    for name in (key.removesuffix(_FEATURES_SUFFIX) for key in tensors if key.endswith(_FEATURES_SUFFIX)):
        if not hasattr(getattr(detector, name, None), "get_params"):
            raise NoifiError(f"detector {metadata['name']}: create the estimator {name!r} in `__init__`")
        _fit_on_stored_data(detector, name)
    return detector


def _is_fitted_estimator(value: Any) -> bool:
    """By scikit-learn's convention, `fit` sets attributes that end in an underscore, also in a pipeline."""
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return False
    has_fitted_attribute = any(name.endswith("_") for name in vars(value))
    return has_fitted_attribute or any(map(_is_fitted_estimator, value.get_params().values()))


def _require_initial_parameters(detector: Detector, name: str) -> None:
    """Raise `NoifiError` if a scalar parameter of the estimator `name` differs from that in `__init__`."""
    new_detector = type(detector)(detector.classifier, detector.sampler, **detector.config["options"])
    if not hasattr(new_detector, name):
        raise NoifiError(f"detector {detector.config['name']}: create the estimator {name!r} in `__init__`")
    _seed_estimator(getattr(new_detector, name))
    initial_parameters = getattr(new_detector, name).get_params()
    for key, value in getattr(detector, name).get_params().items():
        # Compare representations, because NaN is a common parameter value.
        if isinstance(value, int | float | str | None) and repr(value) != repr(initial_parameters.get(key)):
            raise NoifiError(
                f"detector {detector.config['name']}: `fit` changed the parameter {key!r} of the estimator "
                f"{name!r}, which cannot be saved; set it in `__init__`"
            )


def _seed_estimator(estimator: Any) -> None:
    unset_seeds = [
        key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None
    ]
    estimator.set_params(**dict.fromkeys(unset_seeds, 0))


def _fit_on_stored_data(detector: Detector, name: str) -> None:
    estimator = getattr(detector, name)
    _seed_estimator(estimator)
    buffer_names = [name + suffix for suffix in (_FEATURES_SUFFIX, _TARGETS_SUFFIX)]
    buffers = [getattr(detector, key) for key in buffer_names if hasattr(detector, key)]
    # Copy, because an estimator may modify its input.
    estimator.fit(*(buffer.detach().cpu().numpy().copy() for buffer in buffers))


def _find_mismatched_tensors(detector: Detector, stored_tensors: dict[str, Tensor]) -> set[str]:
    """Return the names of the tensors that are missing, unexpected or of a different shape."""
    expected_shapes = {name: tensor.shape for name, tensor in _get_serializable_tensors(detector).items()}
    stored_shapes = {name: tensor.shape for name, tensor in stored_tensors.items()}
    mismatched_names = {name for name, _ in expected_shapes.items() ^ stored_shapes.items()}
    declared_names = {name for name, hint in get_type_hints(type(detector)).items() if hint is Tensor}
    return mismatched_names | {name for name in declared_names if not hasattr(detector, name)}


def _get_serializable_tensors(detector: Detector) -> dict[str, Tensor]:
    return {key: value for key, value in detector.state_dict().items() if not key.startswith("classifier.")}
