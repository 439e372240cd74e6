"""The `hold_out` and `unenrolled` options of the `custom` dataset."""

import numpy as np
import pytest

from noifi.core.errors import NoifiError
from noifi.data.dataset import NO_CLASS, SPLITS

PATTERN = r"day(?P<group>\d)?_(?P<label>[a-z]+)_"


@pytest.fixture
def preprocess_custom(project):
    """Write recordings of three people on three days (cy has no day 3), and return a stage runner."""
    rng = np.random.default_rng(0)
    for day, people in {1: "ann bo cy", 2: "ann bo cy", 3: "ann bo"}.items():
        for person in people.split():
            for repetition in range(2):
                np.save(project.recordings / f"day{day}_{person}_{repetition}.npy", rng.random((40, 1, 6)))

    def run_stages(**options):
        project.download("custom")
        return project.preprocess("custom", **{"pattern": PATTERN, "length": 8} | options)

    return run_stages


def get_days(dataset, *splits):
    return {name[:4] for split_name in splits for name in dataset.split(split_name).recordings}


def test_held_out_group_forms_test_split_despite_missing_class(preprocess_custom, project):
    dataset = preprocess_custom(hold_out=[3])
    assert (get_days(dataset, "test"), get_days(dataset, *SPLITS[:3])) == ({"day3"}, {"day1", "day2"})
    assert dataset.split_by == "group (3 held out)"
    table = project.read_window_table()
    assert table.groupby("recording").split.nunique().max() == 1
    assert table.groupby("split").label.nunique()[list(SPLITS)].tolist() == [3, 3, 3, 2]


def test_held_out_group_replaces_predefined_test_split(preprocess_custom, project):
    (project.recordings / "test").mkdir()
    (project.recordings / "day1_ann_0.npy").rename(project.recordings / "test/day1_ann_0.npy")
    assert get_days(preprocess_custom(hold_out="3"), "test") == {"day3"}


def test_unenrolled_people_are_excluded_from_classes_and_splits(preprocess_custom, project):
    dataset = preprocess_custom(unenrolled=["ann"], hold_out=[3])
    unenrolled = dataset.load_unenrolled()
    assert dataset.classes == ["bo", "cy"]
    assert not project.read_window_table().recording.str.contains("ann").any()
    assert (len(set(unenrolled.recordings)), set(unenrolled.labels)) == (6, {NO_CLASS})
    expected = np.load(project.recordings / unenrolled.recordings[0])[:8, 0].T
    np.testing.assert_allclose(unenrolled.windows[0, 0], expected, rtol=1e-6)
    assert preprocess_custom().load_unenrolled() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hold_out": [4]}, r"hold_out: unknown name '4' \(allowed: '1', '2', '3'\)"),
        ({"hold_out": [1], "pattern": "_(?P<label>[a-z]+)_"}, "no recording has a group"),
        ({"hold_out": [3], "pattern": r"(?P<group>3)?_(?P<label>[a-z]+)_"}, "day1_ann_0.npy has no group"),
        (
            {"hold_out": ["ann"], "pattern": "_(?P<group>(?P<label>[a-z]+))_"},
            "no training recording remains for class 'ann'",
        ),
        (
            {"hold_out": ["ann"], "unenrolled": ["ann"], "pattern": "_(?P<group>(?P<label>[a-z]+))_"},
            "the test split is empty",
        ),
        ({"split_by": "group"}, "list a test group in `hold_out`"),
        ({"unenrolled": ["di"]}, "unenrolled: unknown name 'di'"),
        ({"unenrolled": ["ann", "bo"]}, "at least two classes"),
    ],
)
def test_invalid_options_raise(preprocess_custom, options, message):
    with pytest.raises(NoifiError, match=message):
        preprocess_custom(**options)
