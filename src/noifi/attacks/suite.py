"""Validate attack configurations, run attacks and evaluate their effect on the target classifier."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from noifi.attacks.contract import Access, Attack, Job, compute_linf_norm, compute_rms
from noifi.attacks.libraries import run_torchattacks
from noifi.attacks.loop import compute_gradient
from noifi.compute.batches import iter_batch_slices
from noifi.compute.device import to_tensor
from noifi.compute.scaling import WINDOW_AXES
from noifi.core.errors import NoifiError
from noifi.core.methods import find_method
from noifi.core.seeds import make_rng
from noifi.core.settings import StrictConfig, parse_config, validate_options
from noifi.models.contract import Classifier, compute_log_odds
from noifi.noise import apply_perturbation_numpy

AttackConfigs = Mapping[str, Mapping[str, Any] | Attack | Callable[..., np.ndarray]]
_CONTROL_STEPS = 20
# Large enough to map any normalized window to a constant.
_UNBOUNDED_EPS = 0.5


class AttackedSet(NamedTuple):
    """Perturbations and their evaluation."""

    outcomes: pd.DataFrame
    """One row per perturbation: `attack`, `access`, `eps` and the columns of `evaluate_attack`."""
    perturbations: np.ndarray
    """Axes (window, stream, subcarrier, packet), as fractions of each window's range."""


class _CommonOptions(StrictConfig):
    """Options that every attack accepts in addition to its keyword-only arguments."""

    enabled: bool = True
    access: list[Access] | None = None
    method: str | None = None
    """The attack to run under this name, so that one attack can run with several sets of options."""


@dataclass(frozen=True)
class PlannedAttack:
    """The attack `method`, configured under `name` with validated `options`."""

    name: str
    method: str
    attack: Attack
    accesses: tuple[Access, ...]
    options: dict[str, Any]

    def uses_surrogate(self, access: Access) -> bool:
        """Return whether the attack runs on the surrogate model for `access`."""
        return access == "black" and not self.attack.queries_target


def plan_attacks(configs: AttackConfigs, parameter: str = "attacks") -> list[PlannedAttack]:
    """Validate `configs` and return the enabled attacks.

    `configs` maps each name to an options mapping, an `Attack` or a `perturb` function. `parameter` prefixes
    error messages.
    """
    plans = []
    for name, config in configs.items():
        if isinstance(config, Attack) or callable(config):
            attack = config if isinstance(config, Attack) else Attack(config)
            plans.append(PlannedAttack(name, name, attack, attack.access, {}))
            continue
        if not isinstance(config, Mapping):
            raise NoifiError(
                f"{parameter}.{name}: expected a mapping of options or a function, got {config!r:.40}"
            )
        common_values = {key: value for key, value in config.items() if key in _CommonOptions.model_fields}
        common_options = parse_config(_CommonOptions, common_values, f"{parameter}.{name}")
        method = common_options.method or name
        attack = find_method("attacks", method, parameter)
        method_values = {key: value for key, value in config.items() if key not in common_values}
        options = validate_options(attack.perturb, method_values, f"{parameter}.{name}")
        if common_options.enabled:
            accesses = tuple(common_options.access or attack.access)
            plans.append(PlannedAttack(name, method, attack, accesses, options))
    return plans


def run_attack(
    plan: PlannedAttack,
    job: Job,
    indices: np.ndarray,
    surrogate: Classifier | None,
    budgets: list[float],
    seed: int,
) -> Iterator[AttackedSet]:
    """Attack `job.windows[indices]` and yield one result per access level of `plan` and eps in `budgets`.

    Transfer attacks run on `surrogate` and are skipped if it is None. Results are evaluated on
    `job.classifier`. `seed` determines all random draws.
    """
    target_labels = plan.attack.goals(job, **plan.options) if plan.attack.goals else None
    if target_labels is not None:
        indices = indices[target_labels[indices] >= 0]
    for access in plan.accesses:
        attacker_model = surrogate if plan.uses_surrogate(access) else job.classifier
        if attacker_model is None or not len(indices):
            continue
        if plan.uses_surrogate(access):
            attacker = "transfer"
        else:
            attacker = "universal" if plan.attack.universal else "unaware"
        for eps in budgets:
            rng = make_rng(seed, "attack", plan.name, access, eps)
            attacker_job = replace(job.take(indices), classifier=attacker_model, eps=eps, rng=rng)
            perturbations = plan.attack.run(plan.name, attacker_job, plan.options)
            outcomes = evaluate_attack(
                job, indices, perturbations, attack=plan.name, access=access, eps=eps, attacker=attacker
            )
            if target_labels is not None:
                outcomes["success"] = outcomes["predicted"] == target_labels[indices]
            yield AttackedSet(outcomes, perturbations)


def evaluate_attack(
    job: Job, indices: np.ndarray, perturbations: np.ndarray, **metadata: object
) -> pd.DataFrame:
    """Classify the perturbed `job.windows[indices]` in fp32 and return one row per perturbation.

    The columns are `metadata`, the window index, the prediction, whether it is incorrect (`fooled`,
    `success`), the perturbation's norms, and its power relative to the clean window's variance.
    """
    clean_windows = job.windows[indices]
    rms = compute_rms(perturbations)
    predictions = job.classifier.predict(apply_perturbation_numpy(clean_windows, perturbations))
    is_misclassified = predictions != job.labels[indices]
    perturbation_power = np.square(rms * np.ptp(clean_windows, axis=WINDOW_AXES))
    return pd.DataFrame(
        {
            **metadata,
            "window": indices,
            "predicted": predictions,
            "fooled": is_misclassified,
            "success": is_misclassified,
            "l2": rms * np.sqrt(clean_windows[0].size),
            "linf": compute_linf_norm(perturbations),
            "power_ratio": perturbation_power / clean_windows.var(WINDOW_AXES),
        }
    )


def run_pgd_controls(job: Job, indices: np.ndarray) -> dict[str, float]:
    """Return PGD's success rate on `job.windows[indices]` in three configurations.

    `usual` runs 20 steps at `job.eps`, `longer` runs 40 steps, and `unbounded` runs 20 steps at eps=0.5.
    `zero_gradient` is the fraction of those windows at which the gradient is zero or not finite.
    """
    attacker_job = job.take(indices).normalize_logit_scale()
    rates = {"zero_gradient": _compute_zero_gradient_rate(attacker_job)}
    for name, eps, steps in (
        ("usual", job.eps, _CONTROL_STEPS),
        ("longer", job.eps, 2 * _CONTROL_STEPS),
        ("unbounded", _UNBOUNDED_EPS, _CONTROL_STEPS),
    ):
        perturbations = run_torchattacks(attacker_job, "PGD", eps=eps, alpha=2.5 * eps / steps, steps=steps)
        rates[name] = float(evaluate_attack(job, indices, perturbations)["fooled"].mean())
    return rates


def _compute_zero_gradient_rate(job: Job) -> float:
    zero_gradient_count = 0
    for batch_slice in iter_batch_slices(job.windows):
        windows = to_tensor(job.windows[batch_slice]).requires_grad_()
        log_odds = compute_log_odds(job.classifier(windows), to_tensor(job.labels[batch_slice]))
        gradient = compute_gradient(log_odds, windows).nan_to_num(0, 0, 0)
        zero_gradient_count += int((gradient == 0).flatten(1).all(1).sum())
    return zero_gradient_count / len(job.windows)
