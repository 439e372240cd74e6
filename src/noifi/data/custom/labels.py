"""Select the recordings in a directory and label them by subdirectory, regular expression or manifest."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePosixPath
from statistics import median
from typing import Annotated

from pydantic import AfterValidator

from noifi.core.errors import NoifiError, escape_unprintable
from noifi.data.captures.health import MIN_CONSTANT_TEST_PACKETS
from noifi.data.captures.read import is_recording, read_capture
from noifi.data.custom.manifest import is_manifest, iter_manifest_files, normalize_nfc
from noifi.data.dataset import SPLITS
from noifi.data.fetching.local_files import list_visible_files

SPLIT_NAMES = {split: split for split in SPLITS} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}
SPLIT_DIRECTORY_PATTERN = re.compile(rf"({'|'.join(SPLIT_NAMES)})(?:[-_ ]?(?:amp|amplitudes?|csi|data|set))?")
# These formats store notes, settings and models as often as recordings.
_AMBIGUOUS_SUFFIXES = {".xlsx", ".json", ".jsonl", ".parquet", ".h5", ".hdf5", ".keras", ".gz"}
_ANNOTATION_PATH_PATTERN = re.compile(
    r"(?<![a-z])(?:annotations?|labels?|ground[-_ ]?truth|meta(?:data)?|timestamps?|y(?=\.))(?![a-z])",
    re.IGNORECASE,
)
_MAX_ANNOTATION_SIZE_FRACTION = 0.25
_LABELLING_HINT = (
    "put them in <class>/ directories, or set `pattern`, `manifest` or `read.label_column` "
    "under datasets.custom.preprocess"
)


@dataclass(frozen=True)
class Annotation:
    """Label, group and split of a recording, known without reading the file."""

    label: str
    group: str | None = None
    split: str | None = None
    """Set only if the pattern or the manifest specifies it."""


def make_annotation(path: str, label: str, group: str | None = None, split: str | None = None) -> Annotation:
    """Validate and normalize the annotation fields. `path` is used in error messages."""
    if split and split.lower() not in SPLIT_NAMES:
        raise NoifiError(
            f"{escape_unprintable(path)}: unknown split {split!r} (allowed: {', '.join(SPLITS)})"
        )
    return Annotation(
        normalize_name(label),
        normalize_name(group) if group else None,
        SPLIT_NAMES[split.lower()] if split else None,
    )


def normalize_name(name: str) -> str:
    """Normalize Unicode (NFKC) and whitespace, so that visually identical labels or groups compare equal."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise NoifiError(f"{name!r} holds a control character")
    return name


def get_directory_split(path: str) -> str | None:
    """Return the split named by the innermost matching directory (e.g. `test`, `test_amp`), or None."""
    matches = filter(None, map(SPLIT_DIRECTORY_PATTERN.fullmatch, path.lower().split("/")[-2::-1]))
    return next((SPLIT_NAMES[match[1]] for match in matches), None)


def list_pattern_groups(pattern: str) -> set[str]:
    """Return the names of the groups in `pattern`. Raises `ValueError` if it is not a regular expression."""
    try:
        return set(re.compile(pattern).groupindex)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None


def validate_label_pattern(pattern: str) -> str:
    """Return `pattern`. Raises `ValueError` unless its groups are `label` and optionally `group`, `split`."""
    groups = list_pattern_groups(pattern)
    if "label" not in groups or groups - {"label", "group", "split"}:
        raise ValueError("needs a group (?P<label>...); the other names allowed are group and split")
    return pattern


LabelPattern = Annotated[str, AfterValidator(validate_label_pattern)]


def list_file_names(directory: Path) -> list[str]:
    """Return the relative POSIX paths of the non-hidden files under `directory`."""
    if not directory.is_dir():
        raise NoifiError(f"recordings: {directory} is not a directory")
    return [file.relative_to(directory).as_posix() for file in list_visible_files(directory)]


def select_recording_names(directory: Path, names: list[str], include_corrupt: bool = True) -> list[str]:
    """Return the `names` that are recordings in `directory`.

    If `include_corrupt` is true, an unrecognized file counts as a corrupt recording when it has the same
    suffix as a recognized one. Annotation files are never recordings.
    """
    recognized_names = [
        name for name in names if is_recording(directory / name) and not is_manifest(directory / name)
    ]
    annotation_names = _find_annotation_files(directory, names, set(recognized_names))
    names = [name for name in names if name not in annotation_names]
    recognized_names = [name for name in recognized_names if name not in annotation_names]
    suffix_counts = Counter(map(_get_suffix, recognized_names))
    for suffix in _AMBIGUOUS_SUFFIXES & suffix_counts.keys():
        is_minority = suffix_counts[suffix] < max(suffix_counts.values())
        if is_minority and not any(
            _contains_csi(directory / name) for name in recognized_names if _get_suffix(name) == suffix
        ):
            del suffix_counts[suffix]
    if not suffix_counts:
        raise NoifiError(f"recordings: {directory} holds no recording; add some, or set another directory")
    return [
        name
        for name in (names if include_corrupt else recognized_names)
        if _get_suffix(name) in suffix_counts
    ]


def _find_annotation_files(directory: Path, names: list[str], recognized_names: set[str]) -> set[str]:
    """Return the `names` that denote annotations, unless a file has the format and size of a recording."""
    candidates = set(filter(_ANNOTATION_PATH_PATTERN.search, names))
    if not candidates:
        return candidates
    sizes = {name: (directory / name).stat().st_size for name in recognized_names}
    recording_size = median([sizes[name] for name in recognized_names - candidates] or [0])
    max_size = _MAX_ANNOTATION_SIZE_FRACTION * recording_size
    return {name for name in candidates if name not in sizes or sizes[name] < max_size}


def _get_suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _contains_csi(file: Path) -> bool:
    with suppress(NoifiError):
        return len(read_capture(file).amplitude) >= MIN_CONSTANT_TEST_PACKETS
    return False


def label_files(
    directory: Path,
    names: list[str],
    pattern: str | None,
    manifest: str | None,
    has_label_column: bool = False,
) -> dict[str, Annotation]:
    """Map each labelled recording in `names` to its annotation, preserving the order of `names`.

    Labels come from `manifest` or `pattern` if set, otherwise from subdirectory names. With neither set and
    `has_label_column` true, they are left empty until the files are read.
    """
    if pattern and manifest:
        raise NoifiError("datasets.custom.preprocess: set `pattern` or `manifest`, not both")
    if manifest:
        if not (directory / manifest).is_file():
            raise NoifiError(f"manifest: {manifest!r} is not the path of a file, relative to {directory}")
        annotations = _label_by_manifest(directory / manifest, directory, names)
    elif pattern:
        annotations = label_by_pattern(select_recording_names(directory, names), pattern)
    elif has_label_column:
        annotations = dict.fromkeys(
            select_recording_names(directory, names, include_corrupt=False), Annotation("")
        )
    else:
        annotations = label_by_directory(select_recording_names(directory, names))
    if not annotations:
        cause = (
            f"the {'pattern' if pattern else 'manifest'} matches no file"
            if pattern or manifest
            else _LABELLING_HINT
        )
        raise NoifiError(f"no recording in {directory} has a label: {cause}")
    return {name: annotations[name] for name in names if name in annotations}


def _label_by_manifest(manifest: Path, directory: Path, names: list[str]) -> dict[str, Annotation]:
    annotations: dict[str, Annotation] = {}
    for line_number, name, cells in iter_manifest_files(manifest, directory, names):
        try:
            if not cells["label"]:
                raise NoifiError(f"{escape_unprintable(name)} has no label")
            annotation = make_annotation(name, cells["label"], cells["group"], cells["split"])
            if annotations.setdefault(name, annotation) != annotation:
                raise NoifiError(
                    f"{escape_unprintable(name)} is already listed with a different label, group or split"
                )
        except NoifiError as error:
            raise NoifiError(f"{manifest}, line {line_number}: {error}") from None
    return annotations


def label_by_pattern(names: list[str], pattern: str) -> dict[str, Annotation]:
    """Annotate the `names` that match `pattern` from its named groups `label`, `group` and `split`."""
    matches = {name: re.search(normalize_nfc(pattern), normalize_nfc(name)) for name in names}
    return {
        name: make_annotation(name, **match.groupdict())
        for name, match in matches.items()
        if match and match["label"]
    }


def label_by_directory(names: list[str]) -> dict[str, Annotation]:
    """Label each of `names` by its directory, ignoring split directories and the common path prefix."""
    directories = {
        name: [part for part in name.split("/")[:-1] if not SPLIT_DIRECTORY_PATTERN.fullmatch(part.lower())]
        for name in names
    }
    common_depth = len(os.path.commonprefix([parts for parts in directories.values() if parts]))  # noqa: RUF071
    annotations = {}
    for name, parts in directories.items():
        if len(parts) > common_depth + 1:
            raise NoifiError(
                f"{escape_unprintable(name)}: any of the directories {parts[common_depth:]} could "
                "be its class. Set "
                "datasets.custom.preprocess.pattern, such as '^(?P<label>[^/]+)/' for the first"
            )
        if len(parts) > common_depth:
            annotations[name] = make_annotation(name, parts[-1])
    return annotations


def check_consistent_case(annotations: dict[str, Annotation]) -> None:
    """Raise `NoifiError` if two labels, or two groups, differ only in letter case."""
    spellings: dict[tuple[str, str], str] = {}
    for name, annotation in annotations.items():
        for field, value in ("label", annotation.label), ("group", annotation.group or ""):
            if (first_spelling := spellings.setdefault((field, value.casefold()), value)) != value:
                raise NoifiError(
                    f"{escape_unprintable(name)}: {value!r} is "
                    f"spelled {first_spelling!r} elsewhere; use one spelling"
                )


def describe_missing_split_class(path_label_pairs: Iterable[tuple[str, str]]) -> str | None:
    """Describe the first class that has no recording in some split directory, or return None."""
    present_pairs = {(label, get_directory_split(path) or "train") for path, label in path_label_pairs}
    labels = sorted({label for label, _ in present_pairs})
    splits = sorted({split for _, split in present_pairs} | {"train"})
    for label, split in product(labels, splits):
        if (label, split) not in present_pairs:
            return f"the split directories contain no {split} recording of the class {label!r}"
    return None
