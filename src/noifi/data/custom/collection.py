"""Build the `Collection` of scanned recordings, for the preprocess stage and for its dry run in `init`."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from noifi.data.custom.labels import check_consistent_case, get_directory_split
from noifi.data.custom.reading import Scan, compute_timing_stats, pin_read_options, read_recordings
from noifi.data.recipe import Mode, Recipe
from noifi.data.windowing.collection import Collection
from noifi.data.windowing.gaps import infer_gap_limit


def build_collection(
    directory: Path,
    scan: Scan,
    *,
    mode: Mode,
    length: int,
    stride: int | None,
    split_folders: bool,
    skip_unusable: bool,
    split_by: Literal["recording", "group"] = "recording",
    gap_limit: float | Literal["auto"] | None = "auto",
    stack_streams: bool = True,
) -> Collection:
    """Return a collection that lazily reads and windows the recordings of `scan`.

    The options are those of `datasets.custom.preprocess`. Iterating adds further failures to `scan.errors`.
    """
    check_consistent_case({metadata.name: metadata.annotation for metadata in scan.metadata_list})
    metadata_list = []
    for metadata in scan.metadata_list:
        annotation = metadata.annotation
        split = annotation.split or (get_directory_split(metadata.file) if split_folders else None)
        group = annotation.group if split_by == "group" else None
        metadata_list.append(replace(metadata, annotation=replace(annotation, split=split, group=group)))
    read, layout = pin_read_options(scan.options, metadata_list)
    if gap_limit == "auto":
        timestamp_arrays = [metadata.capture.times for metadata in metadata_list if mode == "sliding"]
        gap_limit = infer_gap_limit(timestamp_arrays, length, stride or length)
    recipe = Recipe(
        layout=layout,
        mode=mode,
        length=length,
        stride=stride,
        gap_limit=gap_limit,
        stack_streams=stack_streams,
        read=read,
        **compute_timing_stats(metadata_list, gap_limit if mode == "sliding" else None),
    )
    classes = sorted({metadata.annotation.label for metadata in metadata_list})
    recordings = read_recordings(directory, metadata_list, scan.errors, recipe, skip_unusable)
    return Collection(classes, recordings, recipe)
