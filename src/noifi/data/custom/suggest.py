"""Suggest preprocessing options for `noifi init --data`, and validate them by preprocessing the data."""

import io
import json
import tempfile
from collections.abc import Set
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from statistics import median

from noifi.core.errors import NoifiError, escape_unprintable
from noifi.data.captures.options import ReadOptions
from noifi.data.custom.collection import build_collection
from noifi.data.custom.label_sources import (
    LabelSource,
    format_sources,
    is_equivalent,
    list_label_sources,
    select_label_source,
    suggest_groups,
)
from noifi.data.custom.labels import (
    Annotation,
    describe_missing_split_class,
    label_files,
    list_file_names,
    select_recording_names,
)
from noifi.data.custom.path_fields import Role, infer_role
from noifi.data.custom.read_options import Options, infer_read_options
from noifi.data.custom.reading import Scan, scan_recordings
from noifi.data.custom.window_options import WINDOW_LENGTHS, suggest_window_options
from noifi.data.windowing.collection import format_item_list
from noifi.data.windowing.store import store_windows

_COLUMN_SOURCE = "column"
_MAX_UNUSABLE_FRACTION = 0.25


def suggest_custom_options(
    directory: Path, label_selector: str | None = None, user_read_options: Options | None = None
) -> tuple[Options, list[str]]:
    """Return options for `datasets.custom.preprocess` and message lines that explain them.

    `label_selector` and `user_read_options` are the arguments of `--labels` and `--read`. Raises `NoifiError`
    if no label source is clearly the best, or if the recordings in `directory` cannot be preprocessed.
    """
    names = list_file_names(directory)
    recordings = select_recording_names(directory, names, include_corrupt=False)
    read_options = infer_read_options(directory, recordings, user_read_options or {})
    sources = list_label_sources(directory, names, recordings)
    column_scan = None
    if read_options.get("label_column") is not None:
        unlabelled_files = dict.fromkeys(recordings, Annotation(""))
        column_scan = scan_recordings(directory, unlabelled_files, ReadOptions(**read_options))
        sources = _add_column_source(sources, column_scan, "label_column" in (user_read_options or {}))
    source = select_label_source(sources, recordings, label_selector)

    options = dict(source.options)
    if column_scan and source.name == _COLUMN_SOURCE:
        files, scan = unlabelled_files, column_scan
    else:
        read_options.pop("label_column", None)
        files = label_files(directory, names, options.get("pattern"), options.get("manifest"))
        scan = scan_recordings(directory, files, ReadOptions(**read_options))
    lines = [f"Labels come from {source.name}: {source.describe_classes()}"]
    if other_sources := [other for other in sources if other is not source]:
        lines += ["Other sources, which `--labels NAME` selects:", *format_sources(other_sources)]
    if groups := suggest_groups(sources, source):
        options["groups"] = groups
        lines.append(f"Kept as groups for `hold_out` and `split_by`: {', '.join(groups)}")
    if any(annotation.group for annotation in files.values()):
        lines.append("The labels' source names groups; `split_by: group` would keep each in one split.")
    excluded_names = [name for name in names if name not in files and name != options.get("manifest")]
    lines += _format_excluded("annotation, unrecognized or unlabelled files", excluded_names)

    if scan.options.merge_antennas:
        read_options["merge_antennas"] = True
        lines.append("The receive antennas vary between packets, so one stream can hold different antennas.")
    if read_options:
        options["read"] = read_options
        lines.append(f"Inferred read options (check `read`): {json.dumps(read_options, ensure_ascii=False)}")
    if "columns" in read_options and "time_column" not in read_options:
        lines.append("No time column was found, so windows may span pauses. `--read time_column=N` sets one.")
    if not any(annotation.split for annotation in files.values()) and (
        missing_class := describe_missing_split_class(
            (metadata.file, metadata.annotation.label) for metadata in scan.metadata_list
        )
    ):
        options["split_folders"] = False
        lines.append(f"Split directories are ignored (`split_folders: false`), because {missing_class}.")
    window_options, reason = suggest_window_options(scan.metadata_list)
    lines.append(reason)

    stage_output = io.StringIO()
    try:
        with redirect_stdout(stage_output):
            _validate_by_preprocessing(directory, scan, window_options, options.get("split_folders", True))
        _check_usable_recordings(scan, source, files.keys(), recordings)
    except NoifiError as error:
        details = map(escape_unprintable, [*lines, *stage_output.getvalue().splitlines()])
        raise NoifiError("\n".join([str(error), *details])) from None
    if scan.errors:
        options["skip_unusable"] = True
        lines += _format_excluded("unusable recordings, with `skip_unusable`", list(map(str, scan.errors)))
    return options | window_options, list(map(escape_unprintable, lines))


def _add_column_source(sources: list[LabelSource], scan: Scan, is_user_column: bool) -> list[LabelSource]:
    """Return `sources` with the label column of `scan`, unless it has no classes or repeats a source."""
    labels = {run.name: run.annotation.label for run in scan.metadata_list}
    if len(set(labels.values())) < 2:
        return sources
    if median(len(run.capture.amplitude) for run in scan.metadata_list) < WINDOW_LENGTHS[-1]:
        if not is_user_column and any(source.role < Role.REPETITION for source in sources):
            return sources
        raise NoifiError(
            f"{escape_unprintable(scan.metadata_list[0].file)}: the label changes every few rows, but a "
            f"window needs a run of {WINDOW_LENGTHS[-1]} or more packets. Are the rows shuffled? Save them "
            "in chronological order"
        )
    is_declared = is_user_column or isinstance(scan.options.label_column, str)
    column_source = LabelSource(
        _COLUMN_SOURCE, Role.DECLARED if is_declared else infer_role(labels.values()), labels
    )
    # Any other source disables `label_column`, so a column that `--read` names is never replaced.
    for index, source in enumerate(() if is_user_column else sources):
        if is_equivalent(labels, source.labels) and source.role < Role.GROUP:
            column_source = replace(source, role=min(source.role, column_source.role))
            sources = sources[:index] + sources[index + 1 :]
            break
    return sorted([column_source, *sources], key=lambda source: source.role)


def _validate_by_preprocessing(
    directory: Path, scan: Scan, window_options: Options, split_folders: bool
) -> None:
    """Run the preprocess stage into a temporary directory. Unusable files are added to `scan.errors`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        collection = build_collection(
            directory, scan, split_folders=split_folders, skip_unusable=True, **window_options
        )
        store_windows("custom", collection, Path(temporary_directory, "windows"), split_seed=0)


def _check_usable_recordings(scan: Scan, source: LabelSource, files: Set[str], recordings: list[str]) -> None:
    """Raise `NoifiError` if excluding the unusable files would remove a class or much of the data."""
    hint = "Fix or remove the files, set `--read NAME=VALUE`, or select files with a pattern in `--labels`"
    # A file in no capture format is always an error, and holds no data to lose.
    recording_count = len(files & set(recordings))
    unusable_count = len(scan.errors) - (len(files) - recording_count)
    if unusable_count > _MAX_UNUSABLE_FRACTION * recording_count:
        raise NoifiError(f"{unusable_count} of {recording_count} recordings cannot be used. {hint}")
    usable_classes = {metadata.annotation.label for metadata in scan.metadata_list}
    if missing_classes := set(source.labels.values()) - usable_classes:
        raise NoifiError(f"no recording of the class {min(missing_classes)!r} can be used. {hint}")


def _format_excluded(category: str, items: list[str]) -> list[str]:
    item_list = format_item_list(list(map(escape_unprintable, items)))
    return f"Excluded {category} ({len(items)}):{item_list}".split("\n") if items else []
