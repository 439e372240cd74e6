"""Validated settings of the experiment's steps. This module does not import torch."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from noifi.core.constants import GUARD, PAPER_EPS
from noifi.core.settings import StrictConfig

CURVE_BUDGETS = (0.005, 0.01, 0.025, PAPER_EPS)


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Seed = Annotated[int, BeforeValidator(_reject_bool), Field(ge=0)]
Count = Annotated[Seed, Field(ge=1)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Options = dict[str, Any]
DefenceNames = list[str] | Literal["all"]
Attacker = Literal["informed", "adaptive", "universal", "transfer"]


def list_curve_budgets(eps: Sequence[float]) -> list[float]:
    """Return `eps` together with `CURVE_BUDGETS`, so that no choice of `eps` hides a defence's worst case."""
    return sorted({*CURVE_BUDGETS, *eps})


class Schedule(StrictConfig):
    epochs: Count
    batch: Annotated[Count, Field(ge=2)]
    rate: Fraction
    """The peak learning rate."""
    per_class: Count | None = None
    """Train on at most this many windows of each class."""


class TrainingConfig(StrictConfig):
    role: Literal["target", "surrogate"]
    name: str
    options: Options
    front_end: Literal["none", "motion", "static"]
    schedule: Schedule
    robust_options: Options | None
    """The options of `train_robustly`, for a model that is trained adversarially from the start."""
    seed: int


class HardeningConfig(StrictConfig):
    eps: Fraction
    epochs: Count
    steps: Count


class ReplicaConfig(StrictConfig):
    """How the `transfer` attacker trains a classifier and a robust classifier."""

    training: TrainingConfig
    hardening: HardeningConfig | None
    robust_options: Options


class DetectorConfig(StrictConfig):
    name: str
    options: Options
    sampler: str | None
    sampler_options: Options


class CalibrationConfig(StrictConfig):
    noise_types: list[str]
    false_alarm_rate: float
    window_count: int


class AttackConfig(StrictConfig):
    eps: list[float]
    window_count: int
    curve_window_count: int
    """The first windows, which are also attacked at each smaller budget of `list_curve_budgets`."""
    sweep_eps: list[float] = Field(default=[])
    """Further budgets at which `SWEEP_ATTACKS` run. They count in no worst case."""
    sweep_window_count: int = 0


class ScoringConfig(StrictConfig):
    calibration: CalibrationConfig
    noise_types: list[str]
    benign_window_count: int
    coloured_control_count: int


class UniversalAudit(StrictConfig):
    against: DefenceNames = Field(default=[GUARD])
    steps: Count = 80
    batch: Count = 12


class TransferAudit(StrictConfig):
    against: DefenceNames = Field(default=[])
    steps: Count = 40


class AuditConfig(StrictConfig):
    """The attackers who know the defence. It is one entry of `audits` in docs/parameters.md."""

    detectors: DefenceNames
    windows: Count
    steps: Count
    draws: Count
    restarts: Count
    attacks: dict[str, Options]
    universal: UniversalAudit = UniversalAudit()
    transfer: TransferAudit = TransferAudit()

    def list_attackers(self, defence: str) -> list[Attacker]:
        """Return the attackers that run against `defence`, which is a detector's name or `GUARD`."""
        targets: dict[Attacker, DefenceNames] = {
            "informed": "all" if defence == GUARD else self.detectors,
            "adaptive": [] if defence == GUARD else self.detectors,
            "universal": self.universal.against,
            "transfer": self.transfer.against,
        }
        return [attacker for attacker, names in targets.items() if names == "all" or defence in names]
