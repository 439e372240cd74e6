import shutil
import signal
from pathlib import Path

import pytest
import yaml
from projects import (
    create_tiny_project,
    read_metric_files,
    run_command,
    run_dvc,
)

# All tests that use `completed_project` share one xdist worker, so that it is built once.
pytestmark = pytest.mark.xdist_group("pipeline")


def run_until_killed(project, log_file):
    """Run `dvc repro`, and return whether it was killed in a stage that `log_file` does not list yet."""
    log_file.touch()
    variables = f"PYTHONPATH={Path(__file__).parent / 'killer'}", f"KILLED_STAGES={log_file}"
    # In a new session, the process group contains DVC and its stage but not pytest.
    result = run_command(project, "env", *variables, "dvc", "repro", check=False, start_new_session=True)
    assert result.returncode in (0, -signal.SIGKILL), result.stdout[-2000:] + result.stderr[-2000:]
    return result.returncode != 0


def list_temporary_paths(project):
    return list(project.rglob(".*.partial"))


def read_locked_stages(project):
    """Return each stage's command, and the hashes of its dependencies and outputs."""
    return yaml.safe_load((project / "dvc.lock").read_bytes())["stages"]


def test_repro_recovers_from_kill_in_metrics_stage(project, completed_project, tmp_path):
    shutil.rmtree(project / "metrics")

    assert run_until_killed(project, tmp_path / "killed")
    assert list_temporary_paths(project) and "data/scores" in (project / ".dvc/tmp/rwlock").read_text()

    assert run_dvc(project, "repro") == {"metrics"}
    assert read_metric_files(project) == read_metric_files(completed_project)
    assert not list_temporary_paths(project)


@pytest.mark.slow
def test_repro_killed_in_every_stage_matches_uninterrupted_run(completed_project, tmp_path):
    project = create_tiny_project(tmp_path / "project")
    log_file = tmp_path / "killed"

    while run_until_killed(project, log_file):
        assert list(project.rglob(".*.partial"))

    stages = read_locked_stages(completed_project)
    killed_commands = [f"python {command}" for command in log_file.read_text().splitlines()]
    assert sorted(killed_commands) == sorted(stage["cmd"] for stage in stages.values())
    assert read_metric_files(project) == read_metric_files(completed_project)
    assert not list_temporary_paths(project)
    assert read_locked_stages(project) == stages


@pytest.mark.slow
def test_deleting_lock_file_does_not_retrain(project, completed_project):
    (project / "dvc.lock").unlink()

    assert run_dvc(project, "repro") == {"check", "example", "metrics"}
    assert read_metric_files(project) == read_metric_files(completed_project)
    assert read_locked_stages(project) == read_locked_stages(completed_project)
