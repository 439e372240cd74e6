"""Call the library as a user's script would, in a project whose stages have run: python library.py CALL."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import noifi

WINDOWS_DIRECTORY = Path("data/windows")
GUARD_DIRECTORY = "fitted-guard"


def fit_guard() -> None:
    params = _read_params()
    options = {"detector_options": params["samplers"]["probe"], "opinion_options": params["opinion"]}
    guard = noifi.Guard.fit(
        _load_classifier(), _load_windows("train"), _load_windows("calibration"), **options
    )
    guard.save(GUARD_DIRECTORY)


def check_windows() -> None:
    noifi.Guard.load(GUARD_DIRECTORY).check(_load_windows("train"))


def run_audit() -> None:
    report = noifi.audit(
        _load_classifier(),
        _load_windows("test"),
        _load_test_labels(),
        noifi.Guard.load(GUARD_DIRECTORY),
        **_read_attack_options(),
    )
    report.save("audit.html")


def compare_detectors() -> None:
    options = {"noifi-plus": _read_params()["samplers"]["probe"]}
    report = noifi.compare(
        _load_classifier(),
        _load_windows("train"),
        _load_windows("calibration"),
        _load_windows("test"),
        _load_test_labels(),
        detectors=["noifi-plus", "squeezing"],
        detector_options=options,
        **_read_attack_options(),
    )
    report.save("compare.html")


def _read_attack_options() -> dict[str, Any]:
    params = _read_params()
    audit_config = params["audits"][params["audit"]]
    return {
        "attacked": params["datasets"]["simulated"]["sample"]["attacked"],
        "audited": audit_config["windows"],
        "steps": audit_config["steps"],
        "attacks": {name: options for group in params["attacks"].values() for name, options in group.items()},
    }


def _load_test_labels() -> np.ndarray:
    return np.loadtxt(WINDOWS_DIRECTORY / "test.csv", int, delimiter=",", skiprows=1, usecols=0)


def _load_windows(split: str) -> np.ndarray:
    return np.load(WINDOWS_DIRECTORY / f"{split}.npy")


# These two functions import lazily, so that `check_windows` loads only the inference dependencies.
def _load_classifier() -> Any:
    from noifi.models.contract import load_network

    return load_network(Path("data/models/classifier.safetensors"))


def _read_params() -> dict[str, Any]:
    from ruamel.yaml import YAML

    return YAML(typ="safe").load(Path("params.yaml"))


if __name__ == "__main__":
    calls = {"fit": fit_guard, "check": check_windows, "audit": run_audit, "compare": compare_detectors}
    calls[sys.argv[1]]()
