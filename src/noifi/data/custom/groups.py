"""Extract each recording's groups, such as its person and day, for `hold_out` and `split_by`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

from pydantic import AfterValidator

from noifi.data.custom.labels import list_pattern_groups, normalize_name
from noifi.data.custom.manifest import normalize_nfc


def _validate_group_pattern(pattern: str) -> str:
    if "group" not in list_pattern_groups(pattern):
        raise ValueError("needs a group (?P<group>...)")
    return pattern


GroupPatterns = Mapping[str, Annotated[str, AfterValidator(_validate_group_pattern)]]
"""Attribute name to the regular expression that extracts the attribute from a path."""


def extract_groups(files: Iterable[str], patterns: GroupPatterns) -> dict[str, dict[str, str]]:
    """Map each of `files` to its group per attribute, omitting the attributes whose pattern does not match.

    A value that occurs in several attributes is qualified as `attribute=value`, so that it names one group.
    """
    groups = {
        file: {
            attribute: normalize_name(match["group"])
            for attribute, pattern in patterns.items()
            if (match := re.search(normalize_nfc(pattern), normalize_nfc(file))) and match["group"]
        }
        for file in files
    }
    distinct_pairs = {pair for file_groups in groups.values() for pair in file_groups.items()}
    attribute_counts = Counter(value for _, value in distinct_pairs)
    return {
        file: {
            attribute: value if attribute_counts[value] == 1 else f"{attribute}={value}"
            for attribute, value in file_groups.items()
        }
        for file, file_groups in groups.items()
    }


def select_assignable_recordings(
    groups: dict[str, dict[str, str]], held_out_names: Sequence[str]
) -> dict[str, dict[str, str]]:
    """Return the entries of `groups` that have a value for each attribute of the `held_out_names`."""
    held_out_attributes = {
        attribute
        for recording_groups in groups.values()
        for attribute, value in recording_groups.items()
        if value in held_out_names
    }
    return {name: values for name, values in groups.items() if held_out_attributes <= values.keys()}
