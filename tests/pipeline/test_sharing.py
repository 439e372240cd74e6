import hashlib
import re
import shutil

import pytest
from projects import (
    ROOT,
    edit_params,
    list_executed_stages,
    read_metric_files,
    run_command,
    run_dvc,
)

# All tests that use `completed_project` share one xdist worker, so that it is built once.
pytestmark = pytest.mark.xdist_group("pipeline")


def clone_project(origin, name):
    run_command(origin.parent, "git", "clone", origin, name)
    return origin.parent / name


def read_results(project):
    files = project / "report.html", *(project / "data").glob("[!p]*/**/*")
    outputs = {file.relative_to(project): file.read_bytes() for file in files if file.is_file()}
    return outputs, read_metric_files(project)


def run_script(project, commands):
    """Run the shell `commands`, and return the stages that they execute."""
    return list_executed_stages(run_command(project, "sh", "-ec", commands))


def list_remote_objects(remote):
    return {file.parent.name + file.name for file in (remote / "files").rglob("*") if file.is_file()}


def test_outputs_with_csi_are_pushed_only_with_push_data(project, tmp_path):
    names = "windows/train.npy", "attacks/pgd/0.npy", "guard/guard.json"
    files = [*(project / "data" / name for name in names), next((project / "data/download").rglob("*.npy"))]
    csi_hashes = {hashlib.md5(file.read_bytes()).hexdigest() for file in files}
    for name in "private", "shared", "private-again":
        run_dvc(project, "remote", "add", name, tmp_path / name)

    run_dvc(project, "push", "--run-cache", "--remote", "private")
    edit_params(project, {"push_data": True})
    run_dvc(project, "repro", "--single-item", "share")
    run_dvc(project, "push", "--run-cache", "--remote", "shared")
    edit_params(project, {"push_data": False})
    run_dvc(project, "push", "--run-cache", "--remote", "private-again")

    assert csi_hashes <= list_remote_objects(tmp_path / "shared")
    for name in "private", "private-again":
        assert list_remote_objects(tmp_path / name)
        assert not csi_hashes & list_remote_objects(tmp_path / name)


@pytest.mark.slow
def test_colleague_pulls_results_and_experiments_as_documented(project, tmp_path):
    page = (ROOT / "docs/parameters.md").read_text().replace("/mnt/team/noifi", f"'{tmp_path / 'remote'}'")
    section = page.partition("## Sharing results")[2]
    push_results, push_experiment = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    pull, repro, apply_experiment, repeat_experiment = re.findall(
        r"`(dvc (?:pull|repro|exp) ?.*?)`", section
    )[:4]
    origin = tmp_path / "origin.git"
    run_command(tmp_path, "git", "init", "--bare", origin)
    run_command(project, "git", "remote", "add", "origin", origin)
    edit_params(project, {"push_data": True})
    run_dvc(project, "repro")

    run_script(project, push_results)
    repeat_clone = clone_project(origin, "repeating")
    apply_clone = clone_project(origin, "applying")
    assert run_script(repeat_clone, f"{pull} && {repro}") == {"check"}
    assert read_results(repeat_clone) == read_results(project)

    assert "score" in run_script(project, push_experiment)
    assert run_script(repeat_clone, repeat_experiment) == {"check", "metrics"}
    assert run_script(apply_clone, f"{apply_experiment} && {repro}") == {"check"}
    assert read_results(repeat_clone) == read_results(apply_clone) == read_results(project)

    shutil.rmtree(apply_clone / "recordings")
    assert run_script(apply_clone, "dvc repro --allow-missing") == set()
