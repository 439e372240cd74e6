"""Call the attack, score and audit steps in one process, for `noifi.compare` and `noifi.audit`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt
from torch import nn

from noifi.adaptive.suite import Defence
from noifi.attacks.suite import AttackConfigs, AttackedSet, plan_attacks
from noifi.core.constants import GUARD
from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig
from noifi.detectors.calibration import build_calibration
from noifi.detectors.contract import Detector
from noifi.evaluation.report import Report
from noifi.evaluation.results import Results
from noifi.experiment.attacking import attack_classifier, load_user_examples, summarize_classifier
from noifi.experiment.auditing import Audit, AuditedDefence
from noifi.experiment.config import AttackConfig, AuditConfig, Fraction, UniversalAudit, list_curve_budgets
from noifi.experiment.context import ExperimentContext
from noifi.experiment.inputs import AdversarialExamples, ModelInputs
from noifi.experiment.scoring import check_sets, concatenate_tables, score_sets
from noifi.experiment.window_sets import WindowSet, iter_attacked_sets, iter_benign_sets
from noifi.guard.guard import Guard
from noifi.noise import NOISE_TYPES

# The attacks of the pipeline's full suite. A test compares the two lists.
DEFAULT_ATTACKS: AttackConfigs = {
    **{name: {} for name in ("fgsm", "bim", "pgd", "uap", "pgd-targeted", "pgd-l2")},
    **{name: {} for name in ("smooth", "static", "masked", "multiplicative", "shifted-universal")},
    "lookalike": {},
    "lookalike-second": {"method": "lookalike", "rank": 2},
    "smallest-linf": {"method": "smallest"},
    "smallest-l2": {"method": "smallest", "norm": "l2"},
    "smallest-smooth": {"method": "smallest", "norm": "l2", "form": "smooth"},
    "smallest-static": {"method": "smallest", "norm": "l2", "form": "static"},
    **{name: {} for name in ("ladder", "transplant", "gain", "offset")},
}
BENIGN_WINDOW_COUNT = 500


class BenchmarkConfig(StrictConfig):
    """The arguments of the same names of `noifi.compare` and `noifi.audit`."""

    eps: Annotated[
        list[Fraction],
        BeforeValidator(lambda eps: list(dict.fromkeys(np.ravel(eps).tolist()))),
        Field(min_length=1),
    ]
    attacked: PositiveInt
    audited: NonNegativeInt
    steps: PositiveInt
    seed: NonNegativeInt

    @property
    def attack_config(self) -> AttackConfig:
        return AttackConfig(eps=self.eps, window_count=self.attacked, curve_window_count=self.attacked)

    @property
    def audit_config(self) -> AuditConfig:
        return AuditConfig(
            detectors="all",
            windows=self.audited,
            steps=self.steps,
            draws=1,
            restarts=1,
            attacks={"selective": {}, "orthogonal": {}, "selective-smooth": {}},
            universal=UniversalAudit(against="all", steps=2 * self.steps),
        )


class Benchmark:
    """Validates the attacks on construction, so that errors are raised before any detector is fitted."""

    def __init__(
        self,
        inputs: ModelInputs,
        config: BenchmarkConfig,
        attacks: AttackConfigs | None,
        adversarial: Mapping[str, Any] | None,
        surrogate: nn.Module | None,
    ) -> None:
        if attacks and not isinstance(attacks, Mapping):
            raise NoifiError('attacks: expected names with their options, such as {"pgd": {}, "fgsm": {}}')
        if adversarial and not isinstance(adversarial, Mapping):
            raise NoifiError('adversarial: expected names with attacked windows, such as {"mine": array}')
        if attacks is None or not (attacks or adversarial):
            attacks = DEFAULT_ATTACKS
        self.inputs = inputs
        self.config = config
        self.plans = plan_attacks(attacks)
        self.user_examples = {
            name: inputs.convert_windows(windows, f"adversarial[{name!r}]")
            for name, windows in (adversarial or {}).items()
        }
        if duplicates := self.user_examples.keys() & {plan.name for plan in self.plans}:
            raise NoifiError(
                f"adversarial: {min(duplicates)!r} is also a name in `attacks`; rename one of them"
            )
        self.surrogate = None if surrogate is None else inputs.wrap_model(surrogate)

    def create_report(
        self,
        context: ExperimentContext,
        detectors: dict[str, Detector],
        calibration_scores: dict[str, pd.DataFrame],
        noise_types: list[str],
        false_alarm_rate: float,
        guard: Guard | None = None,
    ) -> Report:
        """Evaluate fitted `detectors` and a `guard`. Thresholds are set on the scores of `noise_types`."""
        config = self.config
        attacked_sets = self._run_attacks(context)
        examples = AdversarialExamples(self.inputs, config.eps)
        for attacked in attacked_sets:
            examples.add_set(attacked)

        def iter_sets(coloured_control_count: int | None) -> Iterator[WindowSet]:
            yield from iter_benign_sets(context, "benign", NOISE_TYPES, BENIGN_WINDOW_COUNT, false_alarm_rate)
            yield from iter_attacked_sets(context, attacked_sets, coloured_control_count)

        tables = {}
        targets = {}
        for name, scores in score_sets(detectors, iter_sets(config.attacked), context.seed).items():
            tables[name] = [calibration_scores[name], scores]
            calibration = build_calibration(calibration_scores[name], noise_types, false_alarm_rate)
            targets[name] = AuditedDefence(Defence(detectors[name], calibration))
        if guard:
            tables[GUARD] = [check_sets(guard, iter_sets(None), context.seed)]
            targets[GUARD] = AuditedDefence.from_guard(guard, context.classifier)

        for name, target in targets.items() if config.audited else ():
            audit = Audit(context, target, config.audit_config, config.attack_config)
            for attacker in audit.config.list_attackers(name):
                for scores, attacked in audit.run_attacker(attacker):
                    tables[name].append(scores)
                    examples.add_set(attacked, name)

        results = Results(
            metadata={
                "dataset": "your windows",
                "split": "given",
                "model": self.inputs.name,
                "seed": context.seed,
            },
            classes=context.classes,
            attacks=pd.concat([attacked.outcomes for attacked in attacked_sets]),
            scores=concatenate_tables(
                table.assign(detector=name) for name in tables for table in tables[name]
            ),
            detector_metadata={
                name: detector.get_training_metadata() for name, detector in detectors.items()
            },
            noise_types=noise_types,
            rate=false_alarm_rate,
            budgets=list_curve_budgets(config.eps),
            **summarize_classifier(context, config.attack_config)._asdict(),
        )
        return replace(Report.from_results(results), examples=examples)

    def _run_attacks(self, context: ExperimentContext) -> list[AttackedSet]:
        attacked_sets: list[AttackedSet] = []
        for plan in self.plans:
            attacked_sets += attack_classifier(context, plan, self.surrogate, self.config.attack_config)
        for name, windows in self.user_examples.items():
            attacked_sets += load_user_examples(context, name, windows, self.config.attack_config)
        if not attacked_sets:
            raise NoifiError("attacks: none of them applies; transfer attacks need a `surrogate`")
        return attacked_sets
