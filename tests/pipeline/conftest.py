import shutil

import pytest
from projects import commit_all, create_tiny_project, run_command


@pytest.fixture(scope="session")
def completed_project(tmp_path_factory):
    """A committed project after one `dvc repro`. Tests that change anything take `project`."""
    directory = create_tiny_project(tmp_path_factory.mktemp("completed") / "project")
    run_command(directory, "dvc", "repro")
    commit_all(directory)
    return directory


@pytest.fixture
def project(completed_project, tmp_path):
    return shutil.copytree(completed_project, tmp_path / "project")


@pytest.fixture
def new_project(tmp_path):
    directory = create_tiny_project(tmp_path / "project")
    commit_all(directory)
    return directory
