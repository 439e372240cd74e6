"""Parse delimited text and JSON Lines, as written by scripts and spreadsheets, into rows of cells."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.packets import MIN_SUBCARRIERS

NUMBER_PATTERN = re.compile(r"\(?[-+\N{MINUS SIGN}]?([.,]?\d[-+\d.,eE]*[ij]?|nan|inf)\)?", re.IGNORECASE)
LIST_PATTERN = re.compile(r"\[[\[\s(]*[-+.]?\d[-+\d.,;eEijnaf()\[\]\s]*\]")
# The last alternative consumes an unclosed list. Retrying from each bracket would take quadratic time.
UNQUOTED_LIST_PATTERN = re.compile(r'"[^"]*"|(\[[^"]*?\](?![\s,]*[\[\]]))|\[[^"]*')
SPACED_IMAGINARY_PATTERN = re.compile(
    r"(?<=[\d.]) ?([-+]) (?=[\d.,]+(?:[eE][-+]?\d+)?[ijIJ])|(?<=[\d.]) ([-+])(?=[\d.]+[ij](?:[,;\t]|$))"
)
JSON_LINE_PATTERN = re.compile(rb'^(?:\xef\xbb\xbf)? *\{ *".*(?:\[|\} *\r?$)', re.MULTILINE)
LIST_PUNCTUATION_TO_SPACES = str.maketrans("[],;", "    ")
# In priority order. A comma that occurs together with `;`, tab or `|` is a decimal separator.
DELIMITERS = ";\t|, "
SAMPLE_LINE_COUNT = 50
MAX_LINE_LENGTH = 1 << 23

Row = tuple[int, list[Any]]
"""(1-based line number, cells). A generated header row has line number 0."""


def is_json_lines(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, contains a JSON Lines record."""
    return b"\0" not in head and b"{" in head and JSON_LINE_PATTERN.search(head) is not None


def is_numeric_table(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, is text with a predominantly numeric row."""
    lines = filter(_has_content, head.decode("utf-8-sig", errors="replace").splitlines())
    rows = (
        re.findall(r'[^\s;|,"\[\]]+', _remove_complex_spaces(line))
        for line in islice(lines, SAMPLE_LINE_COUNT)
    )
    return b"\0" not in head and any(
        len(row) >= MIN_SUBCARRIERS and is_numeric_row(row, min_fraction=0.7) for row in rows
    )


def is_numeric_row(cells: list[str], min_fraction: float = 0.5) -> bool:
    """Return whether a row is data rather than a title or header.

    A data row has a list cell, or a fraction of numeric cells above `min_fraction`.
    """
    numeric_count = sum(NUMBER_PATTERN.fullmatch(cell.strip()) is not None for cell in cells)
    return numeric_count > min_fraction * len(cells) or any(map(is_list_cell, cells))


def is_list_cell(cell: object) -> bool:
    """Return whether `cell` is a list of numbers, as an array or as text."""
    return isinstance(cell, np.ndarray) or (
        isinstance(cell, str) and bool(LIST_PATTERN.fullmatch(cell.strip()))
    )


def parse_number(cell: Any) -> complex | None:
    """Parse a real or complex number (decimal comma and `i` suffix allowed); return None on failure."""
    if isinstance(cell, str):
        cell = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").strip()
        # A lone letter is a label, although Python accepts it as the imaginary unit.
        cell = "" if cell in ("i", "I", "j", "J") else re.sub("[iI]$", "j", cell)
    try:
        return complex(cell)
    except (ValueError, TypeError):
        return None


def parse_list_cell(cell: Any) -> np.ndarray:
    """Convert `[1 2]`, `[[1, 2], [3, 4]]` or an array to the shape (inner list, value); empty on failure.

    Pairs form one inner list, because they are interleaved I/Q values.
    """
    inner_length = 0
    if isinstance(cell, np.ndarray):
        while cell.dtype == object and cell.size and isinstance(cell[0], np.ndarray):
            inner_length = len(cell[0])
            cell = np.concatenate(list(cell))
    elif isinstance(cell, str) and cell.rstrip().endswith("]"):
        inner_length = len(cell[: cell.index("]")].translate(LIST_PUNCTUATION_TO_SPACES).split())
        cell = cell.translate(LIST_PUNCTUATION_TO_SPACES).split()
    else:
        return np.empty(0)
    for dtype in (np.float32, np.complex64):
        with suppress(ValueError, TypeError), np.errstate(all="ignore"):
            return np.array(cell, dtype).reshape(-1, inner_length if inner_length > 2 else len(cell))
    return np.empty(0)


def strip_trailing_empty_cells(cells: list[Any]) -> list[Any]:
    """Remove trailing blank cells in place and return `cells`."""
    while cells and not str(cells[-1]).strip():
        cells.pop()
    return cells


def iter_delimited_rows(file: IO[bytes], parse_lists: bool) -> Iterator[Row]:
    """Yield the non-empty rows of a text file, inferring the delimiter from its first lines.

    If `parse_lists` is true, a bracketed list is one cell even if it is not quoted.
    """
    lines = _iter_lines(file)
    head_lines = list(islice(lines, SAMPLE_LINE_COUNT))
    has_spaced_complex = any(SPACED_IMAGINARY_PATTERN.search(line) for _, line in head_lines if " " in line)

    def normalize_line(line: str) -> str:
        line = _remove_complex_spaces(line) if has_spaced_complex else line
        if parse_lists and "]" in line:
            line = UNQUOTED_LIST_PATTERN.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], line)
        return line.strip(" ")

    sample = [re.sub(r'"[^"]*"', "", normalize_line(line)) for _, line in head_lines]
    candidates = (char for char in DELIMITERS if 2 * sum(char in line for line in sample) > len(sample))
    delimiter = next(candidates, ",")
    for line_number, line in chain(head_lines, lines):
        try:
            # Parse each line separately, so that an unbalanced quote cannot consume later rows.
            cells = next(csv.reader([normalize_line(line)], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise NoifiError(f"line {line_number}: {error}") from None
        yield line_number, strip_trailing_empty_cells(cells)


def iter_json_rows(file: IO[bytes]) -> Iterator[Row]:
    """Yield a header row, then one row per JSON record.

    The header lists the keys present in at least half of the first records. A malformed record, or one
    with none of these keys, yields an empty row.
    """
    lines = _iter_lines(file)
    records = ((number, _parse_json_fields(line)) for number, line in lines if "{" in line or "]" in line)
    head_records = list(islice(records, SAMPLE_LINE_COUNT))
    keys = dict.fromkeys(key for _, fields in head_records for key in fields)
    names = [key for key in keys if 2 * sum(key in fields for _, fields in head_records) >= len(head_records)]
    yield 0, names.copy()
    for line_number, fields in chain(head_records, records):
        yield line_number, strip_trailing_empty_cells([fields.get(name, "") for name in names])


def _parse_json_fields(line: str) -> dict[str, str]:
    try:
        values = json.loads(line.rstrip(", "))
    except (ValueError, RecursionError):
        return {}
    return {key: str(value) for key, value in values.items()} if isinstance(values, dict) else {}


def _iter_lines(file: IO[bytes]) -> Iterator[tuple[int, str]]:
    with io.TextIOWrapper(file, encoding="utf-8-sig") as reader:
        try:
            for line_number, line in enumerate(iter(lambda: reader.readline(MAX_LINE_LENGTH), ""), start=1):
                if len(line) == MAX_LINE_LENGTH:
                    raise NoifiError(
                        f"line {line_number} exceeds the length limit of {MAX_LINE_LENGTH >> 20} MiB"
                    )
                if _has_content(line):
                    yield line_number, line.rstrip("\n")
        except UnicodeDecodeError:
            raise NoifiError("is not UTF-8 text; save the table as UTF-8") from None


def _has_content(line: str) -> bool:
    return bool(line.strip(DELIMITERS + '"\x1a\f\n'))


def _remove_complex_spaces(line: str) -> str:
    """Rewrite `3 + 4i` as `3+4i`."""
    return SPACED_IMAGINARY_PATTERN.sub(r"\1\2", line) if " " in line else line
