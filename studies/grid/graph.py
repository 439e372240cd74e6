"""The tasks that lead from one cell's params to its results. They call the same functions as the stages."""

import shutil
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from noifi.attacks.suite import plan_attacks
from noifi.core.constants import GUARD
from noifi.data.fetching.local_files import list_visible_files
from noifi.experiment.config import ScoringConfig
from noifi.project.source import compute_digest
from stages.attack import write_attack, write_classifier_summary
from stages.audit import get_audit_arguments
from stages.audit_member import write_audit
from stages.common.context import ContextSpec
from stages.common.params import Params
from stages.data import write_raw_data, write_windows
from stages.detectors import get_detector_config, write_detector
from stages.guard import write_guard, write_robust_classifier
from stages.harden import write_hardened_network
from stages.results import describe_run
from stages.samplers import write_sampler
from stages.score import list_scoring_members, save_scores
from stages.train import write_network
from studies.grid.task import Task


class CellGraph:
    """Cells with equal params for a step get tasks with equal ids, which therefore run once."""

    def __init__(self, params: Params, initial_weights: Task | None = None) -> None:
        self.params = params
        self.initial_weights = initial_weights
        if initial_weights is None and (file := params.initial_weights):
            digest = compute_digest({"": file})
            self.initial_weights = Task("start_from", copy_file, {"source": file}, user_files_digest=digest)

    @cached_property
    def windows(self) -> Task:
        params = self.params
        digest = hash_recordings(Path(params.recordings), params.data.preprocess.get("manifest"))
        source = {"dataset": params.dataset, "recordings": params.recordings}
        arguments: dict[str, Any] = {**source, "options": params.data.download}
        raw = Task(f"download {params.dataset}", write_raw_data, arguments, user_files_digest=digest)
        arguments = {**source, "raw": raw, "options": params.data.preprocess, "split_seed": params.split_seed}
        return Task(f"preprocess {params.dataset}", write_windows, arguments, user_files_digest=digest)

    def build_network(self, role: Literal["target", "surrogate"]) -> Task:
        config = self.params.get_training_config(role)
        initial_weights = self.initial_weights if role == "target" else None
        arguments = {"windows": self.windows, "config": config, "initial_weights": initial_weights}
        return Task(f"train {role} {config.name}", write_network, arguments)

    @cached_property
    def context(self) -> dict[str, Any]:
        """The fields of a `ContextSpec`."""
        params = self.params
        classifier = self.build_network("target")
        if params.harden != "none":
            settings = {"training": params.get_training_config("target"), "hardening": params.hardening}
            arguments = {"windows": self.windows, "target": classifier, **settings}
            classifier = Task("harden", write_hardened_network, arguments)
        return {
            "windows": self.windows,
            "classifier": classifier,
            "report_on": params.report_on,
            "seed": params.seed,
        }

    def build_sampler(self, name: str) -> Task:
        options = self.params.samplers.get(name, {})
        arguments = {"windows": self.windows, "name": name, "options": options, "seed": self.params.seed}
        return Task(f"train sampler {name}", write_sampler, arguments)

    def build_defence(self, name: str) -> Task:
        """Return the task of a fitted detector, or of the guard if `name` is `GUARD`."""
        params = self.params
        if name == GUARD:
            opinion = self._build_task("fit second opinion", write_robust_classifier, options=params.opinion)
            detector = self.build_defence(params.guard)
            return self._build_task(
                "export guard",
                write_guard,
                detector=detector,
                opinion=opinion,
                config=params.calibration_config,
            )
        config = get_detector_config(params, name)
        sampler = self.build_sampler(config.sampler) if config.sampler else None
        return self._build_task(f"fit {name}", write_detector, config=config, sampler=sampler)

    @cached_property
    def attacks(self) -> list[Task]:
        tasks = []
        for name, group in self.params.attack_groups.items():
            options = self.params.attacks[group][name]
            (plan,) = plan_attacks({name: options})
            surrogate = (
                self.build_network("surrogate") if any(map(plan.uses_surrogate, plan.accesses)) else None
            )
            config = self.params.get_attack_config(group)
            arguments = {"surrogate": surrogate, "name": name, "options": options, "config": config}
            tasks.append(self._build_task(f"attack {name}", write_attack, **arguments))
        return tasks

    def build_results(self, defences: list[str]) -> dict[str, Any]:
        """Return the fields of `ResultFiles`. Each defence is scored in a task of its own."""
        params = self.params
        scores = {}
        audits: dict[str, list[Task]] = {name: [] for name in defences}
        for name in defences:
            defence = {"name": name, "defence": self.build_defence(name)}
            scores[name] = self._build_task(
                f"score {name}", write_scores, attacks=self.attacks, config=params.scoring_config, **defence
            )
            for attacker in params.list_attackers(name):
                arguments = {**defence, **get_audit_arguments(params, attacker)}
                audits[name].append(self._build_task(f"audit {name}, {attacker}", write_audit, **arguments))
        summary = self._build_task(
            "summarize classifier", write_classifier_summary, config=params.get_attack_config()
        )
        return {
            "summary": summary,
            "attacks": self.attacks,
            "scores": scores,
            "audits": audits,
            **describe_run(params),
        }

    def _build_task(self, name: str, function: Any, /, **arguments: Any) -> Task:
        if "initial_weights" in arguments:
            arguments["initial_weights"] = self.initial_weights
        return Task(name, function, {"context": self.context, **arguments})


def write_scores(
    output: Path, context: ContextSpec, name: str, defence: Path, attacks: list[Path], config: ScoringConfig
) -> None:
    members = list_scoring_members(context, {name: defence}, attacks, config)
    save_scores(output, {name: defence}, [member() for member in members.values()])


def copy_file(output: Path, source: Path) -> None:
    shutil.copyfile(source, output)


# Cached for the cells of one study; `run_goals` clears it.
@cache
def hash_recordings(directory: Path, manifest: str | None) -> str:
    files = {file.relative_to(directory).as_posix(): file for file in list_visible_files(directory)}
    return compute_digest({**files, "": directory / (manifest or "")})
