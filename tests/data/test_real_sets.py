import shutil
import tarfile

import pytest

from noifi.data.custom.suggest import suggest_custom_options
from noifi.data.dataset import SPLITS


def count_split_windows(dataset):
    return [len(dataset.split(split)) for split in SPLITS]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("esp32-har", [245, 50, 105, 105]),
        pytest.param("wiar", [1045, 190, 285, 380], marks=pytest.mark.slow),
        pytest.param("esp32-people", [904, 169, 244, 330], marks=pytest.mark.slow),
        pytest.param("fsdd", [1860, 330, 510, 300], marks=pytest.mark.slow),
    ],
)
def test_mirrored_dataset_matches_digest_and_split_sizes(
    project, mirror_directory, monkeypatch, name, expected
):
    monkeypatch.setenv("NOIFI_MIRROR", str(mirror_directory))
    project.download(name)
    assert count_split_windows(project.preprocess(name)) == expected


def test_pneumoniamnist_subset_loads(project, mirror_directory):
    shutil.copyfile(
        mirror_directory / "pneumoniamnist-28-subset.npz", project.recordings / "pneumoniamnist_64.npz"
    )
    project.download("pneumoniamnist", digest=None)
    dataset = project.preprocess("pneumoniamnist")
    assert dataset.shape == (1, 28, 28)
    assert set(dataset.split("calibration").labels) == {0, 1}


def test_atheros_recordings_load_with_suggested_options(project, mirror_directory):
    with tarfile.open(mirror_directory / "atheros-objects.tar.gz") as tar:
        tar.extractall(project.recordings, filter="data")
    options, _ = suggest_custom_options(project.recordings)
    project.download("custom")
    dataset = project.preprocess("custom", **options)
    table = project.read_window_table()
    assert (dataset.classes, dataset.shape) == (["casserole", "dish", "grater", "thermos"], (1, 224, 32))
    assert table.recording.str.contains("/test/").equals(table.split == "test")
