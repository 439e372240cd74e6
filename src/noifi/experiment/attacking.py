"""Run the non-adaptive attacks, which know the classifier and nothing of a defence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from noifi.attacks.contract import validate_perturbation
from noifi.attacks.suite import AttackedSet, PlannedAttack, evaluate_attack, run_attack, run_pgd_controls
from noifi.compute.batches import map_windows
from noifi.compute.scaling import WINDOW_AXES
from noifi.core.constants import SWEEP_ATTACKS
from noifi.core.errors import NoifiError
from noifi.evaluation.identity import compute_static_probe_accuracy, compute_verification_rates
from noifi.experiment.config import AttackConfig, list_curve_budgets
from noifi.experiment.context import ExperimentContext
from noifi.models.contract import Classifier

_CONTROL_WINDOW_COUNT = 24
# A float32 window with amplitudes in the thousands represents a perturbation only to this precision.
_BUDGET_TOLERANCE = 1e-5


class ClassifierSummary(NamedTuple):
    """The fields of `evaluation.results.Results` that depend on the classifier alone."""

    windows: pd.DataFrame
    controls: dict[str, float]
    identity: pd.DataFrame


def attack_classifier(
    context: ExperimentContext, plan: PlannedAttack, surrogate: Classifier | None, config: AttackConfig
) -> Iterator[AttackedSet]:
    """Yield one set per access mode and budget, each followed by its rescaled copies, and then the sweep.

    A minimum-norm attack runs once, at the largest budget, since its result serves every smaller one.
    """
    budgets = list_curve_budgets(config.eps)
    is_minimal = plan.attack.minimal
    indices = context.select_correct_indices(config.window_count)
    job = context.make_job(config.eps[0])
    attack_budgets = [max(budgets)] if is_minimal else config.eps
    for attacked in run_attack(plan, job, indices, surrogate, attack_budgets, context.seed):
        yield AttackedSet(attacked.outcomes.assign(role="attack", minimal=is_minimal), attacked.perturbations)
        if not is_minimal:
            yield from _rescale_to_budgets(context, attacked, budgets, config.curve_window_count)

    if plan.name in SWEEP_ATTACKS:
        sweep_budgets = [eps for eps in config.sweep_eps if eps not in config.eps]
        sweep_indices = indices[: config.sweep_window_count]
        for attacked in run_attack(plan, job, sweep_indices, surrogate, sweep_budgets, context.seed):
            outcomes = attacked.outcomes.assign(role="sweep", attacker=None, minimal=False)
            yield AttackedSet(outcomes, attacked.perturbations)


def load_user_examples(
    context: ExperimentContext, name: str, adversarial_windows: np.ndarray, config: AttackConfig
) -> Iterator[AttackedSet]:
    """Treat a user's attacked copies of the reported windows as an attack named `name`.

    Its `eps` is the smallest curve budget that contains every perturbation.
    """
    clean = context.reported.windows
    if adversarial_windows.shape != clean.shape or not np.isfinite(adversarial_windows).all():
        raise NoifiError(f"adversarial[{name!r}]: expected a finite copy of each of the {len(clean)} windows")
    indices = context.select_correct_indices(config.window_count)
    ranges = np.ptp(clean[indices], axis=WINDOW_AXES, keepdims=True)
    perturbations = (adversarial_windows[indices] - clean[indices]) / ranges
    linf_norm = float(np.abs(perturbations).max())
    budgets = list_curve_budgets(config.eps)
    sufficient_budgets = [budget for budget in budgets if linf_norm <= budget + _BUDGET_TOLERANCE]
    eps = min(sufficient_budgets, default=float(np.ceil(linf_norm * 1e4) / 1e4))

    job = context.make_job(eps)
    perturbations = validate_perturbation(name, perturbations.clip(-eps, eps), job.take(indices))
    outcomes = evaluate_attack(
        job, indices, perturbations, role="attack", attack=name, access="white", eps=eps, attacker="unaware"
    )
    attacked = AttackedSet(outcomes, perturbations)
    yield attacked
    yield from _rescale_to_budgets(context, attacked, budgets, config.curve_window_count)


def _rescale_to_budgets(
    context: ExperimentContext, attacked: AttackedSet, budgets: Sequence[float], window_count: int
) -> Iterator[AttackedSet]:
    """Scale successful perturbations down to each smaller budget, and yield those that still succeed."""
    outcomes = attacked.outcomes
    job = context.make_job(budgets[0])
    metadata = outcomes.iloc[0][["attack", "access", "attacker"]].to_dict()
    window_indices = outcomes["window"].to_numpy()
    linf_norms = outcomes["linf"].to_numpy()
    is_on_curve = np.isin(window_indices, context.select_correct_indices(window_count))
    remaining = np.flatnonzero(outcomes["fooled"] & is_on_curve)
    for budget in sorted(budgets, reverse=True):
        oversized = remaining[linf_norms[remaining] > budget + _BUDGET_TOLERANCE]
        if not len(oversized):
            continue
        factors = (budget / linf_norms[oversized]).astype(np.float32).reshape(-1, 1, 1, 1)
        rescaled = attacked.perturbations[oversized] * factors
        rescaled_outcomes = evaluate_attack(
            replace(job, eps=budget),
            window_indices[oversized],
            rescaled,
            role="shrunk",
            eps=budget,
            **metadata,
        )
        fooled = rescaled_outcomes["fooled"].to_numpy()
        remaining = np.setdiff1d(remaining, oversized[~fooled])
        if fooled.any():
            yield AttackedSet(rescaled_outcomes[fooled].reset_index(drop=True), rescaled[fooled])


def summarize_classifier(
    context: ExperimentContext, config: AttackConfig, unenrolled_windows: np.ndarray | None = None
) -> ClassifierSummary:
    """Compute each window's prediction, the PGD sanity checks and the identity verification rates."""
    reported = context.reported
    windows = pd.DataFrame(
        {"label": reported.labels, "predicted": context.logits.argmax(1), "recording": reported.recordings}
    )
    windows["on_curve"] = windows.index.isin(context.select_correct_indices(config.curve_window_count))

    control_indices = np.sort(context.select_correct_indices(_CONTROL_WINDOW_COUNT))
    controls = run_pgd_controls(context.make_job(config.eps[0], "job"), control_indices)
    if (context.training.labels >= 0).all():
        controls["static_probe"] = compute_static_probe_accuracy(
            context.training.windows, context.training.labels, reported.windows, reported.labels
        )

    unenrolled_logits = None
    if unenrolled_windows is not None:
        unenrolled_logits = map_windows(context.classifier, unenrolled_windows).cpu().numpy()
    identity = compute_verification_rates(context.logits, reported.labels, unenrolled_logits)
    return ClassifierSummary(windows, controls, identity)
