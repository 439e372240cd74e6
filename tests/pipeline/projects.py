"""Projects with tiny params, driven by the real `dvc`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from noifi.project.scaffold import init_project

ROOT = Path(__file__).parents[2]


def edit_params(project, edit, name="params.yaml"):
    """`edit` is a dict of top-level values, or a function that changes the params in place."""
    params = yaml.safe_load((project / name).read_text())
    edit(params) if callable(edit) else params.update(edit)
    (project / name).write_text(yaml.safe_dump(params, sort_keys=False))


def shrink_params(params):
    """Keep every attack of the default params, with few steps."""
    params.update(suite="full", target="cnn-small", baselines={"noisec": {}}, false_alarm_rate=0.1)
    params["eps_sweep"] = [0.1]
    params["benign_kinds"] = ["impulse"]
    params["samplers"].update(
        unet={"steps": 20},
        bottleneck={"epochs": 1},
        probe={"attacks": 6, "surrogates": 0, "examples": 60, "steps": 5},
    )
    params["opinion"] = {"epochs": 3}
    for attacks in params["attacks"].values():
        for name, options in attacks.items():
            if "steps" in options or name.startswith(("smallest", "ladder")):
                options["steps"] = 3
    params["attacks"]["paper"]["uap"] = {"windows": 4, "passes": 1}
    params["audits"]["small"]["universal"].update(against=["guard"], steps=2, batch=2)
    params["audits"]["small"].update(windows=2, steps=2, attacks={"selective": {}})
    simulated = params["datasets"]["simulated"]
    simulated["download"].update(recordings_per_class=16, subcarriers=4, packets=16)
    simulated["preprocess"].update(length=16)
    simulated["train"] = {"epochs": 8, "batch": 8, "rate": 0.003}
    simulated["sample"] = {"attacked": 6, "further": 4, "benign": 20}


def create_tiny_project(directory):
    init_project(directory, None)
    edit_params(directory, shrink_params)
    return directory


def run_command(project, *command, check=True, programs=Path(sys.executable).parent, **options):
    identity = {
        f"GIT_{role}_{field}": "test@example.com"
        for role in ("AUTHOR", "COMMITTER")
        for field in ("NAME", "EMAIL")
    }
    environment = {**os.environ, **identity, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    environment["DVC_SITE_CACHE_DIR"] = str(project.parent / "site-cache")
    result = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result


def list_executed_stages(result):
    return set(re.findall(r"Running stage '([^']+)'", result.stdout))


def run_dvc(project, *arguments):
    """Return the stages that the command executes."""
    return list_executed_stages(run_command(project, "dvc", *arguments))


def commit_all(project):
    run_command(project, "git", "add", "--all")
    run_command(project, "git", "commit", "--allow-empty", "--message", "step")


def read_metric_files(project):
    return {file.name: file.read_bytes() for file in (project / "metrics").iterdir()}


def write_recordings(directory):
    """Two classes of plain matrices, with equal file sizes and times."""
    import numpy as np

    rng = np.random.default_rng(0)
    for label in "sit", "walk":
        (directory / label).mkdir(parents=True)
        for index in range(8):
            np.save(directory / label / f"{index}.npy", rng.random((260, 30)) + np.arange(30))
            os.utime(directory / label / f"{index}.npy", (1e9, 1e9))
