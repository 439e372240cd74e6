"""The stages that fit detectors, and score benign and attacked windows."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Option

from noifi.core.constants import GUARD
from noifi.core.files import write_directory_atomically
from noifi.experiment.config import ScoringConfig
from noifi.experiment.scoring import build_scan_table, check_sets, concatenate_tables, score_sets
from noifi.experiment.window_sets import WindowSet, iter_attacked_sets, iter_benign_sets
from stages.common import options as cli
from stages.common.context import ContextSpec, load_attack, load_context
from stages.common.parallel import run_members
from stages.common.params import NOIFI_FAMILY, Params, read_params
from stages.detectors import extract_detector, get_detector_config, load_detector, load_guard, write_detector

Source = Path | tuple[str, str]
"""An attack's directory, or a role (`calibration` or `benign`) with a noise type."""


def fit_baselines(
    params_file: cli.ParamsFile = cli.PARAMS,
    windows: cli.Windows = cli.WINDOWS,
    classifier: cli.Classifier = cli.CLASSIFIER,
    samplers: cli.Samplers = cli.SAMPLERS,
    guard: cli.GuardDirectory = cli.GUARD_DIRECTORY,
    output: cli.Output = cli.BASELINE_DETECTORS,
    jobs: cli.Jobs = None,
) -> None:
    """Fit the detectors that do not read `n_rand`. The guard's detector is copied from the guard."""
    params = read_params(params_file)
    context = ContextSpec.from_params(params, windows, classifier)
    with write_directory_atomically(output) as directory:
        members = _list_fits(params, params.baseline_detectors, context, samplers, directory)
        if params.guard in params.baseline_detectors:
            members[f"fit {params.guard}"] = partial(
                extract_detector, directory / params.guard, context, guard
            )
        run_members(members, jobs)


def score_baselines(
    params_file: cli.ParamsFile = cli.PARAMS,
    windows: cli.Windows = cli.WINDOWS,
    classifier: cli.Classifier = cli.CLASSIFIER,
    attacks: cli.Attacks = cli.ATTACKS,
    detectors: cli.Detectors = cli.BASELINE_DETECTORS,
    guard: cli.GuardDirectory = cli.GUARD_DIRECTORY,
    output: cli.Output = cli.BASELINE_SCORES,
    jobs: cli.Jobs = None,
) -> None:
    """Score benign and attacked windows with the guard and the detectors from `fit-baselines`."""
    params = read_params(params_file)
    context = ContextSpec.from_params(params, windows, classifier)
    defences = {GUARD: guard, **{name: detectors / name for name in params.baseline_detectors}}
    attack_directories = [attacks / name for name in params.attack_groups]
    with write_directory_atomically(output) as directory:
        members = list_scoring_members(context, defences, attack_directories, params.scoring_config)
        save_scores(directory, defences, run_members(members, jobs).values())


def score(
    params_file: cli.ParamsFile = cli.PARAMS,
    windows: cli.Windows = cli.WINDOWS,
    classifier: cli.Classifier = cli.CLASSIFIER,
    samplers: cli.Samplers = cli.SAMPLERS,
    attacks: cli.Attacks = cli.ATTACKS,
    baseline_scores: Annotated[
        Path, Option(help="Input: the tables from `score-baselines`.", exists=True)
    ] = cli.BASELINE_SCORES,
    detectors: Annotated[Path, Option(help="Output: the fitted NoiFi detectors.")] = cli.NOIFI_DETECTORS,
    output: Annotated[Path, Option(help="Output: DETECTOR/scores.csv, for every detector.")] = cli.SCORES,
    jobs: cli.Jobs = None,
) -> None:
    """Score benign and attacked windows with `noifi` and `noifi-paper`, and collect all score tables."""
    params = read_params(params_file)
    context = ContextSpec.from_params(params, windows, classifier)
    attack_directories = [attacks / name for name in params.attack_groups]
    with write_directory_atomically(detectors) as fitted, write_directory_atomically(output) as directory:
        run_members(_list_fits(params, NOIFI_FAMILY, context, samplers, fitted), jobs)
        defences = {name: fitted / name for name in NOIFI_FAMILY}
        members = list_scoring_members(context, defences, attack_directories, params.scoring_config)
        save_scores(directory, defences, run_members(members, jobs).values())
        shutil.copytree(baseline_scores, directory, copy_function=shutil.copyfile, dirs_exist_ok=True)


def _list_fits(
    params: Params, names: Sequence[str], context: ContextSpec, samplers: Path, output: Path
) -> dict[str, partial[None]]:
    members = {}
    for name in names:
        config = get_detector_config(params, name)
        # A detector that names another sampler than those of `train-samplers` trains it itself.
        is_trained = config.sampler in (params.sampler, "bottleneck")
        sampler = samplers / f"{config.sampler}.safetensors" if is_trained else None
        members[f"fit {name}"] = partial(write_detector, output / name, context, config, sampler)
    return members


def list_scoring_members(
    context: ContextSpec, defences: dict[str, Path], attacks: list[Path], config: ScoringConfig
) -> dict[str, partial[dict[str, pd.DataFrame]]]:
    """Return one member per noise type and attack. `defences` maps names to their directories."""
    sources: dict[str, Source] = {
        f"score {role} {noise_type}": (role, noise_type)
        for role, noise_types in (
            ("calibration", config.calibration.noise_types),
            ("benign", config.noise_types),
        )
        for noise_type in noise_types
    }
    sources |= {f"score {attack}": attack for attack in attacks}
    return {
        name: partial(_score_source, context, defences, source, config) for name, source in sources.items()
    }


def save_scores(
    output: Path, defences: dict[str, Path], results: Collection[dict[str, pd.DataFrame]]
) -> None:
    for name, directory in defences.items():
        (output / name).mkdir(parents=True)
        table = concatenate_tables(tables[name] for tables in results if name in tables)
        table.to_csv(output / name / "scores.csv", index=False)
        if name != GUARD:
            shutil.copyfile(directory / "traits.json", output / name / "traits.json")


def _score_source(
    spec: ContextSpec, defences: dict[str, Path], source: Source, config: ScoringConfig
) -> dict[str, pd.DataFrame]:
    context = load_context(spec)

    def iter_sets(coloured_control_count: int | None) -> Iterator[WindowSet]:
        if isinstance(source, Path):
            return iter_attacked_sets(context, load_attack(source), coloured_control_count)
        role, noise_type = source
        count = config.calibration.window_count if role == "calibration" else config.benign_window_count
        return iter_benign_sets(context, role, [noise_type], count, config.calibration.false_alarm_rate)

    detectors = {name: load_detector(path, spec) for name, path in defences.items() if name != GUARD}
    tables = score_sets(detectors, iter_sets(config.coloured_control_count), spec.seed)
    # The guard carries its own calibration, and is not compared with matched controls.
    if GUARD in defences and source == ("benign", "clean"):
        tables[GUARD] = build_scan_table(load_guard(defences[GUARD]), context.reported, spec.seed)
    elif GUARD in defences and (isinstance(source, Path) or source[0] == "benign"):
        tables[GUARD] = check_sets(load_guard(defences[GUARD]), iter_sets(None), spec.seed)
    return tables
