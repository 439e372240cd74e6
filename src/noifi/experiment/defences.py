"""Fit and calibrate a detector, and build a guard around it."""

from noifi.data.recipe import Recipe, WindowTiming
from noifi.detectors.calibration import compute_attainable_rate
from noifi.detectors.contract import Detector
from noifi.detectors.fitting import fit_detector
from noifi.experiment.config import CalibrationConfig, DetectorConfig
from noifi.experiment.context import ExperimentContext
from noifi.experiment.window_sets import compute_reference_perturbations, get_timing
from noifi.guard.assembly import build_guard_components
from noifi.guard.guard import Guard
from noifi.guard.timing import TimingLimits
from noifi.models.contract import Network
from noifi.samplers.contract import Sampler


def fit_configured_detector(
    context: ExperimentContext, config: DetectorConfig, sampler: Sampler | None = None
) -> Detector:
    """Fit the detector that `config` names. Without a trained `sampler`, one is trained if it needs one."""
    return fit_detector(
        config.name,
        context.classifier,
        context.training.windows,
        context.seed,
        options=config.options,
        sampler=sampler or config.sampler or "",
        sampler_options=config.sampler_options,
        validation=context.validation,
    )


def build_guard(
    context: ExperimentContext,
    detector: Detector,
    robust_classifier: Network,
    config: CalibrationConfig,
    recipe: Recipe | None,
) -> Guard:
    """Export the models to ONNX, and set the guard's thresholds on the calibration split."""
    indices = context.select_calibration_indices(config.window_count, config.false_alarm_rate)
    timings = [timing for split in (context.training, context.calibration) if (timing := get_timing(split))]
    components = build_guard_components(
        detector,
        robust_classifier,
        context.training.windows,
        context.calibration.windows[indices],
        classes=context.classes,
        false_alarm_rate=compute_attainable_rate(config.false_alarm_rate, len(indices)),
        noise_types=config.noise_types,
        seed=context.seed,
        recipe=recipe,
        spectra=compute_reference_perturbations(context, config.noise_types),
        timing_limits=TimingLimits.from_benign(WindowTiming.concatenate(timings)) if timings else None,
    )
    return Guard(*components)
