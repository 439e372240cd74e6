"""Data source for user-provided recordings in the `recordings` directory."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from noifi.core.errors import NoifiError, escape_unprintable
from noifi.data.captures.options import DEFAULT_READ_OPTIONS, ReadOptions
from noifi.data.custom.collection import build_collection
from noifi.data.custom.groups import GroupPatterns, extract_groups, select_assignable_recordings
from noifi.data.custom.labels import LabelPattern, describe_missing_split_class, label_files, list_file_names
from noifi.data.custom.reading import scan_recordings
from noifi.data.fetching.local_files import list_visible_files, write_inventory
from noifi.data.recipe import Length, Mode, Seconds, Stride
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, print_excluded
from noifi.data.windowing.holdout import Names, exclude_unenrolled, hold_out_groups


def download(raw: Path, recordings: Path) -> None:
    """Write an inventory of `recordings` to `raw`, so that DVC detects added or modified files."""
    write_inventory(raw, recordings, list_visible_files(recordings))


def preprocess(
    raw: Path,
    recordings: Path,
    *,
    pattern: LabelPattern | None = None,
    manifest: str | None = None,
    groups: GroupPatterns | None = None,
    split_by: Literal["recording", "group"] = "recording",
    split_folders: bool = True,
    hold_out: Names = (),
    unenrolled: Names = (),
    mode: Mode = "sliding",
    length: Length = 64,
    stride: Stride | None = None,
    gap_limit: Seconds | Literal["auto"] | None = "auto",
    stack_streams: bool = True,
    skip_unusable: bool = False,
    read: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Collection:
    """Label, read and window the files in `recordings`. The options are described in docs/custom-data.md.

    Labels come from `manifest`, `pattern`, `read.label_column` or subdirectory names. The returned
    collection loads its recordings lazily.
    """
    names = list_file_names(recordings)
    files = label_files(recordings, names, pattern, manifest, has_label_column=read.label_column is not None)
    print_excluded(
        "unrecognized or unlabelled files",
        [escape_unprintable(name) for name in names if name not in files and name != manifest],
    )
    file_groups = extract_groups(files, groups or {})
    for name, annotation in files.items():
        if annotation.group:
            file_groups[name]["group"] = annotation.group
    if groups and not any(annotation.group for annotation in files.values()):
        first_attribute = next(iter(groups))
        files = {name: replace(files[name], group=file_groups[name].get(first_attribute)) for name in files}
    if split_by == "group" and (
        ungrouped_names := [name for name, annotation in files.items() if not annotation.group]
    ):
        raise NoifiError(
            f"split_by: {escape_unprintable(ungrouped_names[0])} has no group; set it in the manifest's "
            "`group` column, or as (?P<group>...) in `pattern` or `groups`"
        )
    scan = scan_recordings(recordings, files, read)
    use_split_directories = split_folders and not any(annotation.split for annotation in files.values())
    if (
        use_split_directories
        and not (hold_out or unenrolled)
        and (
            missing_class := describe_missing_split_class(
                (metadata.file, metadata.annotation.label) for metadata in scan.metadata_list
            )
        )
    ):
        raise NoifiError(
            f"{missing_class}. Add one, or set datasets.custom.preprocess.split_folders "
            "to false to ignore them"
        )
    collection = build_collection(
        recordings,
        scan,
        mode=mode,
        length=length,
        stride=stride,
        split_folders=split_folders,
        skip_unusable=skip_unusable,
        split_by=split_by,
        gap_limit=gap_limit,
        stack_streams=stack_streams,
    )
    recording_groups = {metadata.name: file_groups[metadata.file] for metadata in scan.metadata_list}
    collection = hold_out_groups(
        collection, select_assignable_recordings(recording_groups, hold_out), hold_out
    )
    return exclude_unenrolled(collection, unenrolled)


METHOD = Source(download, preprocess)
