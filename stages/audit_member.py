"""Run one adaptive attacker against one saved defence."""

from functools import partial
from pathlib import Path

from noifi.core.constants import GUARD
from noifi.core.files import write_bytes
from noifi.data.dataset import Dataset
from noifi.experiment.auditing import Audit, AuditedDefence
from noifi.experiment.config import AttackConfig, Attacker, AuditConfig, CalibrationConfig, ReplicaConfig
from noifi.experiment.replica import train_replica
from noifi.experiment.scoring import concatenate_tables
from stages.common.context import ContextSpec, load_context
from stages.detectors import load_detector, load_guard


def write_audit(
    output: Path,
    context: ContextSpec,
    name: str,
    defence: Path,
    *,
    attacker: Attacker,
    config: AuditConfig,
    attack_config: AttackConfig,
    calibration: CalibrationConfig,
    replica: ReplicaConfig | None = None,
    initial_weights: Path | None = None,
) -> None:
    loaded = load_context(context)
    if name == GUARD:
        target = AuditedDefence.from_guard(load_guard(defence), loaded.classifier)
    else:
        target = AuditedDefence.from_detector(load_detector(defence, context), loaded, calibration)
    trainer = None
    if replica:
        dataset = Dataset.open(context.windows)
        trainer = partial(train_replica, dataset, loaded, target, replica, calibration, initial_weights)
    evaluations = Audit(loaded, target, config, attack_config, trainer).run_attacker(attacker)
    table = concatenate_tables(evaluation.scores for evaluation in evaluations)
    write_bytes(output, table.to_csv(index=False).encode())
