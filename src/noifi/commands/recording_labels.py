"""Find the true class of each recording and window for `noifi evaluate`."""

import re
from pathlib import Path

import numpy as np

from noifi.commands.recordings import WindowedCapture
from noifi.core.errors import NoifiError
from noifi.data.custom.labels import (
    label_files,
    list_file_names,
    normalize_name,
    select_recording_names,
    validate_label_pattern,
)
from noifi.data.custom.manifest import is_manifest


def label_recordings(
    directory: Path, classes: list[str], selector: str | None, has_label_column: bool
) -> dict[str, str]:
    """Map the recordings in `directory`, by relative path, to their labels.

    `selector` is a manifest or a regular expression with the group `label`. Without it, the labels come from
    a label column (and are left empty here), the directory's manifest, or the `classes` named in each path.
    """
    if not directory.is_dir():
        raise NoifiError(f"{directory} is not a directory of labelled recordings")
    names = list_file_names(directory)
    manifests = [name for name in names if "/" not in name and is_manifest(directory / name)]
    pattern = manifest = None
    if selector is not None and "(?P<" in selector:
        try:
            pattern = validate_label_pattern(selector)
        except ValueError as error:
            raise NoifiError(f"--labels: {error}") from None
    elif selector is not None:
        manifest = str(Path(selector).resolve()) if Path(selector).is_file() else selector
    elif not has_label_column:
        if not manifests:
            return _label_by_class_names(directory, select_recording_names(directory, names), classes)
        if len(manifests) > 1:
            raise NoifiError(
                f"{directory} has the manifests {', '.join(manifests)}; select one with --labels"
            )
        manifest = manifests[0]
    annotations = label_files(directory, names, pattern, manifest, has_label_column)
    return {name: annotation.label for name, annotation in annotations.items()}


def label_windows(recording: WindowedCapture, recording_label: str) -> list[str]:
    """Return each window's label: `recording_label` if it is set, or else that of the label column.

    The label is empty for a window whose packets have different labels.
    """
    packet_labels = recording.capture.labels
    if recording_label or packet_labels is None:
        return [recording_label] * len(recording.starts)
    distinct_labels = [
        np.unique(packet_labels[start : start + recording.window_length]) for start in recording.starts
    ]
    return [normalize_name(labels[0]) if len(labels) == 1 else "" for labels in distinct_labels]


def _label_by_class_names(directory: Path, names: list[str], classes: list[str]) -> dict[str, str]:
    """Label each of `names` by the class that its path names, or else by the name of its directory."""
    paths = {name: Path(directory.resolve().name, name) for name in names}
    return {name: _find_class(path, classes) or path.parent.name for name, path in paths.items()}


def _find_class(path: Path, classes: list[str]) -> str | None:
    """Return the class named by a directory of `path`, or else by whole words of its file name."""
    directory_names = set(map(normalize_name, path.parent.parts))
    matches = [name for name in classes if normalize_name(name) in directory_names]
    if not matches:
        # A number in a file name is more often a repetition or a date than a class.
        words_by_class = {name: _normalize_words(name) for name in classes if any(map(str.isalpha, name))}
        contained = {
            name: words for name, words in words_by_class.items() if words in _normalize_words(path.stem)
        }
        # "walk" is no match of its own within "walk fast".
        matches = [
            name
            for name, words in contained.items()
            if not any(words != other and words in other for other in contained.values())
        ]
    if len(matches) > 1:
        raise NoifiError(f"{path} names the classes {' and '.join(matches)}; give its class with --labels")
    return matches[0] if matches else None


def _normalize_words(text: str) -> str:
    """Return the lowercase words and numbers of `text`, each between spaces."""
    words = re.findall(r"[^\W\d_]+|\d+", normalize_name(text).casefold())
    return f" {' '.join(words)} "
