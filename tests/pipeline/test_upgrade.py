"""`noifi upgrade`, on a project as `noifi init` wrote it at 56bb666."""

import shutil

import pytest
import yaml
from projects import ROOT, edit_params, run_command, run_dvc

from noifi import NoifiError
from noifi.project.upgrade import upgrade_project

USER_STAGE = """stages:
  # Counts the test windows.
  count:
    cmd: wc -l data/windows/test.csv > count.txt
    deps: [data/windows, data/plan/code.txt]
    outs: [count.txt]
"""


@pytest.fixture
def old_project(new_project):
    def remove_new_keys(params):
        for key in "suite", "suites", "push_data":
            del params[key]
        params["n_rand"] = 7

    edit_params(new_project, remove_new_keys)
    (new_project / "constraints.txt").write_text("my-library==1.0\n")
    shutil.rmtree(new_project / "studies/measures")
    pipeline = (ROOT / "tests/fixtures/project-56bb666/dvc.yaml.txt").read_text()
    (new_project / "dvc.yaml").write_text(pipeline.replace("stages:\n", USER_STAGE))
    (new_project / "src/noifi/detectors/mine.py").write_text("METHOD = 'mine'\n")
    return new_project


def test_old_project_stops_until_upgraded_and_keeps_user_changes(old_project):
    stopped = run_command(old_project, "python", "-m", "stages", "plan", check=False)
    assert stopped.returncode == 1
    assert stopped.stderr.count("\n") == 1 and "`noifi upgrade`" in stopped.stderr

    run_command(old_project, "noifi", "upgrade")

    params = yaml.safe_load((old_project / "params.yaml").read_text())
    assert (params["suite"], params["n_rand"], params["push_data"]) == ("full", 7, False)
    assert (old_project / "constraints.txt").read_text().startswith("my-library==1.0\n")
    assert (old_project / "src/noifi/detectors/mine.py").is_file()
    assert run_dvc(old_project, "repro", "count") == {"check", "download", "preprocess", "count"}
    assert upgrade_project(old_project) == ["The project matches the installed noifi. Run `dvc repro`."]


def test_upgrade_merges_top_level_params_of_pipeline(old_project):
    pipeline = old_project / "dvc.yaml"
    pipeline.write_text(f"params: [mine.yaml]\n{pipeline.read_text()}")

    upgrade_project(old_project)
    upgrade_project(old_project)

    assert yaml.safe_load(pipeline.read_text())["params"] == ["stages/exp-show.yaml", "mine.yaml"]


def test_stage_name_conflict_stops_upgrade_before_any_write(old_project):
    pipeline = old_project / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace("  count:", "  share:"))
    original = (old_project / "params.yaml").read_bytes()

    with pytest.raises(NoifiError, match="your stage 'share' has the name of a built-in stage"):
        upgrade_project(old_project)
    assert (old_project / "params.yaml").read_bytes() == original


def test_other_installed_source_stops_stages(new_project):
    constraints = new_project / "constraints.txt"
    constraints.write_text(constraints.read_text().replace("sha256:", "sha256:0"))

    assert (
        "`noifi upgrade`"
        in run_command(new_project, "python", "-m", "stages", "download", check=False).stderr
    )
