import numpy as np
import pytest

from noifi.core.errors import NoifiError
from noifi.data.dataset import SPLITS, Dataset
from noifi.data.windowing.collection import Collection, Recording
from noifi.data.windowing.store import store_windows
from tests.data.conftest import WINDOWS

random = np.random.default_rng(0).random


def make_recordings(count, window_count=1, prefix="", **split_fields):
    """Return `count` recordings for each of two classes, with 8-packet windows that overlap by 50%."""
    return [
        Recording(
            f"{prefix}{label}{index}",
            label,
            random((window_count, 1, 4, 8)),
            np.arange(window_count) * 4,
            **split_fields,
        )
        for label in "ab"
        for index in range(count)
    ]


@pytest.fixture
def store_recordings(project):
    def store_and_read_table(recordings, seed=0):
        store_windows("test", Collection("ab", recordings), WINDOWS, seed)
        return project.read_window_table()

    return store_and_read_table


def count_split_recordings(table):
    return [table[table.split == split].recording.nunique() for split in SPLITS]


def test_split_proportions_are_55_10_15_20_by_recording(store_recordings, project):
    recordings = make_recordings(20, window_count=3)
    table = store_recordings(recordings)
    assert (
        count_split_recordings(table[table.label == 0])
        == count_split_recordings(table[table.label == 1])
        == [11, 2, 3, 4]
    )
    assert table.groupby("recording").split.nunique().max() == 1
    assert set(table[table.independent].start) == {0, 8}
    assert Dataset.open(WINDOWS).split_by == "recording"
    np.testing.assert_array_equal(project.load_window("b7", 4), recordings[27].windows[1].astype(np.float32))


@pytest.mark.parametrize("count", range(4, 10))
def test_few_recordings_fill_every_split(store_recordings, count):
    assert min(count_split_recordings(store_recordings(make_recordings(count)))) >= 2


def test_split_depends_only_on_seed(store_recordings):
    recordings = make_recordings(20)
    assert store_recordings(recordings).equals(store_recordings(recordings))
    assert not store_recordings(recordings).equals(store_recordings(recordings, seed=1))


def test_predefined_split_is_kept(store_recordings):
    table = store_recordings(make_recordings(16) + make_recordings(1, prefix="held ", split="test"))
    assert count_split_recordings(table) == [22, 4, 6, 2]
    assert set(table[table.split == "test"].recording) == {"held a0", "held b0"}
    assert Dataset.open(WINDOWS).split_by == "the given test set"


def test_single_recording_is_split_by_time_with_gaps(store_recordings, capsys):
    table = store_recordings(make_recordings(1, window_count=49))
    segments = table[table.label == 0].groupby("split").start.agg(["min", "max", "size"]).loc[list(SPLITS)]
    assert segments["size"].tolist() == [22, 4, 6, 8]
    assert (segments["min"].to_numpy()[1:] - segments["max"].to_numpy()[:-1]).tolist() == [16, 16, 16]
    assert "split in time" in capsys.readouterr().out
    assert Dataset.open(WINDOWS).split_by == "time"


def test_group_split_keeps_groups_intact_and_covers_all_classes(store_recordings):
    recordings = [
        recording for person in "pqrs" for recording in make_recordings(2, prefix=person, group=person)
    ]
    recordings += [make_recordings(1, prefix=person, group=person)[0] for person in "tuv"]
    table = store_recordings(recordings)
    assert table.groupby(table.recording.str[0]).split.nunique().max() == 1
    assert table.groupby("split").label.nunique().tolist() == [2, 2, 2, 2]
    assert Dataset.open(WINDOWS).split_by == "group"


def test_duplicates_and_constant_windows_are_reported_and_excluded(store_recordings, capsys):
    recordings = make_recordings(4)
    recordings += [
        Recording("copy", "b", recordings[0].windows),
        Recording("flat", "a", np.ones((1, 1, 4, 8))),
    ]
    assert len(store_recordings(recordings)) == 8
    output = capsys.readouterr().out
    assert "copy = a0 (different class)" in output
    assert "flat at packet 0" in output
    assert "false alarm rate: 33.33%, from 2 non-overlapping calibration windows" in output


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        (make_recordings(3), "too little data: class 'a' has no window for validation"),
        (make_recordings(1, window_count=9), "shorter sliding windows"),
        (
            make_recordings(5, group="p") + make_recordings(5, prefix="q", group="q"),
            "require one group each, but there are 2",
        ),
        (
            make_recordings(5, group="p") + make_recordings(1, prefix="x", group="p", split="test"),
            "group 'p' occurs in",
        ),
        ([Recording("bad", "a", np.full((1, 1, 4, 8), np.inf))], "bad contains NaN or infinite"),
        (
            [*make_recordings(4), Recording("odd", "a", random((1, 1, 5, 8)))],
            r"odd: window shape \(1, 5, 8\)",
        ),
        ([Recording("odd", "c", random((1, 1, 4, 8)))], "odd: unknown class 'c'"),
        (
            [*make_recordings(4), Recording("odd", "a", random((1, 1, 4, 8)), phases=random((1, 1, 4, 8)))],
            "odd: `phases` must match",
        ),
        ([], "no usable window"),
    ],
)
def test_invalid_data_raises_and_writes_nothing(store_recordings, recordings, message):
    with pytest.raises(NoifiError, match=message):
        store_recordings(recordings)
    assert not list(WINDOWS.parent.iterdir())
