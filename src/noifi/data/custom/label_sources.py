"""List the possible sources of a directory's labels, and select one only if it is clearly the best."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from noifi.core.errors import NoifiError, escape_unprintable
from noifi.data.custom.labels import label_by_directory, label_by_pattern, label_files, validate_label_pattern
from noifi.data.custom.manifest import is_manifest
from noifi.data.custom.path_fields import Role, find_path_fields

_MIN_LABELLED_FRACTION = 0.75
_MAX_LISTED_CLASSES = 20
# Numbers and unrecognized text can be classes, so neither is clearly better than the other.
_MAX_RIVAL_ROLE = {Role.TEXT: Role.NUMBER, Role.NUMBER: Role.GROUP}


@dataclass(frozen=True)
class LabelSource:
    """A manifest, column or path field that assigns a value to recordings."""

    name: str
    """The value of `--labels` that selects this source."""
    role: Role
    labels: dict[str, str]
    """Recording name to value."""
    options: dict[str, Any] = field(default_factory=dict)
    """The options of `datasets.custom.preprocess` that take the labels from this source."""
    pattern: str | None = None
    """For a path field, the regular expression whose group `label` extracts it."""

    def describe_classes(self) -> str:
        """Format the values with their recording counts."""
        counts = sorted(Counter(self.labels.values()).items())
        summaries = [f"{label} ({count})" for label, count in counts[:_MAX_LISTED_CLASSES]]
        return ", ".join(summaries) + (f", ... ({len(counts)} in all)" if counts[len(summaries) :] else "")


def list_label_sources(directory: Path, names: list[str], recordings: list[str]) -> list[LabelSource]:
    """Return the distinct manifests and path fields that divide `recordings` into two or more classes.

    `names` lists all files in `directory`. The sources are ordered by role.
    """
    sources = [
        _load_manifest_source(directory, names, name, Role.DECLARED)
        for name in names
        if "/" not in name and is_manifest(directory / name)
    ]
    # A manifest outside the directory may describe other data.
    for file in filter(is_manifest, sorted(directory.resolve().parent.glob("*.[ct]sv"))):
        with suppress(NoifiError):
            source = _load_manifest_source(directory, names, str(file), Role.CLASS)
            if len(source.labels) >= _MIN_LABELLED_FRACTION * len(recordings):
                sources.append(source)
    for source in _list_path_sources(recordings):
        if not any(is_equivalent(source.labels, other.labels) for other in sources):
            sources.append(source)
    return sorted(sources, key=lambda source: source.role)


def _load_manifest_source(directory: Path, names: list[str], manifest: str, role: Role) -> LabelSource:
    annotations = label_files(directory, names, None, manifest)
    labels = {name: annotation.label for name, annotation in annotations.items()}
    return LabelSource(manifest, role, labels, {"manifest": manifest})


def _list_path_sources(recordings: list[str]) -> list[LabelSource]:
    """Return the usable path fields. Among equivalent ones, the first has the best role and coverage."""
    sources = []
    for path_field in find_path_fields(recordings):
        try:
            source = _make_pattern_source(path_field.name, path_field.role, path_field.pattern, recordings)
        except NoifiError:
            # A value with a control character cannot be a label.
            continue
        class_count = len(set(source.labels.values()))
        # Unique values are classes only if they are words, as with one long recording per class.
        has_serial_numbers = 2 * class_count > len(source.labels) and any(
            map(str.isdigit, "".join(source.labels.values()))
        )
        is_complete = len(source.labels) >= _MIN_LABELLED_FRACTION * len(recordings)
        if class_count > 1 and is_complete and not (has_serial_numbers and source.name.startswith("name")):
            sources.append(source)
    return sorted(sources, key=lambda source: (source.role != Role.CLASS, -len(source.labels), source.role))


def _make_pattern_source(name: str, role: Role, pattern: str, recordings: list[str]) -> LabelSource:
    annotations = label_by_pattern(recordings, pattern)
    options = {"pattern": pattern}
    with suppress(NoifiError):
        if label_by_directory(recordings) == annotations:
            options = {}
    labels = {name: annotation.label for name, annotation in annotations.items()}
    return LabelSource(name, role, labels, options, pattern)


def is_equivalent(labels: dict[str, str], reference_labels: dict[str, str]) -> bool:
    """Return whether `reference_labels` divides the recordings in `labels` in the same way."""
    if not labels.keys() <= reference_labels.keys():
        return False
    pairs = {(label, reference_labels[name]) for name, label in labels.items()}
    return len(pairs) == len(set(labels.values())) == len({reference for _, reference in pairs})


def select_label_source(
    sources: Sequence[LabelSource], recordings: list[str], selector: str | None
) -> LabelSource:
    """Return the source named `selector`, or the only plausible one if `selector` is None.

    `sources` is ordered by role. `selector` may also be a regular expression with the group `label`.
    Raises `NoifiError`, listing `sources`, if no source is clearly the best.
    """
    if selector is None:
        if not sources or sources[0].role == Role.REPETITION:
            problem = (
                "cannot infer two or more classes. Put the recordings in <class>/ directories, add a CSV "
                "with the columns file and label, or set"
            )
        elif sources[1:] and sources[1].role <= _MAX_RIVAL_ROLE.get(sources[0].role, sources[0].role):
            problem = "more than one source could hold the classes. Set"
        elif sources[0].role == Role.GROUP and sources[0].options:
            problem = "the paths seem to name only people, locations or dates. Set"
        else:
            return sources[0]
    elif "(?P<" in selector:
        try:
            validate_label_pattern(selector)
        except ValueError as error:
            raise NoifiError(f"--labels: {error}") from None
        return _make_pattern_source("the pattern", Role.DECLARED, selector, recordings)
    else:
        for source in sources:
            if source.name == selector:
                return source
        problem = f"unknown label source {selector!r}. Set"
    choices = "one of these sources, or to " if sources else ""
    message = f"{problem} --labels to {choices}a regular expression with the group (?P<label>...)"
    raise NoifiError("\n".join([message, *format_sources(sources)]))


def format_sources(sources: Sequence[LabelSource]) -> list[str]:
    """Return one indented line per source, with its name and class counts."""
    return [escape_unprintable(f"  {source.name}: {source.describe_classes()}") for source in sources]


def suggest_groups(sources: Sequence[LabelSource], label_source: LabelSource) -> dict[str, str]:
    """Return the option `groups` for the path fields other than `label_source` and repetitions.

    Identifiers of people, locations and dates come first, because `split_by: group` uses the first field.
    """
    ordered_sources = sorted(sources, key=lambda source: source.role != Role.GROUP)
    return {
        source.name: source.pattern.replace("(?P<label>", "(?P<group>")
        for source in ordered_sources
        if source.pattern
        and source.role != Role.REPETITION
        and not is_equivalent(source.labels, label_source.labels)
    }
