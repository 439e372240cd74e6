"""Convert a user's model and arrays to the canonical window layout, and attacked windows back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from noifi.attacks.suite import AttackedSet
from noifi.core.constants import PAPER_EPS
from noifi.core.errors import NoifiError
from noifi.data.dataset import Split
from noifi.experiment.context import ExperimentContext
from noifi.guard.guard import Guard
from noifi.guard.layout import Layout, as_array, validate_window_batch
from noifi.guard.model_output import OutputKey
from noifi.guard.overlap import select_calibration_windows
from noifi.guard.torch_data import is_torch_data, read_torch_data
from noifi.guard.wrapping import WrappedModel
from noifi.noise import apply_perturbation_numpy

_COMPARED_WINDOW_COUNT = 50
_MAX_MISMATCH_RATE = 0.05


class ModelInputs:
    """A user's model with its labelled windows. Prints the clean accuracy, which all else depends on."""

    def __init__(
        self,
        model: nn.Module,
        windows: Any,
        labels: Any,
        classes: Sequence[str] | None,
        *,
        time_axis: int | None,
        output_key: OutputKey,
        feature_layer: str | None = None,
        guard: Guard | None = None,
    ) -> None:
        if is_torch_data(windows):
            windows, item_labels = read_torch_data(windows, "windows")
            labels = item_labels if labels is None else labels
        if labels is None:
            raise NoifiError("labels: required, unless `windows` yields (window, label) tuples")
        batch = validate_window_batch(windows, "windows")
        self.name = type(model).__name__
        self.layout = guard.config.layout if guard else Layout.infer(batch, time_axis)
        self.windows = self.layout.to_canonical(batch)
        feature_layer = guard.config.feature_layer if guard else feature_layer
        self.classifier = WrappedModel(model, self.layout, self.windows, feature_layer, output_key)
        self.classifier.require_gradient(self.windows)
        self.classes = self.classifier.resolve_class_names(
            guard.classes if guard and classes is None else classes
        )
        self.labels = self._encode_labels(labels)
        predictions = self.classifier.predict(self.windows)
        accuracy = (predictions == self.labels).mean()
        print(f"Clean accuracy: {accuracy:.1%} of {len(predictions)} windows", flush=True)
        if guard:
            self._require_same_model(guard, predictions[:_COMPARED_WINDOW_COUNT])
        recipe = guard.recipe if guard else None
        self.antennas = self.layout.count_stacked_antennas(recipe)

    def wrap_model(self, model: nn.Module) -> WrappedModel:
        return WrappedModel(model, self.layout, self.windows, None, self.classifier.output_key)

    def convert_windows(self, windows: Any, parameter: str) -> np.ndarray:
        """Return `windows` as (window, stream, subcarrier, packet). Errors name `parameter`."""
        return self.layout.to_canonical(validate_window_batch(windows, parameter), parameter)

    def create_context(
        self,
        seed: int,
        train_windows: Any = None,
        calibration_windows: Any = None,
        validation_windows: Any = None,
        false_alarm_rate: float | None = None,
    ) -> ExperimentContext:
        """Without `false_alarm_rate`, attacks are fitted on the attacked windows, which favours them."""
        training = calibration = self.windows
        if false_alarm_rate is not None:
            training = self.convert_windows(train_windows, "train_windows")
            calibration = select_calibration_windows(
                self.layout, calibration_windows, false_alarm_rate, training
            )
        validation = None
        if validation_windows is not None:
            validation = self.convert_windows(validation_windows, "validation_windows")
        return ExperimentContext(
            classifier=self.classifier,
            training=_make_split(training),
            validation=validation,
            calibration=_make_split(calibration),
            reported=_make_split(self.windows, self.labels),
            classes=self.classes,
            antennas=self.antennas,
            seed=seed,
        )

    def _require_same_model(self, guard: Guard, predictions: np.ndarray) -> None:
        mismatch_rate = (
            guard.check_canonical_windows(self.windows[: len(predictions)]).label != predictions
        ).mean()
        if mismatch_rate > _MAX_MISMATCH_RATE:
            raise NoifiError(
                f"guard: predictions differ from `model` on {mismatch_rate:.0%} of {len(predictions)} "
                f"windows (limit {_MAX_MISMATCH_RATE:.0%}); it was fitted around another model"
            )

    def _encode_labels(self, labels: Any) -> np.ndarray:
        if np.iterable(labels) and all(isinstance(label, str) for label in labels):
            if unknown := sorted(set(map(str, labels)) - set(self.classes)):
                raise NoifiError(
                    f"labels: {unknown[0]!r} is not among the classes ({', '.join(self.classes)}); "
                    "pass `classes` in the order of the model's outputs, or class indices"
                )
            labels = [self.classes.index(label) for label in labels]
        indices = as_array(labels, "labels").reshape(-1)
        if len(indices) != len(self.windows) or not np.isin(indices, np.arange(len(self.classes))).all():
            raise NoifiError(
                f"labels: expected {len(self.windows)} class indices from 0 to {len(self.classes) - 1}, "
                "one per window"
            )
        return indices.astype(np.int64)


class AdversarialExamples(Mapping[str, np.ndarray]):
    """Copies of the user's windows in which the attacked ones are perturbed. Each is built on access.

    A key is the attack's name, followed as needed by ` against DEFENCE`, `, black` and `, eps 0.01`.
    """

    def __init__(self, inputs: ModelInputs, eps: Sequence[float]) -> None:
        self._inputs = inputs
        self._default_eps = PAPER_EPS if PAPER_EPS in eps else eps[0]
        self._sets: dict[str, AttackedSet] = {}

    def add_set(self, attacked: AttackedSet, defence: str = "") -> None:
        outcome = attacked.outcomes.iloc[0]
        if outcome["role"] == "shrunk":
            return
        key = outcome["attack"]
        if defence:
            key += f" against {defence}"
        if outcome["access"] == "black":
            key += ", black"
        if not outcome.get("minimal", False) and outcome["eps"] != self._default_eps:
            key += f", eps {outcome['eps']:g}"
        self._sets[key] = attacked

    def rows(self, key: str) -> np.ndarray:
        """Return the indices of the windows that the attack `key` was run on."""
        return self._sets[key].outcomes["window"].to_numpy()

    def __getitem__(self, key: str) -> np.ndarray:
        windows = self._inputs.windows.copy()
        indices = self.rows(key)
        windows[indices] = apply_perturbation_numpy(windows[indices], self._sets[key].perturbations)
        layout = self._inputs.layout
        return windows.reshape(-1, *layout.ordered_shape).transpose(0, *(np.argsort(layout.order) + 1)).copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._sets)

    def __len__(self) -> int:
        return len(self._sets)

    def __repr__(self) -> str:
        return f"AdversarialExamples({list(self)})"


def _make_split(windows: np.ndarray, labels: np.ndarray | None = None) -> Split:
    """Treat each window as a separate recording. Missing `labels` become -1."""
    labels = np.full(len(windows), -1) if labels is None else labels
    return Split(windows, labels, np.arange(len(windows)), np.ones(len(windows), bool))
