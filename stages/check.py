"""Reject a bad name or option anywhere in params.yaml before any other stage runs."""

from pathlib import Path

from noifi.adaptive.suite import plan_adaptive_attacks
from noifi.attacks.robust_training import train_robust_classifier
from noifi.attacks.suite import plan_attacks
from noifi.core.constants import GUARD
from noifi.core.errors import NoifiError
from noifi.core.files import write_json
from noifi.core.methods import find_method
from noifi.core.settings import validate_options
from noifi.data.source import check_dataset_options
from noifi.detectors.contract import resolve_detector_class
from noifi.detectors.fitting import resolve_sampler_name
from noifi.guard.export import require_exportable
from noifi.noise import resolve_noise_types
from stages.common.options import PARAMS, Output, ParamsFile
from stages.common.params import BUILT_IN_DETECTORS, Params, read_params, require_among
from stages.detectors import get_detector_config
from stages.user_files import prepare_user_files


def check(params_file: ParamsFile = PARAMS, output: Output = Path("data/config")) -> None:
    """Validate the params, and write the settings that other stages depend on only conditionally."""
    params = read_params(params_file)
    prepare_user_files(params, output)
    check_params(params)
    # A params dependency in dvc.yaml cannot be conditional. `guard` reads `n_rand` only with some detectors,
    # and `train` reads `opinion` only with one model, so they depend on these files instead.
    is_trained_robustly = "second-opinion" in (params.target, params.surrogate)
    write_json(output / "robust-training.json", params.opinion if is_trained_robustly else None)
    write_json(output / "guard.json", get_detector_config(params, params.guard).model_dump())
    print(f"Suite {params.suite}: {len(params.attack_groups)} attacks; {', '.join(params.detectors)}")


def check_params(params: Params) -> None:
    check_dataset_options(params.dataset, params.data.download, params.data.preprocess)
    resolve_noise_types(params.calibrate_on)
    resolve_noise_types(params.benign_kinds, parameter="benign_kinds")
    _check_models(params)
    _check_detectors(params)
    _check_attacks(params)


def _check_models(params: Params) -> None:
    for role in "target", "surrogate":
        find_method("models", getattr(params, role), role)
        if getattr(params, role) == "second-opinion" and params.front_end != "none":
            raise NoifiError(f"front_end: must be none for the {role} second-opinion, got {params.front_end}")
    for name, options in params.models.items():
        validate_options(find_method("models", name, "models"), options, f"models.{name}")
    validate_options(train_robust_classifier, params.opinion, "opinion")
    if params.initial_weights and not params.initial_weights.is_file():
        raise NoifiError(f"start_from: {params.start_from} is not a file")


def _check_detectors(params: Params) -> None:
    find_method("samplers", params.sampler, "sampler")
    for name, options in params.samplers.items():
        method = (
            resolve_detector_class("noifi-plus")
            if name == "probe"
            else find_method("samplers", name, "samplers")
        )
        validate_options(method, options, f"samplers.{name}")
    if params.outlier != "med" and params.n_rand < 2:
        raise NoifiError(f"n_rand: the outlier score {params.outlier} needs at least 2, got {params.n_rand}")
    _require_distinct("baselines", [GUARD, *BUILT_IN_DETECTORS, *params.baselines])
    for name, options in params.baselines.items():
        validate_options(resolve_detector_class(name, "baselines"), options, f"baselines.{name}")
        if sampler := resolve_sampler_name(name, params.sampler):
            find_method("samplers", sampler, f"baselines.{name}.sampler_name")

    require_among("guard", params.guard, params.detectors)
    require_exportable(resolve_detector_class(params.guard), f"guard: the detector {params.guard}")
    if sampler := resolve_sampler_name(params.guard, params.sampler):
        require_exportable(find_method("samplers", sampler), f"guard: the sampler {sampler}")
    if params.get_detector_options(params.guard).get("outlier", "med") != "med":
        raise NoifiError(f"guard: {params.guard} can be exported only with outlier med, not {params.outlier}")


def _check_attacks(params: Params) -> None:
    if "paper" not in params.attacks:
        raise NoifiError("attacks: the group `paper` is required; disable an attack with `enabled: false`")
    for group, attacks in params.attacks.items():
        plan_attacks(attacks, f"attacks.{group}")
    _require_distinct("attacks", [name for attacks in params.attacks.values() for name in attacks])
    if not params.attack_groups:
        raise NoifiError("attacks: none is enabled")
    _require_distinct("eps", params.eps)
    _require_distinct("eps_sweep", params.eps_sweep)
    for size, audit in params.audits.items():
        plan_adaptive_attacks(audit.attacks, f"audits.{size}.attacks")
        for key, names in (
            ("detectors", audit.detectors),
            ("universal.against", audit.universal.against),
            ("transfer.against", audit.transfer.against),
        ):
            for name in () if names == "all" else names:
                require_among(f"audits.{size}.{key}", name, [GUARD, *BUILT_IN_DETECTORS, *params.baselines])


def _require_distinct(parameter: str, values: list) -> None:
    if repeated := [value for value in values if values.count(value) > 1]:
        raise NoifiError(f"{parameter}: {repeated[0]} is listed twice")
