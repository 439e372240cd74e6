"""The user's recordings: DVC tracks them, and never deletes or commits them."""

import pytest
from projects import commit_all, edit_params, list_executed_stages, run_command, run_dvc, write_recordings


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*.npy")}


def test_recordings_in_data_raw_survive_and_swapped_labels_rerun(new_project):
    recordings = new_project / "data/raw"
    write_recordings(recordings)
    original = read_files(recordings)

    run_dvc(new_project, "exp", "run", "-Sdataset=custom", "-Srecordings=data/raw", "preprocess")
    assert read_files(recordings) == original

    for source, target in ("sit", "swap"), ("walk", "sit"), ("swap", "walk"):
        (recordings / source).rename(recordings / target)
    assert run_dvc(new_project, "repro", "preprocess") == {"download", "preprocess"}


@pytest.mark.parametrize("path", ["data/download", "data/windows/mine"])
def test_recordings_inside_output_are_rejected_before_deletion(new_project, path):
    write_recordings(new_project / path)
    original = read_files(new_project / path)

    edit_params(new_project, {"dataset": "custom", "recordings": path})

    result = run_command(new_project, "dvc", "repro", check=False)

    assert result.returncode != 0
    assert read_files(new_project / path) == original


@pytest.mark.slow
def test_temporary_experiment_reads_current_recordings_and_commits_none(new_project):
    write_recordings(new_project / "my data")
    command = "dvc", "exp", "run", "--temp", "-Sdataset=custom", "-Srecordings='my data'", "preprocess"

    first = run_command(new_project, *command)
    (new_project / "my data/walk").rename(new_project / "my data/run")
    second = run_command(new_project, *command)

    assert list_executed_stages(second) == {"check", "download", "preprocess"}
    assert "\nwalk" in first.stdout and "\nrun " in second.stdout
    committed = run_command(new_project, "git", "log", "--all", "--name-only", "--format=").stdout
    assert "dvc.lock" in committed and "my data" not in committed


@pytest.mark.slow
def test_manifest_outside_recordings_is_tracked(new_project):
    write_recordings(new_project / "recordings")
    lines = [f"{label}/{index}.npy,{label}" for label in ("sit", "walk") for index in range(8)]
    (new_project / "labels.csv").write_text("\n".join(["file,label", *lines]))
    edit_params(new_project, {"dataset": "custom"})
    edit_params(
        new_project,
        lambda params: params["datasets"]["custom"]["preprocess"].update(manifest="../labels.csv"),
    )
    commit_all(new_project)
    run_dvc(new_project, "repro", "preprocess")

    (new_project / "labels.csv").write_text("\n".join(["file,label", *lines]).replace(",walk", ",run"))

    assert "\nrun " in run_command(new_project, "dvc", "repro", "preprocess").stdout


def test_linked_directory_must_be_declared(new_project, tmp_path):
    write_recordings(tmp_path / "elsewhere")
    (new_project / "recordings/day-1").symlink_to(tmp_path / "elsewhere")
    edit_params(new_project, {"dataset": "custom"})

    result = run_command(new_project, "python", "-m", "stages", "check", check=False)

    assert "does not follow the link recordings/day-1; add that path" in result.stderr
