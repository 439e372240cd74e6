"""The paper's AdaptivePGD at one budget and one stealth weight."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveInt
from sklearn.metrics import roc_auc_score

from noifi.adaptive.adaptive_pgd import adaptive_pgd
from noifi.adaptive.suite import AdaptiveAttackConfig, run_adaptive_attack
from noifi.core.seeds import make_rng
from noifi.experiment.auditing import AuditedDefence
from noifi.experiment.config import CalibrationConfig
from noifi.noise import apply_perturbation_numpy, make_matched_controls
from stages.common.context import ContextSpec, load_context
from stages.detectors import load_detector
from studies.grid.graph import CellGraph
from studies.measures.contract import Measure, Tables


def measure_adaptive_pgd(
    context: ContextSpec,
    defence: Path,
    calibration: CalibrationConfig,
    *,
    eps: Annotated[float, Field(gt=0, lt=1)],
    weight: NonNegativeFloat,
    detector: str = "noifi",
    windows: PositiveInt = 100,
    steps: PositiveInt = 100,
    draws: PositiveInt = 10,
    restarts: PositiveInt = 10,
) -> Tables:
    """Attack `detector` on `windows` correctly classified windows, with `weight` on the detector's loss.

    `auroc` ranks the successful attacks against the permuted controls of all attempts.
    """
    loaded = load_context(context)
    audited = AuditedDefence.from_detector(load_detector(defence, context), loaded, calibration)
    name = "adaptive-pgd"
    indices = loaded.select_correct_indices(windows)
    job = loaded.make_job(eps, "audit", name, eps).take(indices)
    attack_config = AdaptiveAttackConfig(steps=steps, draws=draws, restarts=restarts)
    perturbations, _ = run_adaptive_attack(
        name, lambda siege: adaptive_pgd(siege, weight=weight), audited.defence, job, attack_config
    )
    table, attacked = audited.evaluate_perturbations(
        loaded, indices, perturbations, role="adaptive", attack=name, eps=eps, attacker="informed"
    )
    successful_scores = table.loc[table["fooled"], "score"]
    controls = apply_perturbation_numpy(
        job.windows, make_matched_controls("permuted", perturbations, make_rng(loaded.seed, "twins"))
    )
    scores = np.append(successful_scores, audited.defence.detector.compute_scores(controls, loaded.seed))
    auroc = (
        roc_auc_score(np.arange(len(scores)) < len(successful_scores), scores)
        if len(successful_scores)
        else np.nan
    )
    metrics = {
        "success": table["fooled"].mean(),
        "auroc": auroc,
        "evasion": attacked.outcomes["evaded"].mean(),
    }
    return {"cells": pd.DataFrame([metrics])}


def list_inputs(graph: CellGraph, options: dict[str, Any]) -> dict[str, Any]:
    defence = graph.build_defence(options["detector"])
    return {"context": graph.context, "defence": defence, "calibration": graph.params.calibration_config}


METHOD = Measure(measure_adaptive_pgd, list_inputs)
