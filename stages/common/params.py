"""params.yaml as a typed object, and the settings that it gives each step of `noifi.experiment`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from ruamel.yaml import YAML, YAMLError

from noifi.core.constants import GUARD
from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig, parse_config
from noifi.experiment.config import (
    AttackConfig,
    Attacker,
    AuditConfig,
    CalibrationConfig,
    Count,
    Fraction,
    HardeningConfig,
    Options,
    ReplicaConfig,
    Schedule,
    ScoringConfig,
    Seed,
    TrainingConfig,
)
from noifi.noise import resolve_noise_types

NOIFI_FAMILY = ("noifi", "noifi-paper")
"""The detectors that read `n_rand`. They are scored and audited apart from the others."""
BUILT_IN_DETECTORS = ("noifi-plus", *NOIFI_FAMILY, "noifi-one-pass")
FROM_SCRATCH = Path("pretrained/none")
# So that `-S eps=0.1` works like `-S 'eps=[0.1]'`.
_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class SampleSizes(StrictConfig):
    attacked: Count
    further: Count
    benign: Count


class DatasetParams(StrictConfig):
    download: Options
    preprocess: Options
    train: Schedule
    sample: SampleSizes


class Suite(StrictConfig):
    """What a suite leaves out of the work that params.yaml describes."""

    sample_fraction: Annotated[float, Field(gt=0, le=1)]
    calibrate_every_noise: bool
    skip_attacks: list[str]
    skip_baselines: list[str]
    skip_noise: list[str]
    skip_audits: list[str]


class Params(StrictConfig):
    suite: str
    dataset: str
    recordings: str
    push_data: bool
    seed: Seed
    split_seed: Seed
    report_on: Literal["test", "validation"]
    target: str
    surrogate: str
    start_from: str
    front_end: Literal["none", "motion", "static"]
    harden: Literal["none", "classifier"]
    sampler: str
    n_rand: Annotated[Count, Field(le=1000)]
    permute: Literal["entries", "packets"]
    outlier: Literal["med", "knn", "kde", "ocsvm"]
    noise_floor: Literal["auto"] | Annotated[float, Field(ge=0, lt=1)]
    scale_residual: bool
    eps: Annotated[list[Fraction], _AS_LIST, Field(min_length=1)]
    eps_sweep: Annotated[list[Fraction], _AS_LIST]
    false_alarm_rate: Fraction
    calibrate_on: Annotated[list[str], _AS_LIST, Field(min_length=1)]
    benign_kinds: Annotated[list[str], _AS_LIST, Field(min_length=1)]
    audit: str
    guard: str
    suites: dict[str, Suite]
    hardening: HardeningConfig
    opinion: Options
    models: dict[str, Options]
    samplers: dict[str, Options]
    baselines: dict[str, Options]
    attacks: dict[str, dict[str, Options]]
    audits: dict[str, AuditConfig]
    datasets: dict[str, DatasetParams]

    @property
    def data(self) -> DatasetParams:
        return self.datasets[self.dataset]

    @property
    def detectors(self) -> list[str]:
        skipped = set(self.suites[self.suite].skip_baselines) - {self.guard}
        return [*BUILT_IN_DETECTORS, *(name for name in self.baselines if name not in skipped)]

    @property
    def baseline_detectors(self) -> list[str]:
        return [name for name in self.detectors if name not in NOIFI_FAMILY]

    @property
    def attack_groups(self) -> dict[str, str]:
        """The group of each attack that runs."""
        return {
            name: group
            for group, attacks in self.attacks.items()
            for name, options in attacks.items()
            if options.get("enabled", True) and name not in self.suites[self.suite].skip_attacks
        }

    @property
    def initial_weights(self) -> Path | None:
        return None if Path(self.start_from) == FROM_SCRATCH else Path(self.start_from)

    @property
    def calibration_config(self) -> CalibrationConfig:
        return CalibrationConfig(
            noise_types=resolve_noise_types(self.calibrate_on),
            false_alarm_rate=self.false_alarm_rate,
            window_count=self.data.sample.benign,
        )

    @property
    def scoring_config(self) -> ScoringConfig:
        skipped = self.suites[self.suite].skip_noise
        defaults = [name for name in resolve_noise_types(self.benign_kinds) if name not in skipped]
        requested = [name for name in self.benign_kinds if name != "all"]
        noise_types = resolve_noise_types(["clean", *self.calibrate_on, *requested, *defaults])
        calibration = self.calibration_config
        if self.suites[self.suite].calibrate_every_noise:
            calibration = calibration.model_copy(update={"noise_types": noise_types})
        return ScoringConfig(
            calibration=calibration,
            noise_types=noise_types,
            benign_window_count=self._scale_sample(self.data.sample.benign),
            coloured_control_count=0 if "coloured" in skipped else self.data.sample.further,
        )

    @property
    def replica_config(self) -> ReplicaConfig:
        return ReplicaConfig(
            training=self.get_training_config("target"),
            hardening=None if self.harden == "none" else self.hardening,
            robust_options=self.opinion,
        )

    def get_training_config(self, role: Literal["target", "surrogate"]) -> TrainingConfig:
        name = getattr(self, role)
        return TrainingConfig(
            role=role,
            name=name,
            options=self.models.get(name, {}),
            front_end=self.front_end,
            schedule=self.data.train,
            robust_options=self.opinion if name == "second-opinion" else None,
            seed=self.seed,
        )

    def get_attack_config(self, group: str = "further") -> AttackConfig:
        sample = self.data.sample
        if group != "paper":
            return AttackConfig(eps=self.eps, window_count=sample.further, curve_window_count=sample.further)
        # The worst cases are measured on the same windows in every suite.
        curve_count = min(sample.attacked, sample.further)
        return AttackConfig(
            eps=self.eps,
            window_count=max(curve_count, self._scale_sample(sample.attacked)),
            curve_window_count=curve_count,
            sweep_eps=self.eps_sweep,
            sweep_window_count=self._scale_sample(curve_count),
        )

    def _scale_sample(self, count: int) -> int:
        return math.ceil(count * self.suites[self.suite].sample_fraction)

    def get_detector_options(self, name: str) -> Options:
        if name in NOIFI_FAMILY:
            keys = {"n_rand", "permute", "outlier", "scale_residual"}
            return self.model_dump(include=keys | {"noise_floor"} if name == "noifi" else keys)
        # `plain-cnn` is a fair baseline only if it trains on the same examples as `noifi-plus`.
        shared = self.samplers.get("probe", {}) if name in ("noifi-plus", "plain-cnn") else {}
        return {**shared, **self.baselines.get(name, {})}

    def list_attackers(self, defence: str) -> list[Attacker]:
        config = self.audits[self.audit]
        is_skipped = defence in self.suites[self.suite].skip_audits and config.detectors != "all"
        return [] if is_skipped and defence != GUARD else config.list_attackers(defence)


def read_params(path: Path = Path("params.yaml")) -> Params:
    return parse_params(read_yaml(path))


def parse_params(values: object) -> Params:
    params = parse_config(Params, values)
    for key, section in ("suite", params.suites), ("dataset", params.datasets), ("audit", params.audits):
        require_among(key, getattr(params, key), list(section))
    return params


def require_among(parameter: str, name: str, allowed: list[str]) -> None:
    if name not in allowed:
        raise NoifiError(f"{parameter}: unknown name {name!r} (allowed: {', '.join(allowed)})")


def read_yaml(path: Path) -> Any:
    try:
        # YAML 1.2, as DVC reads it. PyYAML would read 1e-5 as a string.
        return YAML(typ="safe").load(path)
    except YAMLError as error:
        raise NoifiError(f"{path} is not valid YAML: {error}") from None
