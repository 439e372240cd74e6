"""The stage that builds the deployable guard."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from noifi.core.accuracy_gap import describe_accuracy_gap
from noifi.core.files import write_directory_atomically
from noifi.data.dataset import Dataset
from noifi.data.recipe import Recipe
from noifi.experiment.config import CalibrationConfig, DetectorConfig, Options
from noifi.experiment.defences import build_guard
from noifi.experiment.scoring import scan_split
from noifi.guard.evaluation import evaluate_verdict
from noifi.guard.robust_classifier import (
    deserialize_robust_classifier,
    fit_robust_classifier,
    serialize_robust_classifier,
)
from stages.common.context import ContextSpec, load_context
from stages.common.options import (
    CLASSIFIER,
    GUARD_DIRECTORY,
    PARAMS,
    WINDOWS,
    Classifier,
    Jobs,
    Output,
    ParamsFile,
    Windows,
)
from stages.common.parallel import run_members
from stages.common.params import read_params
from stages.detectors import load_detector, write_detector

_DETECTOR_CONFIG = Path("data/config/guard.json")


def guard(
    params_file: ParamsFile = PARAMS,
    detector_config: Annotated[
        Path, Option(help="Input: the detector's options from `check`.", exists=True)
    ] = _DETECTOR_CONFIG,
    windows: Windows = WINDOWS,
    classifier: Classifier = CLASSIFIER,
    output: Output = GUARD_DIRECTORY,
    jobs: Jobs = None,
) -> None:
    """Fit a detector and a robust classifier, and export them with the classifier."""
    params = read_params(params_file)
    context = ContextSpec.from_params(params, windows, classifier)
    config = DetectorConfig.model_validate_json(detector_config.read_bytes())
    with TemporaryDirectory() as temporary, write_directory_atomically(output) as directory:
        detector = Path(temporary, "detector")
        opinion = Path(temporary, "opinion.safetensors")
        members = {
            f"fit {config.name}": partial(write_detector, detector, context, config, None),
            "fit second opinion": partial(write_robust_classifier, opinion, context, params.opinion),
        }
        run_members(members, jobs)
        export = partial(write_guard, directory, context, detector, opinion, params.calibration_config)
        run_members({"export guard": export}, jobs)


def write_robust_classifier(output: Path, context: ContextSpec, options: Options) -> None:
    loaded = load_context(context)
    network = fit_robust_classifier(loaded.classifier, loaded.training.windows, loaded.seed, **options)
    output.write_bytes(serialize_robust_classifier(network))


def write_guard(
    output: Path, context: ContextSpec, detector: Path, opinion: Path, config: CalibrationConfig
) -> None:
    dataset = Dataset.open(context.windows)
    loaded = load_context(context)
    built = build_guard(
        loaded,
        load_detector(detector, context),
        deserialize_robust_classifier(opinion.read_bytes()),
        config,
        Recipe.model_validate(dataset.recipe) if dataset.recipe else None,
    )
    held_out = evaluate_verdict(scan_split(built, loaded.reported, loaded.seed), loaded.reported.labels)
    built.with_provenance(dataset=dataset.name, held_out=held_out).save(output)
    print(f"The guard is set for {built.calibration.rate:.1%} false alarms. {built.thresholds.disputes}")
    print(f"Scan of the {context.report_on} split: {held_out}.")
    validation_accuracy = loaded.compute_accuracy(dataset.split("validation"))
    if warning := describe_accuracy_gap(validation_accuracy, held_out.accuracy or 0):
        print(warning)
