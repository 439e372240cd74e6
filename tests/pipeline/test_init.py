import sys

import numpy as np
import pytest
import yaml
from projects import (
    ROOT,
    edit_params,
    run_command,
    shrink_params,
)

from noifi.core.errors import NoifiError
from noifi.project.scaffold import init_project


def test_init_commits_project_configured_for_recordings(tmp_path):
    rng = np.random.default_rng(0)
    for label in "sit", "walk":
        (tmp_path / "my data" / label).mkdir(parents=True)
        for index in range(3):
            np.save(tmp_path / "my data" / label / f"{index}.npy", rng.random((3000, 30)))
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "notes.txt").write_text("mine")

    lines = init_project(tmp_path / "lab", tmp_path / "my data")

    params = yaml.safe_load((tmp_path / "lab" / "params.yaml").read_text())
    assert (params["dataset"], params["recordings"]) == ("custom", str(tmp_path / "my data"))
    assert params["suite"] == "full"
    assert params["datasets"]["custom"]["preprocess"]["mode"] == "sliding" and "slide" in " ".join(lines)
    assert run_command(tmp_path / "lab", "git", "status", "--short").stdout == "?? notes.txt\n"


def test_init_rejects_existing_params_file(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")

    with pytest.raises(NoifiError, match=r"already holds params\.yaml"):
        init_project(tmp_path, None)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("params.yaml", "mine")]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_clean_install_runs_init_repro_and_scan(tmp_path, source):
    """Needs the package registry."""
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(ROOT, sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
    run_command(tmp_path, sys.executable, "-m", "venv", "env")
    bin_directory = tmp_path / "env" / "bin"
    project = tmp_path / "lab"
    run_command(
        tmp_path,
        bin_directory / "pip",
        "install",
        "--constraint",
        ROOT / "constraints.txt",
        package,
    )

    run_command(tmp_path, bin_directory / "noifi", "init", project)
    edit_params(project, shrink_params)
    run_command(project, bin_directory / "dvc", "repro", programs=bin_directory)
    recording = next((project / "data/download").rglob("*.npy"))
    result = run_command(
        project, bin_directory / "noifi", "scan", "data/guard", recording, "--json", check=False
    )

    assert result.returncode in (0, 1) and '"adversarial"' in result.stdout


def test_project_methods_are_discovered_without_copying_package(tmp_path):
    init_project(tmp_path / "lab", None)
    (tmp_path / "lab/src/noifi/detectors/my_own.py").write_text("METHOD = 'mine'")
    program = "from noifi.core.methods import find_method; print(find_method('detectors', 'my-own'))"

    assert run_command(tmp_path / "lab", "python", "-c", program).stdout == "mine\n"
    assert len(list((tmp_path / "lab").rglob("*.py"))) == 4
