"""Parse `--read NAME=VALUE` arguments into `ReadOptions`."""

from noifi.core.errors import NoifiError
from noifi.core.settings import parse_config
from noifi.data.captures.options import ReadOptions

LIST_OPTIONS = {"antennas", "subcarriers", "columns", "axes"}


def apply_read_overrides(options: ReadOptions, read_overrides: list[str]) -> ReadOptions:
    """Return `options` updated with the `NAME=VALUE` strings in `read_overrides`.

    List values are comma-separated, and an empty value restores the option's default.
    """
    values = options.model_dump()
    for override in read_overrides:
        name, separator, value = override.partition("=")
        if not separator:
            raise NoifiError(f"--read: expected NAME=VALUE, got {override!r}")
        values[name] = value.split(",") if name in LIST_OPTIONS else value
        if not value and name in ReadOptions.model_fields:
            del values[name]
    return parse_config(ReadOptions, values, "read")
