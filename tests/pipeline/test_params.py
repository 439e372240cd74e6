"""Validation of params.yaml, and what each suite selects."""

import pytest
import yaml
from projects import ROOT

from noifi import NoifiError
from noifi.core.settings import validate_options
from noifi.detectors.contract import resolve_detector_class
from stages.check import check_params
from stages.common.params import parse_params
from stages.detectors import get_detector_config

DEFAULTS = yaml.safe_load((ROOT / "params.yaml").read_text())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_rand": "ten"}, "n_rand: Input should be a valid integer"),
        ({"n_rand": 0}, "n_rand: .*greater than or equal to 1"),
        ({"n_rand": 1, "outlier": "knn"}, "n_rand: the outlier score knn needs at least 2"),
        ({"nrand": 5}, r"nrand: unknown parameter \(allowed: suite"),
        ({"sampler": "pca"}, r"sampler: unknown name 'pca' \(allowed: bottleneck, dct"),
        ({"dataset": "wair"}, "dataset: unknown name 'wair'.*wiar"),
        ({"suite": "all"}, r"suite: unknown name 'all' \(allowed: core, full"),
        ({"permute": "rows"}, "permute: Input should be 'entries' or 'packets'"),
        ({"eps": 5}, "eps.0: Input should be less than 1"),
        ({"baselines": {"noisec": {"k": 1}}}, "baselines.noisec.k: unknown parameter"),
        ({"guard": "noifi", "sampler": "svd"}, "guard: the sampler svd cannot be exported"),
    ],
)
def test_invalid_param_error_lists_allowed_values(change, message):
    with pytest.raises(NoifiError, match=message):
        check_params(parse_params(DEFAULTS | change))


def test_core_suite_keeps_paper_protocol_and_guard_audits():
    core = parse_params(DEFAULTS)

    assert core.suite == "core"
    assert {"fgsm", "bim", "pgd", "uap", "lookalike", "smallest-l2"} <= set(core.attack_groups)
    assert {"noisec", "magnet", "artifacts", "manda"} <= set(core.detectors)
    assert {"impulse", "burst", "gaussian-0.05"} <= set(core.scoring_config.noise_types)
    assert core.list_attackers("guard") == ["informed", "universal"]
    assert core.list_attackers("noifi") == []


def test_core_suite_runs_what_user_requests_explicitly():
    params = parse_params(DEFAULTS | {"guard": "mahalanobis", "benign_kinds": ["gain-step"], "audit": "full"})

    assert "mahalanobis" in params.detectors
    assert "gain-step" in params.scoring_config.noise_types
    assert params.list_attackers("noifi") == ["informed", "adaptive", "universal", "transfer"]


def test_full_suite_skips_nothing():
    full = parse_params(DEFAULTS | {"suite": "full"})

    assert len(full.attack_groups) == 21
    assert full.baseline_detectors[-7:] == list(DEFAULTS["baselines"])
    assert full.list_attackers("noifi") == ["informed", "adaptive"]


@pytest.mark.parametrize("name", ["noifi", "noifi-paper", "noifi-one-pass", "noifi-plus"])
def test_pipeline_and_library_have_same_detector_defaults(name):
    library_defaults = validate_options(resolve_detector_class(name), {}, name)

    assert get_detector_config(parse_params(DEFAULTS), name).options == library_defaults
