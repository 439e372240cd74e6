"""Run the adaptive attackers, who know the defence. Their results are scored on fresh random draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from noifi.adaptive.joint import joint
from noifi.adaptive.suite import (
    AdaptiveAttack,
    AdaptiveAttackConfig,
    Defence,
    plan_adaptive_attacks,
    run_adaptive_attack,
)
from noifi.adaptive.universal_transfer import RADIO_FORMS, UniversalPerturbation, craft_transfer_perturbations
from noifi.attacks.contract import validate_perturbation
from noifi.attacks.loop import CONSTRAINT_FACTORIES
from noifi.attacks.suite import AttackedSet, evaluate_attack
from noifi.compute.device import seed_torch
from noifi.detectors.calibration import build_calibration
from noifi.detectors.contract import Detector, deserialize_detector
from noifi.experiment.config import AttackConfig, Attacker, AuditConfig, CalibrationConfig, list_curve_budgets
from noifi.experiment.context import ExperimentContext
from noifi.experiment.scoring import check_sets, score_sets
from noifi.experiment.window_sets import iter_attacked_sets, iter_benign_sets
from noifi.guard.guard import Guard
from noifi.guard.robust_classifier import deserialize_robust_classifier
from noifi.guard.timing import TimingLimits
from noifi.models.contract import Classifier

# Success after this fraction of the steps suggests that more steps would find more.
_LATE_FRACTION = 0.75


class AttackEvaluation(NamedTuple):
    scores: pd.DataFrame
    attacked: AttackedSet
    """Its outcomes have the further column `evaded`: misclassified and undetected."""


@dataclass(frozen=True)
class AuditedDefence:
    """A detector or a whole guard. Attacks differentiate `defence`; an exported `guard` gives the verdict."""

    defence: Defence
    guard: Guard | None = None

    @classmethod
    def from_guard(cls, guard: Guard, classifier: Classifier) -> "AuditedDefence":
        detector = deserialize_detector(guard.artifacts["detector.safetensors"], classifier)
        opinion_weights = guard.artifacts.get("opinion.safetensors")
        opinion = deserialize_robust_classifier(opinion_weights) if opinion_weights else None
        # The input checks have no gradient, so these attacks cannot evade them, although an attacker who
        # knows them could. They are disabled so that the audit does not overestimate the guard.
        thresholds = replace(guard.thresholds, profile_model=None, timing_limits=TimingLimits())
        unchecked = Guard(guard.config, guard.artifacts, thresholds)
        return cls(Defence(detector, guard.calibration, opinion, guard.dispute_threshold), unchecked)

    @classmethod
    def from_detector(
        cls, detector: Detector, context: ExperimentContext, config: CalibrationConfig
    ) -> "AuditedDefence":
        """Calibrate `detector` on the windows that set its threshold in the metrics."""
        sets = iter_benign_sets(
            context, "calibration", config.noise_types, config.window_count, config.false_alarm_rate
        )
        scores = score_sets({"": detector}, sets, context.seed)[""]
        return cls(Defence(detector, build_calibration(scores, config.noise_types, config.false_alarm_rate)))

    def evaluate_perturbations(
        self, context: ExperimentContext, indices: np.ndarray, perturbations: np.ndarray, **metadata: object
    ) -> AttackEvaluation:
        """Score the reported windows `indices` under `perturbations`. `metadata` become table columns."""
        outcomes = evaluate_attack(context.make_job(0), indices, perturbations, access="white", **metadata)
        attacked = [AttackedSet(outcomes, perturbations)]
        # Windows on which the attack gave up still count in the denominator.
        sets = iter_attacked_sets(context, attacked, None, include_unperturbed=True)
        if self.guard:
            scores = check_sets(self.guard, sets, context.seed)
            is_undetected = scores["status"] == "clean"
        else:
            scores = score_sets({"": self.defence.detector}, sets, context.seed)[""]
            is_undetected = ~self.defence.calibration.flag_scores(scores["score"].to_numpy())
        outcomes = outcomes.assign(evaded=outcomes["fooled"] & is_undetected)
        return AttackEvaluation(scores, AttackedSet(outcomes, perturbations))


@dataclass(frozen=True)
class Audit:
    """The attackers of `config` against one defence."""

    context: ExperimentContext
    target: AuditedDefence
    config: AuditConfig
    attack_config: AttackConfig
    train_replica: Callable[[], Defence] | None = None
    """Trains the model and defence that the `transfer` attacker owns."""

    def run_attacker(self, attacker: Attacker) -> Iterator[AttackEvaluation]:
        """Yield one evaluation per attack and budget, or none if the detector has no gradient."""
        if not self.target.defence.detector.differentiable:
            return
        runners = {
            "informed": self._run_informed,
            "adaptive": self._run_adaptive,
            "universal": self._run_universal,
            "transfer": self._run_transfer,
        }
        yield from runners[attacker]()

    @property
    def _budgets(self) -> list[float]:
        return list_curve_budgets(self.attack_config.eps)

    def _run_informed(self) -> Iterator[AttackEvaluation]:
        """Run `joint` at increasing budgets, on the windows that have not evaded yet."""
        # Against a detector alone, the configured attacks run in `_run_adaptive`.
        further_attacks = plan_adaptive_attacks(self.config.attacks) if self.target.guard else {}
        remaining = self.context.select_correct_indices(self.config.windows)
        for budget in self._budgets:
            attacks = {"joint": joint, **(further_attacks if budget in self.attack_config.eps else {})}
            for name, attack in attacks.items():
                if len(remaining):
                    evaluation = self._run_attack("informed", name, attack, remaining, budget)
                    remaining = remaining[~evaluation.attacked.outcomes["evaded"]]
                    yield evaluation

    def _run_adaptive(self) -> Iterator[AttackEvaluation]:
        """Run each configured attack on every window, so that the attacks can be compared."""
        indices = self.context.select_correct_indices(self.config.windows)
        for budget, (name, attack) in product(
            self.attack_config.eps, plan_adaptive_attacks(self.config.attacks).items()
        ):
            yield self._run_attack("adaptive", name, attack, indices, budget)

    def _run_attack(
        self, role: str, name: str, attack: AdaptiveAttack, indices: np.ndarray, eps: float
    ) -> AttackEvaluation:
        config = self.config
        job = self.context.make_job(eps, "audit", name, eps).take(indices)
        effort = AdaptiveAttackConfig(steps=config.steps, draws=config.draws, restarts=config.restarts)
        perturbations, final_steps = run_adaptive_attack(name, attack, self.target.defence, job, effort)
        scores, attacked = self.target.evaluate_perturbations(
            self.context, indices, perturbations, role=role, attack=name, eps=eps, attacker="informed"
        )
        return AttackEvaluation(scores.assign(late=final_steps > _LATE_FRACTION * config.steps), attacked)

    def _run_universal(self) -> Iterator[AttackEvaluation]:
        """Fit each form on training windows at the largest budget, and apply it at every budget."""
        context = self.context
        indices = context.select_correct_indices(self.attack_config.curve_window_count)
        phases = None if context.reported.phases is None else context.reported.phases[indices]
        for form in RADIO_FORMS:
            if form == "complex" and context.training.phases is None:
                continue
            name = f"universal-{form}"
            job = context.make_job(max(self._budgets), "universal", form)
            seed_torch(job.rng)
            universal = UniversalPerturbation(form, job)
            settings = self.config.universal
            universal.fit(self.target.defence, context.training.phases, settings.steps, settings.batch)
            for budget in self._budgets:
                budget_job = replace(job.take(indices), eps=budget)
                perturbations = validate_perturbation(
                    name, universal.apply(budget_job.windows, phases, budget), budget_job
                )
                yield self.target.evaluate_perturbations(
                    context,
                    indices,
                    perturbations,
                    role="universal",
                    attack=name,
                    eps=budget,
                    attacker="universal",
                )

    def _run_transfer(self) -> Iterator[AttackEvaluation]:
        """Attack the attacker's replica at the largest budget, and rescale the result to every budget."""
        assert self.train_replica
        replica = self.train_replica()
        indices = self.context.select_correct_indices(self.config.windows)
        max_budget = max(self._budgets)
        for form in CONSTRAINT_FACTORIES:
            name = f"transfer-{form}"
            job = self.context.make_job(max_budget, "transfer", form).take(indices)
            perturbations = validate_perturbation(
                name, craft_transfer_perturbations(replica, job, form, self.config.transfer.steps), job
            )
            for budget in self._budgets:
                rescaled = perturbations * np.float32(budget / max_budget)
                yield self.target.evaluate_perturbations(
                    self.context,
                    indices,
                    rescaled,
                    role="transfer",
                    attack=name,
                    eps=budget,
                    attacker="transfer",
                )
