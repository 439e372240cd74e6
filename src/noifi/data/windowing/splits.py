"""Stratified assignment of recordings and groups to the four splits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from noifi.core.errors import NoifiError
from noifi.core.seeds import make_rng
from noifi.data.dataset import SPLITS, UNENROLLED
from noifi.data.windowing.collection import REPLACEMENT_TEST

SPLIT_PERCENTAGES = dict(zip(SPLITS, (55, 10, 15, 20), strict=True))
MIN_WINDOWS_FOR_ONE_PERCENT = 99
_UNUSED = ""
_MAX_GROUP_ATTEMPTS = 200


def assign_splits(table: pd.DataFrame, classes: list[str], seed: int, held_out: str | None) -> pd.DataFrame:
    """Return the retained rows of `table`, with the final `split` and a new `independent` column.

    `table` has one row per window, with the columns `recording`, `label`, `start`, `span`, `split`, `group`
    and `stratum`. If `held_out` is set, the test split need not contain every class.
    """
    if held_out and not (table["split"].isin(["test", REPLACEMENT_TEST])).any():
        raise NoifiError(f"hold_out: the test split is empty when split by {held_out}")
    split_counts = table[table["split"] != UNENROLLED].groupby("group")["split"].nunique()
    if (split_counts > 1).any():
        raise NoifiError(
            f"group {split_counts.idxmax()!r} occurs in more than one predefined split; "
            "move its recordings into one, or set `split_by` to recording"
        )
    pool = table[table["split"] == "train"]
    split_names = [split for split in SPLITS if split == "train" or not (table["split"] == split).any()]
    has_mixed_groups = (pool.groupby("group")["stratum"].nunique() > 1).any()
    table = table.copy()
    if has_mixed_groups:
        table.loc[pool.index, "split"] = _split_mixed_groups(pool, split_names, seed)
    else:
        for stratum, members in pool.groupby("stratum"):
            generator = make_rng(seed, "split", stratum)
            table.loc[members.index, "split"] = _split_stratum(members, split_names, generator, classes)
    if (table["split"] == REPLACEMENT_TEST).any():
        table["split"] = table["split"].replace({"test": _UNUSED, REPLACEMENT_TEST: "test"})
    table = table[table["split"] != _UNUSED]
    _require_every_class(table, classes, SPLITS[:-1] if held_out else SPLITS)
    return table.assign(independent=_mark_independent_windows(table))


def describe_split(table: pd.DataFrame, has_predefined_test: bool) -> str:
    """Return the split criterion of a `table` from `assign_splits`, for `Dataset.split_by`."""
    if (table.groupby("recording")["split"].nunique() > 1).any():
        return "time"
    if has_predefined_test:
        return "the given test set"
    return "recording" if (table["group"] == table["recording"]).all() else "group"


def _split_stratum(
    members: pd.DataFrame, split_names: list[str], generator: np.random.Generator, classes: list[str]
) -> pd.Series:
    group_count = members["group"].nunique()
    if group_count >= len(split_names):
        return _assign_groups(members["group"], split_names, generator)
    name = classes[members["label"].mode()[0]]
    if (members["group"] != members["recording"]).any():
        raise _make_group_count_error(f"class {name!r} has {group_count}", split_names)
    split = pd.concat(_split_by_time(windows, split_names) for _, windows in members.groupby("recording"))
    if split.nunique() > 1:
        print(
            f"{name}: too few recordings ({group_count}) for a split by recording, so each is split in time"
        )
    return split


def _split_mixed_groups(pool: pd.DataFrame, split_names: list[str], seed: int) -> pd.Series:
    if pool["group"].nunique() < len(split_names):
        raise _make_group_count_error(f"there are {pool['group'].nunique()}", split_names)
    generator = make_rng(seed, "split", "groups")
    # A group may lack some classes, so resample until every split contains every class.
    for _ in range(_MAX_GROUP_ATTEMPTS):
        split = _assign_groups(pool["group"], split_names, generator)
        if (pool.groupby(split)["label"].nunique() == pool["label"].nunique()).all():
            break
    return split


def _assign_groups(groups: pd.Series, split_names: list[str], generator: np.random.Generator) -> pd.Series:
    order = generator.permutation(np.asarray(groups.unique()))
    return groups.map(
        dict(zip(order, np.repeat(split_names, _compute_split_sizes(len(order), split_names)), strict=True))
    )


def _split_by_time(windows: pd.DataFrame, split_names: list[str]) -> pd.Series:
    """Split one recording into consecutive segments, separated by at least one window span."""
    stride = np.diff(windows["start"]).min(initial=2 * windows["span"].iloc[0])
    gap_window_count = int(np.ceil(2 * windows["span"].iloc[0] / stride)) - 1
    usable_count = len(windows) - gap_window_count * (len(split_names) - 1)
    if usable_count < len(split_names):
        return windows["split"]
    split: list[str] = []
    for split_name, size in zip(split_names, _compute_split_sizes(usable_count, split_names), strict=True):
        split += [split_name] * size + [_UNUSED] * gap_window_count
    return pd.Series(split[: len(windows)], index=windows.index)


def _compute_split_sizes(count: int, split_names: list[str]) -> np.ndarray:
    """Divide `count` in proportion to `SPLIT_PERCENTAGES`, with at least one item per split."""
    ends = np.cumsum([SPLIT_PERCENTAGES[split_name] for split_name in split_names])
    sizes = np.diff(np.round(ends * count / ends[-1]).astype(int), prepend=0)
    for empty_index in np.flatnonzero(sizes == 0):
        sizes[np.argmax(sizes)] -= 1
        sizes[empty_index] = 1
    return sizes


def _mark_independent_windows(table: pd.DataFrame) -> list[bool]:
    """Return a mask that greedily selects non-overlapping windows within each recording."""
    next_start: dict[str, int] = {}
    is_independent = []
    for recording, start, span in zip(table["recording"], table["start"], table["span"], strict=True):
        is_independent.append(start >= next_start.get(recording, 0))
        if is_independent[-1]:
            next_start[recording] = start + span
    return is_independent


def _require_every_class(table: pd.DataFrame, classes: list[str], splits: Sequence[str]) -> None:
    if len(classes) < 2:
        raise NoifiError(f"a classifier requires at least two classes, got {classes}")
    for label, name in enumerate(classes):
        members = table[table["label"] == label]
        if "test" not in splits and set(members["split"]) == {"test"}:
            raise NoifiError(f"hold_out: no training recording remains for class {name!r}")
        missing_splits = [split for split in splits if not (members["split"] == split).any()]
        if missing_splits:
            raise NoifiError(
                f"too little data: class {name!r} has no window for {', '.join(missing_splits)} "
                f"(recordings: {members['recording'].nunique()}, windows: {len(members)}). Give each class "
                f"at least {len(SPLITS)} recordings or groups, with some in every predefined split, "
                "or cut long recordings into shorter sliding windows"
            )


def _make_group_count_error(count_description: str, split_names: list[str]) -> NoifiError:
    return NoifiError(
        f"too little data: {', '.join(split_names)} require one group each, but {count_description}; "
        "record more groups, or set `split_by` to recording and list a test group in `hold_out`"
    )
