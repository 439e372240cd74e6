"""Read user-provided recordings with common options and report the unusable ones."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError, escape_unprintable
from noifi.core.progress import track_progress
from noifi.core.settings import parse_config
from noifi.data.captures.capture import Capture
from noifi.data.captures.health import describe_drops, format_number_ranges
from noifi.data.captures.options import AmbiguousLayoutError, ReadOptions
from noifi.data.captures.packets import DROP_OTHER_GROUP
from noifi.data.captures.read import read_capture
from noifi.data.captures.selection import ANTENNA_WARNING
from noifi.data.custom.label_runs import find_label_runs, slice_capture
from noifi.data.custom.labels import Annotation, normalize_name
from noifi.data.recipe import Recipe
from noifi.data.windowing.collection import (
    Recording,
    add_path_to_errors,
    cut_windows_lazily,
    format_item_list,
    print_excluded,
)

_MAX_OTHER_ANTENNA_FRACTION = 0.1


@dataclass
class RecordingMetadata:
    """A recording without its amplitudes.

    With a label column, each run of equal labels is a separate recording: `packet_slice` of `file`.
    """

    name: str
    file: str
    packet_slice: slice
    annotation: Annotation
    capture: Capture


@dataclass
class Scan:
    """The result of reading each file of a data set once."""

    metadata_list: list[RecordingMetadata]
    errors: list[NoifiError]
    """One error per file that cannot be used."""
    options: ReadOptions
    """The options with which the files were read."""


def scan_recordings(directory: Path, files: dict[str, Annotation], options: ReadOptions) -> Scan:
    """Read the `files` in `directory`. Raises `NoifiError` if none is readable.

    Unless `options` selects the antennas, `merge_antennas` is enabled if an Intel log requires it.
    """
    scan = _scan_files(directory, files, options)
    if not scan.metadata_list:
        raise NoifiError(
            f"{escape_unprintable(scan.errors[0])} (read options are set with `noifi init --read`, "
            "or in datasets.custom.preprocess.read)"
        )
    ambiguous_count = sum(isinstance(error, AmbiguousLayoutError) for error in scan.errors)
    if options.group is None and 0 < 2 * ambiguous_count < len(files):
        # The other files' packet shape settles the axes of a file whose packet count is a subcarrier count.
        ((group, _),) = Counter(metadata.capture.group for metadata in scan.metadata_list).most_common(1)
        return _scan_files(directory, files, options.model_copy(update={"group": group}))
    has_selection = "merge_antennas" in options.model_fields_set or options.antennas or options.group
    if not has_selection and _has_varying_antennas([metadata.capture for metadata in scan.metadata_list]):
        return _scan_files(directory, files, options.model_copy(update={"merge_antennas": True}))
    return scan


def _has_varying_antennas(captures: list[Capture]) -> bool:
    """Return whether any single set of Intel antennas would exclude much of some capture."""
    antenna_sets = {capture.antennas for capture in captures if capture.format == "intel"}
    return len(set(map(len, antenna_sets))) < len(antenna_sets) or any(
        ANTENNA_WARNING in capture.warnings
        and capture.dropped.get(DROP_OTHER_GROUP, 0) > _MAX_OTHER_ANTENNA_FRACTION * len(capture.amplitude)
        for capture in captures
    )


def _scan_files(directory: Path, files: dict[str, Annotation], options: ReadOptions) -> Scan:
    metadata_list = []
    read_errors = []
    for file, annotation in track_progress(files.items(), "scanning"):
        try:
            capture = read_capture(directory / file, options)
        except NoifiError as error:
            read_errors.append(error)
            continue
        labels = capture.labels
        capture = replace(capture, amplitude=np.empty((*capture.amplitude.shape[:2], 0)), labels=None)
        if labels is None:
            metadata_list.append(
                RecordingMetadata(escape_unprintable(file), file, slice(None), annotation, capture)
            )
            continue
        runs = find_label_runs(labels)
        for run in runs:
            name = escape_unprintable(file)
            if len(runs) > 1:
                name += f", packets {run.start}..{run.stop - 1}"
            with add_path_to_errors(Path(name)):
                label = normalize_name(labels[run.start])
            if label:
                run_annotation = replace(annotation, label=label)
                run_capture = slice_capture(capture, run)
                metadata_list.append(RecordingMetadata(name, file, run, run_annotation, run_capture))
    if not metadata_list and not read_errors:
        read_errors.append(NoifiError("label_column: all cells are empty"))
    return Scan(metadata_list, read_errors, options)


def pin_read_options(
    options: ReadOptions, metadata_list: list[RecordingMetadata]
) -> tuple[ReadOptions, tuple[int, int]]:
    """Pin the options that the reader would infer per file, so that each row is one channel in all files.

    Returns the pinned options and the resulting layout (stream count, subcarrier count).
    """
    captures_by_layout: dict[object, list[Capture]] = {}
    for capture in (metadata.capture for metadata in metadata_list):
        captures_by_layout.setdefault((capture.group, capture.antennas), []).append(capture)
    majority_captures = max(captures_by_layout.values(), key=len)
    counts = Counter(
        subcarrier for capture in majority_captures for subcarrier in capture.subcarriers.tolist()
    )
    common_subcarriers = [
        subcarrier
        for subcarrier in majority_captures[0].subcarriers.tolist()
        if counts[subcarrier] >= len(majority_captures)
    ]
    if excluded_subcarriers := sorted(counts.keys() - set(common_subcarriers)):
        print(
            "Skipped subcarriers that are null or invalid in some recordings: "
            f"{format_number_ranges(np.array(excluded_subcarriers))}"
        )
    pinned_values: dict[str, object] = {
        "group": majority_captures[0].group,
        "antennas": majority_captures[0].antennas,
        "subcarriers": common_subcarriers,
    }
    if len({metadata.capture.sender for metadata in metadata_list}) == 1:
        pinned_values["sender"] = majority_captures[0].sender
    pinned_options = parse_config(ReadOptions, options.model_dump() | pinned_values, "read")
    stream_count = majority_captures[0].amplitude.shape[1]
    return pinned_options, (stream_count, len(common_subcarriers))


def compute_timing_stats(metadata_list: list[RecordingMetadata], gap_limit: float | None) -> dict[str, Any]:
    """Return the `Recipe` fields `packet_rate` (Hz) and `recording_packets` as medians over recordings.

    The rate excludes intervals longer than `gap_limit` seconds, which no window spans.
    """
    packet_rates = []
    for times in (metadata.capture.times for metadata in metadata_list):
        intervals = np.diff([] if times is None else times)
        intervals = intervals[intervals <= (gap_limit or np.inf)]
        if intervals.any():
            packet_rates.append(1 / intervals.mean())
    return {
        "packet_rate": round(float(np.median(packet_rates)), 6) if packet_rates else None,
        "recording_packets": round(
            np.median([len(metadata.capture.amplitude) for metadata in metadata_list])
        ),
    }


def read_recordings(
    directory: Path,
    metadata_list: list[RecordingMetadata],
    read_errors: list[NoifiError],
    recipe: Recipe,
    skip_unusable: bool,
) -> Iterator[Recording]:
    """Read each file again with `recipe.read` and yield its windowed recordings.

    New failures are appended to `read_errors`. After the last file, all are raised as one `NoifiError`, or
    only printed if `skip_unusable` is true.
    """
    file_count = len({metadata.file for metadata in metadata_list}) + len(read_errors)
    short_segments: list[str] = []
    warnings: list[str] = []
    dropped: Counter[str] = Counter()
    for file, segments in groupby(metadata_list, key=lambda metadata: metadata.file):
        try:
            with add_path_to_errors(directory / file):
                capture = read_capture(directory / file, recipe.read)
                for metadata in segments:
                    segment = slice_capture(capture, metadata.packet_slice)
                    annotation = metadata.annotation
                    if len(segment.amplitude) < len(capture.amplitude) and not count_windows(recipe, segment):
                        short_segments.append(metadata.name)
                        continue
                    starts, windows = cut_windows_lazily(recipe, segment)
                    yield Recording(
                        metadata.name,
                        annotation.label,
                        windows,
                        starts,
                        split=annotation.split or "train",
                        group=annotation.group,
                        timing=recipe.measure_timing(segment, starts),
                    )
        except NoifiError as error:
            read_errors.append(error)
            continue
        warnings += [f"{escape_unprintable(file)}: {warning}" for warning in capture.warnings]
        dropped.update(capture.dropped)
    error_messages = list(map(escape_unprintable, read_errors))
    if error_messages and not skip_unusable:
        raise NoifiError(
            f"{len(error_messages)} of {file_count} recordings cannot be used. Fix or remove them, or set "
            f"datasets.custom.preprocess.skip_unusable to true:{format_item_list(error_messages)}"
        )
    print_excluded("unusable recordings", error_messages)
    print_excluded("runs of a label that are shorter than a window", short_segments)
    if dropped:
        print("Dropped packets:", describe_drops(dict(dropped.most_common())))
    if warnings:
        print(f"Warnings:{format_item_list(warnings)}")


def count_windows(recipe: Recipe, capture: Capture) -> int:
    """Return the number of windows that `recipe` extracts from `capture`."""
    return len(recipe.compute_starts(capture)) if len(capture.amplitude) > 1 else 0
