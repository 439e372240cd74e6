"""`Guard`: a classifier with a detector, a robust classifier and out-of-distribution (OOD) checks.

Only `Guard.fit` imports torch.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.core.settings import parse_config, validate_options
from noifi.data.captures.capture import Capture
from noifi.data.recipe import Recipe, WindowTiming
from noifi.detectors.calibration import Calibration
from noifi.guard.layout import Layout, validate_window_batch
from noifi.guard.manifest import GuardConfig, deserialize_array, from_manifest, to_manifest, validate_graph
from noifi.guard.migration import warn_about_missing_checks
from noifi.guard.monitor import StreamMonitor
from noifi.guard.overlap import select_calibration_windows
from noifi.guard.packets import build_capture, warn_about_downsampling
from noifi.guard.recalibration import recalibrate_thresholds
from noifi.guard.runtime import Runtime
from noifi.guard.store import MANIFEST_FILE_NAME, compute_guard_checksum, read_guard, write_guard
from noifi.guard.thresholds import Thresholds
from noifi.guard.timing import TimingLimits
from noifi.guard.verdict import Verdict, compute_verdict
from noifi.noise import DEFAULT_NOISE_TYPES, NOISE_FUNCTIONS, resolve_noise_types

if TYPE_CHECKING:
    import torch

    from noifi.detectors.contract import Method


class Guard:
    """A classifier that returns a `Verdict` per window. Create it with `Guard.fit` or `Guard.load`."""

    def __init__(self, config: GuardConfig, artifacts: dict[str, bytes], thresholds: Thresholds) -> None:
        self.config = config
        self.artifacts = artifacts
        self.classes = config.classes
        if thresholds.timing_limits is None:
            thresholds = replace(thresholds, timing_limits=TimingLimits.from_recipe(config.recipe))
        # Replaced atomically, so that a verdict never mixes values across a concurrent `recalibrate`.
        self.thresholds = thresholds
        self._runtime = Runtime(artifacts["graph.onnx"], config.draws)
        validate_graph(self._runtime.input_shapes | self._runtime.output_shapes, config, thresholds)
        # The thresholds for which the checksum was last computed or read, and that checksum.
        self._checksum_cache: tuple[Thresholds | None, str] = None, ""

    @property
    def checksum(self) -> str:
        """SHA-256 hex digest that identifies the guard: `checksum` in its guard.json once it is saved."""
        thresholds = self.thresholds
        if self._checksum_cache[0] is not thresholds:
            self._checksum_cache = thresholds, compute_guard_checksum(*self._serialize(thresholds))
        return self._checksum_cache[1]

    @property
    def recipe(self) -> Recipe | None:
        """How packets are cut into windows, or None if the guard accepts only windows."""
        return self.config.recipe

    @property
    def calibration(self) -> Calibration:
        """The detector's calibration scores and false alarm rate."""
        return self.thresholds.calibration

    @property
    def dispute_threshold(self) -> float | None:
        """Disagreement margin above which a window is `disputed`, or None without a robust classifier."""
        return self.thresholds.disputes.threshold if self.thresholds.disputes else None

    @classmethod
    def fit(
        cls,
        model: "torch.nn.Module",
        train_windows: Any,
        calibration_windows: Any,
        false_alarm_rate: float = 0.01,
        *,
        validation_windows: Any = None,
        detector: "Method" = "noifi-plus",
        classes: Sequence[str] | None = None,
        recipe: Recipe | None = None,
        feature_layer: str | None = None,
        output_key: int | str | None = None,
        time_axis: int | None = None,
        calibrate_on: Sequence[str] | str = DEFAULT_NOISE_TYPES,
        sampler: str = "unet",
        sampler_options: dict[str, Any] | None = None,
        detector_options: dict[str, Any] | None = None,
        opinion_options: dict[str, Any] | None = None,
        seed: int = 0,
        device: "str | torch.device | None" = None,
    ) -> "Guard":
        """Fit and return a guard for a copy of `model`. docs/guard.md describes the keyword options.

        Args:
            model: An ONNX-exportable classifier. It is not modified.
            train_windows: Unlabelled benign windows in the model's input layout, batch axis first.
            calibration_windows: Benign windows in the same layout, held out from the model's training.
            false_alarm_rate: Bound on the fraction of benign windows reported as `adversarial`.
        """
        try:
            from noifi.attacks.robust_training import train_robust_classifier
            from noifi.compute.device import isolate_torch_state
            from noifi.detectors.fitting import build_untrained_detector, fit_detector
            from noifi.guard.assembly import build_guard_components
            from noifi.guard.export import validate_export
            from noifi.guard.robust_classifier import fit_robust_classifier
            from noifi.guard.wrapping import WrappedModel
        except ModuleNotFoundError as error:
            missing_package = str(error.name).partition(".")[0]
            raise NoifiError(f"`Guard.fit` needs the full install; {missing_package} is missing") from None

        # Validate all arguments first, because training takes minutes.
        _validate_seed(seed)
        noise_types = resolve_noise_types(calibrate_on, tuple(NOISE_FUNCTIONS))
        opinion_options = validate_options(train_robust_classifier, opinion_options or {}, "opinion_options")
        training = validate_window_batch(train_windows, "train_windows")
        layout = Layout.infer(training, time_axis, recipe.length if recipe else None)
        config_fields: dict[str, Any] = {"layout": layout, "recipe": recipe, "feature_layer": feature_layer}
        parse_config(GuardConfig, {"detector": "", "classes": [], "draws": (), **config_fields})
        training = layout.to_canonical(training)
        held_out = select_calibration_windows(layout, calibration_windows, false_alarm_rate, training)
        validation = None
        if validation_windows is not None:
            validation = validate_window_batch(validation_windows, "validation_windows")
            validation = layout.to_canonical(validation, "validation_windows")
        detector_arguments: dict[str, Any] = {
            "options": detector_options,
            "sampler": sampler,
            "sampler_options": sampler_options,
        }
        with isolate_torch_state(device):
            classifier = WrappedModel(model, layout, training, feature_layer, output_key)
            class_names = classifier.resolve_class_names(classes)
            untrained = build_untrained_detector(
                detector, classifier, layout.canonical_shape, **detector_arguments
            )
            if untrained.supervised:
                classifier.require_gradient(training)
            validate_export(untrained, training)

            fitted_detector = fit_detector(
                detector, classifier, training, seed, validation=validation, **detector_arguments
            )
            robust_classifier = fit_robust_classifier(classifier, training, seed, **opinion_options)
            components = build_guard_components(
                fitted_detector,
                robust_classifier,
                training,
                held_out,
                classes=class_names,
                false_alarm_rate=false_alarm_rate,
                noise_types=noise_types,
                seed=seed,
                **config_fields,
            )
        guard = cls(*components)
        print(guard.thresholds.disputes)
        return guard

    def recalibrate(
        self,
        windows: Any,
        false_alarm_rate: float | None = None,
        *,
        calibrate_on: Sequence[str] | str | None = None,
        keep_environment: bool = False,
        seed: int | None = None,
    ) -> None:
        """Make the environment of benign `windows` the reference, and recompute the thresholds on them.

        `windows` is in the model's input layout and in time order. `false_alarm_rate` and `calibrate_on`
        default to their current values. With `keep_environment`, the previous environment is accepted too.
        No model is retrained, and the dispute threshold does not change.

        Raises `NoifiError`, and leaves the guard unchanged, if the model and the robust classifier agree much
        less than at fitting, or if the windows lack the usual activity.
        """
        self.thresholds = self._compute_recalibrated_thresholds(
            windows, self.config.layout, false_alarm_rate, calibrate_on, keep_environment, seed
        )

    def recalibrate_captures(
        self,
        captures: Capture | Iterable[Capture],
        false_alarm_rate: float | None = None,
        *,
        calibrate_on: Sequence[str] | str | None = None,
        keep_environment: bool = False,
        seed: int | None = None,
    ) -> None:
        """Like `recalibrate`, on benign `captures` in time order. It also learns their timing."""
        recipe = self.require_recipe()
        disjoint_recipe = recipe.model_copy(update={"stride": recipe.length})
        window_batches = []
        timings = []
        for capture in [captures] if isinstance(captures, Capture) else captures:
            window_batches.append(self.extract_windows(capture, disjoint_recipe.compute_starts(capture)))
            timings.append(recipe.measure_timing(capture, recipe.compute_starts(capture)))
        if not sum(map(len, window_batches)):
            raise NoifiError(f"cannot recalibrate: no capture has a window of {recipe.length} packets")
        layout = Layout(shape=self.config.layout.canonical_shape, order=(0, 1, 2))
        thresholds = self._compute_recalibrated_thresholds(
            np.concatenate(window_batches), layout, false_alarm_rate, calibrate_on, keep_environment, seed
        )
        assert thresholds.timing_limits
        timing = WindowTiming.concatenate(timings)
        timing_limits = thresholds.timing_limits.update_from_benign(timing, keep_environment)
        if recipe.mode == "resample":
            # `watch` cuts a stream into recordings of this length, which must lie within the new limits.
            recipe = recipe.model_copy(update={"recording_packets": round(np.median(timing.packet_counts))})
            self.config = self.config.model_copy(update={"recipe": recipe})
        self.thresholds = replace(thresholds, timing_limits=timing_limits)

    def _compute_recalibrated_thresholds(
        self,
        windows: Any,
        layout: Layout,
        false_alarm_rate: float | None,
        calibrate_on: Sequence[str] | str | None,
        keep_environment: bool,
        seed: int | None,
    ) -> Thresholds:
        _validate_seed(seed)
        if false_alarm_rate is None:
            false_alarm_rate = self.calibration.rate
        spectra = None
        if "spectra.npy" in self.artifacts:
            spectra = deserialize_array(self.artifacts, "spectra.npy", layout.canonical_shape)
        return recalibrate_thresholds(
            self._runtime,
            self.thresholds,
            select_calibration_windows(layout, windows, false_alarm_rate),
            class_count=len(self.classes),
            false_alarm_rate=false_alarm_rate,
            calibrate_on=calibrate_on,
            keep_environment=keep_environment,
            seed=seed,
            spectra=spectra,
            antennas=layout.count_stacked_antennas(self.recipe),
        )

    def check(self, windows: Any, seed: int | None = None) -> Verdict:
        """Return the verdict for one window or a batch in the model's input layout. Thread-safe.

        Omit `seed` in deployment: an attacker who knows it can reproduce the detector's random draws.
        """
        return self.check_canonical_windows(self.config.layout.to_canonical(windows), seed)

    def create_monitor(self) -> StreamMonitor:
        """Return a stateful monitor for one stream, which adds drift detection to the checks of `check`."""
        return StreamMonitor(self)

    def check_canonical_windows(
        self, windows: np.ndarray, seed: int | None = None, timing: WindowTiming | None = None
    ) -> Verdict:
        """Return the verdict for float32 `windows` with axes (window, stream, subcarrier, packet).

        Without `timing`, the packet rate and the recording length are not checked.
        """
        _validate_seed(seed)
        return compute_verdict(windows, self._runtime, self.thresholds, seed, timing)

    def check_packets(
        self, amplitude: Any, times: Any = None, seed: int | None = None
    ) -> tuple[np.ndarray, Verdict]:
        """Cut packets into windows with the recipe; return each window's first packet index and the verdict.

        `amplitude` has axes (packet, stream, subcarrier) or (packet, receive antenna, transmit stream,
        subcarrier). The second form also identifies the model's receive and transmit axes. `times` holds
        one timestamp per packet, in seconds.
        """
        recipe = self.require_recipe()
        capture = build_capture(amplitude, times)
        warn_about_downsampling(recipe, len(capture.amplitude))
        starts = recipe.compute_starts(capture)
        return starts, self.check_capture_windows(capture, starts, seed)

    def check_capture(
        self, capture: Capture, seed: int | None = None
    ) -> tuple[np.ndarray, np.ndarray, Verdict]:
        """Return each window's first packet index, the windows in the recipe's layout, and their verdict."""
        starts, windows = self.require_recipe().cut_windows(capture)
        return starts, windows, self.check_capture_windows(capture, starts, seed)

    def check_capture_windows(self, capture: Capture, starts: np.ndarray, seed: int | None = None) -> Verdict:
        """Return the verdict for the windows of `capture` that begin at the packet indices `starts`.

        A window is also `foreign` if its packet rate or recording length violates `thresholds.timing_limits`.
        """
        timing = self.require_recipe().measure_timing(capture, starts)
        return self.check_canonical_windows(self.extract_windows(capture, starts), seed, timing)

    def extract_windows(self, capture: Capture, starts: np.ndarray) -> np.ndarray:
        """Cut the windows that begin at the packet indices `starts`; return them in the canonical layout."""
        recipe = self.require_recipe()
        receive_antenna_count = len(capture.antennas or recipe.read.antennas or ())
        return self.config.layout.from_recipe(
            recipe.extract_windows(capture, starts), recipe.layout[1], receive_antenna_count
        )

    def compute_residual(self, windows: np.ndarray) -> np.ndarray | None:
        """Return the detector's noise estimate as a fraction of each window's range, or None if it has none.

        `windows` and the result have axes (window, stream, subcarrier, packet).
        """
        return self._runtime.run(windows, None, include_residual=True).get("residual")

    def require_recipe(self) -> Recipe:
        """Return the window recipe, or raise `NoifiError` if the guard has none."""
        if self.recipe is None:
            raise NoifiError(
                "this guard has no window recipe, so it cannot cut packets into windows; "
                "fit it with Guard.fit(..., recipe=noifi.Recipe(...))"
            )
        return self.recipe

    def with_provenance(self, **fields: Any) -> "Guard":
        """Return a copy of this guard in which `fields` of `config.provenance` are replaced."""
        provenance = self.config.provenance.model_copy(update=fields)
        config = self.config.model_copy(update={"provenance": provenance})
        return Guard(config, self.artifacts, self.thresholds)

    def save(self, directory: Path | str) -> None:
        """Save the guard atomically to `directory`, which must be new, be empty or contain a saved guard."""
        write_guard(Path(directory), *self._serialize(self.thresholds))
        # A guard that was loaded from an older format now has another checksum.
        self._checksum_cache = None, ""

    def _serialize(self, thresholds: Thresholds) -> tuple[dict[str, Any], dict[str, bytes]]:
        metadata, threshold_artifacts = to_manifest(self.config, thresholds)
        return metadata, self.artifacts | threshold_artifacts

    @classmethod
    def load(cls, directory: Path | str) -> "Guard":
        """Load the guard saved in `directory`. Raises `NoifiError` if a file is missing or corrupt."""
        metadata, artifacts, checksum = read_guard(Path(directory))
        try:
            config, thresholds = from_manifest(metadata, artifacts)
            guard = cls(config, artifacts, thresholds)
        except NoifiError as error:
            raise NoifiError(f"{Path(directory) / MANIFEST_FILE_NAME} is corrupt: {error}") from None
        guard._checksum_cache = guard.thresholds, checksum
        warn_about_missing_checks(directory, thresholds)
        return guard


def _validate_seed(seed: int | None) -> None:
    if seed is not None and seed < 0:
        raise NoifiError(f"seed: must not be negative, got {seed}")
