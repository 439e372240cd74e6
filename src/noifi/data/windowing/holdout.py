"""The `hold_out` and `unenrolled` options, which exclude whole groups or classes from training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator, Field

from noifi.core.errors import NoifiError
from noifi.data.dataset import UNENROLLED
from noifi.data.windowing.collection import Collection, Recording


def _as_list(names: object) -> object:
    if names is None:
        return []
    return [names] if isinstance(names, str | int) else names


# YAML parses a name such as 3 as an integer.
Names = Annotated[Sequence[Annotated[str, Field(coerce_numbers_to_str=True)]], BeforeValidator(_as_list)]


def hold_out_groups(
    collection: Collection, groups: Mapping[str, Mapping[str, str]], names: Names
) -> Collection:
    """Make the groups in `names` the test split. The other three splits are sampled from the remainder.

    `groups` maps each recording to its group per attribute: `{"a.dat": {"person": "ann", "day": "monday"}}`.
    """
    if not names:
        return collection
    group_attributes = {
        group: attribute
        for recording_groups in groups.values()
        for attribute, group in recording_groups.items()
    }
    _validate_names("hold_out", names, list(group_attributes))

    def assign_split(recording: Recording) -> Recording:
        # A recording without a group might belong to a held-out group.
        if recording.name not in groups:
            raise NoifiError(f"hold_out: {recording.name} has no group")
        if set(names) & set(groups[recording.name].values()):
            return replace(recording, split="test")
        return replace(recording, split="train") if recording.split == "test" else recording

    attributes = " and ".join(sorted({group_attributes[name] for name in names}))
    held_out = f"{attributes} ({', '.join(names)} held out)"
    return replace(collection, recordings=map(assign_split, collection.recordings), held_out=held_out)


def exclude_unenrolled(collection: Collection, names: Names) -> Collection:
    """Remove the classes in `names`, and move their recordings to the `unenrolled` split."""
    _validate_names("unenrolled", names, collection.classes)
    recordings = (
        replace(recording, split=UNENROLLED) if recording.labels in names else recording
        for recording in collection.recordings
    )
    classes = [name for name in collection.classes if name not in names]
    return replace(collection, classes=classes, recordings=recordings)


def _validate_names(option: str, names: Names, valid_names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in valid_names]:
        allowed = ", ".join(map(repr, sorted(valid_names))) or "none, since no recording has a group"
        raise NoifiError(f"{option}: unknown name {unknown[0]!r} (allowed: {allowed})")
