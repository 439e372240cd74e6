"""The stages that run the adaptive attackers, who know the defence."""

from functools import partial
from pathlib import Path
from typing import Any

from noifi.core.constants import GUARD
from noifi.core.files import write_directory_atomically
from noifi.experiment.config import Attacker
from stages.common import options as cli
from stages.common.parallel import run_members
from stages.common.params import NOIFI_FAMILY, Params, read_params


def audit_baselines(
    params_file: cli.ParamsFile = cli.PARAMS,
    windows: cli.Windows = cli.WINDOWS,
    classifier: cli.Classifier = cli.CLASSIFIER,
    detectors: cli.Detectors = cli.BASELINE_DETECTORS,
    guard: cli.GuardDirectory = cli.GUARD_DIRECTORY,
    output: cli.Output = cli.AUDITS / "baselines",
    jobs: cli.Jobs = None,
) -> None:
    """Attack the guard and the detectors from `fit-baselines` adaptively."""
    params = read_params(params_file)
    defences = {GUARD: guard, **{name: detectors / name for name in params.baseline_detectors}}
    _audit_defences(params, windows, classifier, defences, output, jobs)


def audit(
    params_file: cli.ParamsFile = cli.PARAMS,
    windows: cli.Windows = cli.WINDOWS,
    classifier: cli.Classifier = cli.CLASSIFIER,
    detectors: cli.Detectors = cli.NOIFI_DETECTORS,
    output: cli.Output = cli.AUDITS / "noifi",
    jobs: cli.Jobs = None,
) -> None:
    """Attack `noifi` and `noifi-paper` adaptively."""
    defences = {name: detectors / name for name in NOIFI_FAMILY}
    _audit_defences(read_params(params_file), windows, classifier, defences, output, jobs)


def get_audit_arguments(params: Params, attacker: Attacker) -> dict[str, Any]:
    """Return the arguments of `write_audit` that come from params.yaml."""
    arguments: dict[str, Any] = {
        "attacker": attacker,
        "config": params.audits[params.audit],
        "attack_config": params.get_attack_config(),
        "calibration": params.calibration_config,
    }
    if attacker == "transfer":
        arguments |= {"replica": params.replica_config, "initial_weights": params.initial_weights}
    return arguments


def _audit_defences(
    params: Params, windows: Path, classifier: Path, defences: dict[str, Path], output: Path, jobs: int | None
) -> None:
    audits = [(name, attacker) for name in defences for attacker in params.list_attackers(name)]
    with write_directory_atomically(output) as directory:
        # DVC does not restore an empty directory.
        (directory / "audits.txt").write_text("".join(f"{name} {attacker}\n" for name, attacker in audits))
        if not audits:
            return
        # Imported here, so that a suite without audits does not wait for torch.
        from stages.audit_member import write_audit
        from stages.common.context import ContextSpec

        context = ContextSpec.from_params(params, windows, classifier)
        members = {
            f"audit {name}, {attacker}": partial(
                write_audit,
                directory / name / f"{attacker}.csv",
                context,
                name,
                defences[name],
                **get_audit_arguments(params, attacker),
            )
            for name, attacker in audits
        }
        run_members(members, jobs)
