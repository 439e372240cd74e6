"""Each attack's cost per window: wall time, and queries to the target classifier."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from noifi.attacks.contract import Job, validate_perturbation
from noifi.attacks.suite import PlannedAttack, evaluate_attack, plan_attacks
from stages.common.context import ContextSpec, load_context
from studies.grid.graph import CellGraph
from studies.measures.contract import Measure, Tables, measure_ms


def measure_attack_cost(
    context: ContextSpec, attacks: dict[str, dict[str, Any]], eps: float, *, windows: PositiveInt = 100
) -> Tables:
    """Run every attack with white-box access on `windows` windows, with a batch size of 1."""
    loaded = load_context(context)
    indices = loaded.select_correct_indices(windows)
    records = []
    for plan in plan_attacks(attacks):
        job = loaded.make_job(eps, "cost", plan.name)
        # The first call also imports the attack's library, so it is a warm-up and is discarded.
        costs = [_measure_window(plan, job.take(np.array([index]))) for index in (indices[0], *indices)]
        records.append({"attack": plan.name, **pd.DataFrame(costs[1:]).mean()})
    return {"cells": pd.DataFrame(records)}


def _measure_window(plan: PlannedAttack, job: Job) -> dict[str, float]:
    batch_sizes: list[int] = []
    perturbations: list[np.ndarray] = []
    # The logits' scale is estimated once per classifier in practice, so it is not part of a window's cost.
    attack = partial(plan.attack.perturb, job.normalize_logit_scale(), **plan.options)
    with job.classifier.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0]))):
        milliseconds = measure_ms(lambda: perturbations.append(attack()))
    perturbation = validate_perturbation(plan.name, perturbations[0], job, plan.attack.norm)
    fooled = evaluate_attack(job, np.arange(1), perturbation)["fooled"][0]
    return {"ms": milliseconds, "queries": sum(batch_sizes), "success": float(fooled)}


def list_inputs(graph: CellGraph, _: object) -> dict[str, Any]:
    params = graph.params
    attacks = {name: params.attacks[group][name] for name, group in params.attack_groups.items()}
    return {"context": graph.context, "attacks": attacks, "eps": params.eps[0]}


METHOD = Measure(measure_attack_cost, list_inputs, timed=True)
