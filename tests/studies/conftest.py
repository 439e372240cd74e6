import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from studies.__main__ import app

sys.path.append(str(Path(__file__).parents[1] / "pipeline"))
from projects import create_tiny_project, edit_params


def shrink_declarations(declarations):
    declarations.update(threads=1, dataset="simulated")
    # Enough for the classifier to be far above chance.
    declarations["sizes"] = {"small": {"data.download.recordings_per_class": 40, "data.train.epochs": 8}}
    declarations["shared"]["attacks"] = {"paper": {"fgsm": {}}}
    declarations["compare"]["params"]["attacks"] = {"paper": {"fgsm": {}, "smallest": {"steps": 5}}}


@pytest.fixture(scope="session")
def shared_project(tmp_path_factory):
    directory = create_tiny_project(tmp_path_factory.mktemp("studies") / "project")
    edit_params(directory, shrink_declarations, "studies/params.yaml")
    return directory


@pytest.fixture
def study_project(shared_project, monkeypatch):
    """A tiny project whose result cache is kept from test to test."""
    monkeypatch.chdir(shared_project)
    return shared_project


@pytest.fixture
def fresh_project(shared_project, tmp_path, monkeypatch):
    def list_ignored(directory, names):
        return {shared_project: ["data"], shared_project / "studies": ["results"]}.get(Path(directory), [])

    monkeypatch.chdir(shutil.copytree(shared_project, tmp_path / "project", ignore=list_ignored))
    return tmp_path / "project"


@pytest.fixture
def run_studies():
    """Run `python -m studies` in this process, and return its standard error."""

    def invoke_command(*arguments, exit_code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.stderr

    return invoke_command
