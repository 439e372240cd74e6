"""Load what the attack, score and audit stages wrote, as `Results`."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from noifi.core.constants import GUARD
from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig
from noifi.evaluation.results import Results
from noifi.experiment.config import CalibrationConfig, list_curve_budgets
from stages.common.params import Params
from stages.common.tables import read_table


class ResultFiles(StrictConfig):
    summary: Path
    attacks: list[Path]
    scores: dict[str, Path]
    """For each defence, the directory that holds `<defence>/scores.csv`."""
    audits: dict[str, list[Path]]
    about: dict[str, Any]
    calibration: CalibrationConfig
    eps: list[float]


def describe_run(params: Params) -> dict[str, Any]:
    """Return the fields of `ResultFiles` that come from params.yaml."""
    goals = {
        str(params.attacks[group][name].get("goal", "next")) for name, group in params.attack_groups.items()
    }
    model = params.target
    if params.front_end != "none":
        model += f" ({params.front_end} front end)"
    if params.harden != "none":
        model += " (hardened)"
    about = {
        "suite": params.suite,
        "split": params.report_on,
        "model": model,
        "seed": params.seed,
        "impersonated": ", ".join(sorted(goals - {"next"})),
    }
    return {"about": about, "calibration": params.calibration_config, "eps": params.eps}


def load_results(files: ResultFiles) -> Results:
    summary = json.loads((files.summary / "summary.json").read_bytes())
    outcomes = [table for attack in files.attacks if len(table := read_table(attack / "outcomes.csv"))]
    if not outcomes:
        raise NoifiError("attacks: none applies to any window")
    score_files = [(name, directory / name / "scores.csv") for name, directory in files.scores.items()]
    score_files += [(name, file) for name, audits in files.audits.items() for file in audits]
    tables = [table.assign(detector=name) for name, file in score_files if len(table := read_table(file))]
    return Results(
        metadata={**summary["about"], **files.about},
        classes=summary["classes"],
        windows=read_table(files.summary / "windows.csv"),
        attacks=pd.concat(outcomes),
        scores=pd.concat(tables),
        detector_metadata={
            name: json.loads((directory / name / "traits.json").read_bytes())
            for name, directory in files.scores.items()
            if name != GUARD
        },
        noise_types=files.calibration.noise_types,
        rate=files.calibration.false_alarm_rate,
        budgets=list_curve_budgets(files.eps),
        controls=summary["controls"],
        identity=pd.read_csv(files.summary / "identity.csv"),
    )
