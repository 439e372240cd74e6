"""Run the shell blocks of docs/walk-drift.md on synthetic recordings."""

import re
import shutil

import numpy as np
import pytest
from projects import ROOT, commit_all, edit_params, run_command, run_dvc, shrink_params
from tiny import CLASSES, make_windows

from noifi.project.scaffold import init_project

PAGE = (ROOT / "docs/walk-drift.md").read_text()
ALERT, EVALUATE, RECALIBRATE, FINE_TUNE, VERIFY, REDEPLOY = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
DRIFT_MESSAGE = "the static channel has drifted"


def write_recordings(directory, recording_count, seed, drift=0.0):
    """Write `recording_count` recordings of four windows per class, with the static shift `drift`."""
    windows, labels = make_windows(4 * recording_count * len(CLASSES), seed)
    windows = windows[:, 0] + drift * np.cos(np.arange(windows.shape[2]))[:, None]
    for label, name in enumerate(CLASSES):
        (directory / name).mkdir(parents=True)
        for index, recording in enumerate(np.split(windows[labels == label], recording_count)):
            np.save(directory / name / f"{index:02}.npy", np.hstack(recording).T)


def shrink_custom_params(params):
    shrink_params(params)
    params["opinion"] = {"epochs": 30}
    custom = params["datasets"]["custom"]
    custom["preprocess"].update(mode="sliding", length=32, stride=32)
    custom["train"] = {"epochs": 15, "batch": 16, "rate": 0.003}


def run_block(project, block):
    result = run_command(project, "bash", "-ec", block, check=False)
    return result.returncode, result.stdout + result.stderr


def read_scan_rate(output, name):
    return float(re.search(rf"^scan .*?{name} ([\d.]+)%", output, re.MULTILINE)[1])


@pytest.mark.slow
def test_walkthrough_restores_coverage_by_recalibration_and_by_fine_tuning(tmp_path):
    write_recordings(tmp_path / "recordings", 24, seed=0)
    for seed, (name, count) in enumerate({"today": 4, "labelled": 24, "held-out": 4}.items(), start=1):
        write_recordings(tmp_path / name, count, seed, drift=0.03)
    project = tmp_path / "project"
    init_project(project, tmp_path / "recordings")
    edit_params(project, shrink_custom_params)
    run_dvc(project, "repro", "guard")
    commit_all(project)

    exit_code, output = run_block(project, ALERT)
    assert exit_code == 1 and DRIFT_MESSAGE in output and " drifted " in output, output
    exit_code, output = run_block(project, EVALUATE)
    assert read_scan_rate(output, "accuracy") > 90 and read_scan_rate(output, "coverage") < 10, output
    for repair in RECALIBRATE, FINE_TUNE:
        shutil.rmtree(tmp_path / "candidate", ignore_errors=True)
        exit_code, output = run_block(project, repair)
        assert exit_code == 0, output
        _, output = run_block(project, VERIFY)
        assert "packets evaluated" in output and DRIFT_MESSAGE not in output, output
        assert read_scan_rate(output, "accuracy") > 90 and read_scan_rate(output, "coverage") > 60, output
    exit_code, output = run_block(project, REDEPLOY)
    assert exit_code == 0 and "drift monitor" in output, output
