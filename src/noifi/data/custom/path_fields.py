"""Split the paths of recordings into fields, such as the person and the activity in `day1/ann_walk_3.dat`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePosixPath

from noifi.data.custom.labels import SPLIT_DIRECTORY_PATTERN
from noifi.data.custom.manifest import normalize_nfc

_TOKEN = "[^-_ /]+"
_SEPARATOR = "[-_ ]+"
_SUFFIX = r"\.\w+(?:\.gz)?$"
_MAX_OUTLIER_FRACTION = 0.1
# Two fields are independent if more than this fraction of their value combinations occurs.
_MIN_CROSSED_FRACTION = 0.75
_TIMESTAMP = re.compile(r"\d{4}[-_]\d\d?[-_]\d\d?(?:\D{1,3}\d\d[-_.:]\d\d(?:[-_.:]\d\d)?)?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ACTIVITY_WORD = re.compile(
    "(?:bed|bend|box|breath|circle|clap|clean|crouch|down|drink|eat|empty|fall|get|idle|jog|jump|kick|lay|lie"
    "|lying|pick|pull|punch|push|run|sit|sleep|slid|squat|stand|still|sweep|swip|throw|turn|up|walk|wav|zigzag)"
    "(?:e|[gnpt]?ing)?(?:up|down)?"
)
_CLASS_ID = re.compile(r"(?:a|act|action|activity|class|g|ges|gesture|label)[-_ ]?\d+", re.IGNORECASE)
_GROUP_ID = re.compile(
    r"(?:[dprsuv]|day|env|environment|loc|location|participant|person|pos|position|room|rx|scene|session|sub"
    r"|subj|subject|user|volunteer)[-_ ]?(?:\d+|[-_ ][a-z])|\d{4,}|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    rf"|{_TIMESTAMP.pattern}",
    re.IGNORECASE,
)


class Role(IntEnum):
    """What a label source's values denote, ordered from the most to the least likely to be classes."""

    DECLARED = 0
    """A manifest or a named label column."""
    CLASS = 1
    """Activity names, or identifiers such as `a3`."""
    TEXT = 2
    NUMBER = 3
    GROUP = 4
    """Identifiers of people, locations or dates, such as `s3`."""
    REPETITION = 5
    """The number at the end of a file name."""


@dataclass(frozen=True)
class PathField:
    """A part of a path that varies between recordings."""

    name: str
    pattern: str
    """Regular expression whose group `label` extracts the field from a path."""
    role: Role


def find_path_fields(paths: Sequence[str]) -> Iterator[PathField]:
    """Yield the fields of the directory names, outermost first, and then those of the file names.

    A directory's field is named `directory<level>`, with `.<position>` if the name has several. If `paths`
    differ in depth, `parent<level>` also counts from the innermost directory. A file name's field is named
    `name<position>`. The caller must discard fields that are constant or equivalent to another.
    """
    paths = list(map(normalize_nfc, paths))
    depths = {path.count("/") for path in paths}
    for level in range(max(depths)):
        yield from _find_directory_fields(paths, f"directory{level + 1}", "^" + "[^/]+/" * level, "/")
    for level in range(max(depths) if len(depths) > 1 else 0):
        suffix = "/" + "[^/]+/" * level + "[^/]+$"
        yield from _find_directory_fields(paths, f"parent{level + 1}", "(?:^|/)", suffix)
    yield from _find_name_fields(paths)


def infer_role(values: Iterable[str]) -> Role:
    """Return the role that at least half of the distinct `values` have."""
    distinct_values = set(values)
    # Activities among identifiers indicate that the names follow more than one convention.
    has_identifier = any(value.isdigit() or _GROUP_ID.fullmatch(value) for value in distinct_values)
    if has_identifier and any(map(_contains_activity, distinct_values)):
        return Role.NUMBER
    role_tests: dict[Role, Callable[[str], object]] = {
        Role.CLASS: lambda value: _CLASS_ID.fullmatch(value) or _contains_activity(value),
        Role.GROUP: _GROUP_ID.fullmatch,
        Role.NUMBER: re.compile(r"\D*\d+").fullmatch,
    }
    for role, has_role in role_tests.items():
        if 2 * sum(map(bool, map(has_role, distinct_values))) >= len(distinct_values):
            return role
    return Role.TEXT


def _contains_activity(value: str) -> bool:
    return any(_ACTIVITY_WORD.fullmatch(word.lower()) for word in _WORD.findall(value))


def _find_directory_fields(paths: list[str], name: str, prefix: str, suffix: str) -> Iterator[PathField]:
    """Yield the fields of the directory name between the regular expressions `prefix` and `suffix`."""
    pattern = f"{prefix}(?P<label>[^/]+){suffix}"
    directories = _extract_values(paths, pattern)
    if all(SPLIT_DIRECTORY_PATTERN.fullmatch(directory.lower()) for directory in directories):
        return
    if all(_GROUP_ID.fullmatch(directory) or _CLASS_ID.fullmatch(directory) for directory in directories):
        yield PathField(name, pattern, infer_role(directories))
        return
    template = _Template(directories)
    for span in template.list_spans():
        values = template.get_values(span)
        if len(set(values)) == len(set(directories)):
            # The field identifies the directory, as in `01_walk`, so the whole name is the better label.
            yield PathField(name, pattern, infer_role(values))
        else:
            field_pattern = prefix + template.build_pattern(span) + suffix
            yield PathField(f"{name}.{_format_span(span)}", field_pattern, infer_role(values))


def _find_name_fields(paths: list[str]) -> Iterator[PathField]:
    stems = [re.sub(_SUFFIX, "", PurePosixPath(path).name) for path in paths]
    template = _Template(stems)
    for span in template.list_spans():
        values = template.get_values(span)
        is_last = span.stop == template.field_count
        prefixes = {value.rstrip("0123456789") for value in values}
        # In `walk3`, the number is a repetition. In `a3`, whose prefix is constant, it is part of the value.
        has_repetition = (
            is_last and len(prefixes) > 1 and all(re.fullmatch(r"\D+", text) for text in prefixes)
        )
        role = infer_role(prefixes if has_repetition else values)
        if is_last and len(prefixes) == 1 and role == Role.NUMBER:
            role = Role.REPETITION
        elif role == Role.NUMBER and span.start:
            # The preceding field can say what the number identifies, as in `user_3`.
            identifiers = template.get_values(range(span.start - 1, span.stop))
            if all(map(_GROUP_ID.fullmatch, identifiers)) or all(map(_CLASS_ID.fullmatch, identifiers)):
                role = infer_role(identifiers)
        pattern = "(?:^|/)" + template.build_pattern(span, has_repetition) + _SUFFIX
        if not _is_inside_timestamp(paths[0], pattern):
            yield PathField(f"name{_format_span(span)}", pattern, role)


class _Template:
    """Aligns names to a common number of fields. One field holds the extra tokens of longer names."""

    def __init__(self, names: list[str]) -> None:
        token_lists = sorted((re.findall(_TOKEN, name) for name in names), key=len)
        self.field_count = len(token_lists[int(_MAX_OUTLIER_FRACTION * len(token_lists))])
        token_lists = [tokens for tokens in token_lists if len(tokens) >= self.field_count]
        alignments = [self._align_tokens(token_lists, index) for index in range(self.field_count)]
        # A wrong alignment mixes the values of adjacent fields, which increases their distinct values.
        self._variable_index = min(
            range(self.field_count),
            key=lambda index: sum(len(set(column)) for column in zip(*alignments[index], strict=True)),
            default=0,
        )
        self._rows = alignments[self._variable_index] if alignments else []
        self._has_extra_tokens = len(token_lists[-1]) > self.field_count

    def _align_tokens(self, token_lists: list[list[str]], variable_index: int) -> list[list[str]]:
        rows = []
        for tokens in token_lists:
            stop = variable_index + 1 + len(tokens) - self.field_count
            rows.append([*tokens[:variable_index], " ".join(tokens[variable_index:stop]), *tokens[stop:]])
        return rows

    def get_values(self, span: range) -> list[str]:
        """Return each name's text in the fields `span`."""
        return [" ".join(row[span.start : span.stop]) for row in self._rows]

    def list_spans(self) -> list[range]:
        """Return the ranges of fields that form one value each. Dependent fields are joined: `sit_down`."""
        spans: list[range] = []
        for index in range(self.field_count):
            span = range(index, index + 1)
            if spans and self._are_dependent(spans[-1], span):
                previous_span = spans[-1]
                joined_span = range(previous_span.start, span.stop)
                if infer_role(self.get_values(previous_span)) == infer_role(self.get_values(span)):
                    spans[-1] = joined_span
                else:
                    spans[-1:] = [joined_span, previous_span, span]
            else:
                spans.append(span)
        return spans

    def _are_dependent(self, first_span: range, second_span: range) -> bool:
        columns = self.get_values(first_span), self.get_values(second_span)
        roles = set(map(infer_role, columns))
        if not roles <= {Role.CLASS, Role.TEXT}:
            return False
        first_count, second_count = (len(set(column)) for column in columns)
        if 1 in (first_count, second_count):
            return roles == {Role.CLASS}
        return len(set(zip(*columns, strict=True))) <= _MIN_CROSSED_FRACTION * first_count * second_count

    def build_pattern(self, span: range, has_repetition: bool = False) -> str:
        """Return a regular expression for a whole name, with the fields `span` as the group `label`."""
        leading_fields = _repeat_pattern(_TOKEN + _SEPARATOR, span.start)
        trailing_fields = _repeat_pattern(_SEPARATOR + _TOKEN, self.field_count - span.stop)
        label = "[^/]+?"
        if self._has_extra_tokens and self._variable_index not in span:
            label = _repeat_pattern(_TOKEN + _SEPARATOR, len(span) - 1) + _TOKEN + "?"
            if self._variable_index < span.start:
                leading_fields = "[^/]+" + _SEPARATOR
            else:
                trailing_fields = _SEPARATOR + "[^/]+"
        return f"{leading_fields}(?P<label>{label})" + (r"\d*" if has_repetition else "") + trailing_fields


def _repeat_pattern(pattern: str, count: int) -> str:
    return pattern * count if count < 2 else f"(?:{pattern}){{{count}}}"


def _format_span(span: range) -> str:
    return f"{span.stop}" if len(span) == 1 else f"{span.start + 1}-{span.stop}"


def _extract_values(paths: list[str], pattern: str) -> list[str]:
    return [match["label"] for path in paths if (match := re.search(pattern, path))]


def _is_inside_timestamp(path: str, pattern: str) -> bool:
    field = re.search(pattern, path)
    return field is not None and any(
        field.start("label") < timestamp.end() and timestamp.start() < field.end("label")
        for timestamp in _TIMESTAMP.finditer(path)
    )
