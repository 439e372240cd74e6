"""Read delimited text, JSON Lines, xlsx or Parquet as batches of columns."""

import re
import statistics
import zipfile
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import IO, Any, NamedTuple

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures import text
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.packets import SizeBudget, check_size_limit, import_optional

# Memory of a parsed workbook or Parquet string, as a multiple of its uncompressed size.
TEXT_MEMORY_FACTOR = 4
MAX_SHEET_ROWS = 1 << 20
BATCH_CELL_COUNT = 1 << 16


class Batch(NamedTuple):
    """Consecutive rows of a table. The cells have the types that the format gives them."""

    names: list[str] | None
    line_numbers: np.ndarray
    columns: list[np.ndarray]


def iter_batches(file: IO[bytes], format: str, options: ReadOptions, max_bytes: int) -> Iterator[Batch]:
    """Yield the data rows of `file`. Raises `NoifiError` if it expands beyond `max_bytes`."""
    if format == "parquet":
        return _iter_parquet_batches(file, max_bytes)
    if format == "xlsx":
        return _group_rows(_iter_sheet_rows(file, options.key, max_bytes))
    if format == "jsonl" and options.parses_structured_text:
        return _group_rows(text.iter_json_rows(file))
    return _group_rows(text.iter_delimited_rows(file, parse_lists=options.parses_structured_text))


def _group_rows(rows: Iterator[text.Row]) -> Iterator[Batch]:
    """Skip title rows, detect an optional header, and pad the data rows to one width."""
    head_rows = list(islice(rows, text.SAMPLE_LINE_COUNT))
    head_cells = [list(map(str, row)) for _, row in head_rows]
    widths = {index: len(row) for index, row in enumerate(head_cells) if text.is_numeric_row(row)}
    if not widths:
        return
    width = statistics.mode(widths.values())
    # The width test excludes title rows that contain a few numbers.
    start = next(index for index in widths if 2 * widths[index] > width)
    start += _is_numbered_header(head_cells[start : start + 2])
    has_lists = any(map(text.is_list_cell, chain(*head_cells[start:])))
    # Line 0 is a generated header, so the records after it are malformed packets, not titles.
    start = 1 if has_lists and head_rows[0][0] == 0 else start
    header = head_cells[start - 1] if start and 2 * len(head_cells[start - 1]) > width else []
    width = max(width, len(header))
    names = [name.strip() for name in header] + [""] * (width - len(header)) if header else None
    rows = chain(head_rows[start:], rows)
    while batch_rows := list(islice(rows, max(BATCH_CELL_COUNT // width, text.SAMPLE_LINE_COUNT))):
        cells = np.full((len(batch_rows), width), "", object)
        for index, (line_number, row) in enumerate(batch_rows):
            if width >= len(row) > width / 2:
                cells[index, : len(row)] = row
            # Tables with list cells are serial port logs, in which malformed lines are common.
            elif not has_lists:
                raise NoifiError(
                    f"line {line_number} has {len(row)} cells, and the table has {width} columns"
                )
        yield Batch(names, np.array([line_number for line_number, _ in batch_rows]), list(cells.T))


def _is_numbered_header(rows: list[list[str]]) -> bool:
    """Return whether the first of two `rows` is a header of column or subcarrier indices, as from pandas."""

    def is_index_sequence(cells: list[str]) -> bool:
        numbers = [cell for cell in cells if text.NUMBER_PATTERN.fullmatch(cell.strip())]
        if len(numbers) < 4 or not all(re.fullmatch(r"\s*-?\d{1,6}\s*", cell) for cell in numbers):
            return False
        return all(0 < int(current) - int(previous) <= 4 for previous, current in pairwise(numbers))

    return len(rows) == 2 and is_index_sequence(rows[0]) and not is_index_sequence(rows[1])


def _iter_sheet_rows(file: IO[bytes], key: str | None, max_bytes: int) -> Iterator[text.Row]:
    uncompressed_size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    check_size_limit(uncompressed_size, max_bytes // TEXT_MEMORY_FACTOR)
    workbook = import_optional("openpyxl", "openpyxl").load_workbook(file, read_only=True, data_only=True)
    names = [key] if key else [sheet.title for sheet in workbook if _has_numeric_row(sheet)]
    if len(names) > 1 or (key and key not in workbook):
        raise NoifiError(f"set `key` to the name of the CSI sheet (found: {', '.join(workbook.sheetnames)})")
    return _iter_cells(workbook[names[0]], MAX_SHEET_ROWS) if names else iter(())


def _has_numeric_row(sheet: Any) -> bool:
    head_rows = _iter_cells(sheet, text.SAMPLE_LINE_COUNT)
    return any(text.is_numeric_row(list(map(str, row))) for _, row in head_rows)


def _iter_cells(sheet: Any, row_count: int) -> Iterator[text.Row]:
    # The declared dimensions can be wrong, and openpyxl would pad every row to them.
    sheet.reset_dimensions()
    for line_number, row in enumerate(sheet.iter_rows(max_row=row_count, values_only=True), start=1):
        if cells := text.strip_trailing_empty_cells(["" if value is None else value for value in row]):
            yield line_number, cells


def _iter_parquet_batches(file: IO[bytes], max_bytes: int) -> Iterator[Batch]:
    reader = import_optional("pyarrow.parquet", "pyarrow").ParquetFile(file, pre_buffer=False)
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    chunks = [(group.num_rows, group.column(index)) for group in groups for index in range(group.num_columns)]
    value_count = sum(chunk.num_values for _, chunk in chunks)
    # The metadata counts a repeated string once, so the worst case for one row limits the batch size.
    max_row_bytes = TEXT_MEMORY_FACTOR * sum(
        (chunk.num_values - row_count + 1) * chunk.total_uncompressed_size
        for row_count, chunk in chunks
        if "BYTE_ARRAY" in chunk.physical_type
    )
    check_size_limit(max(max_row_bytes, 8 * value_count), max_bytes)
    batch_size = BATCH_CELL_COUNT * reader.metadata.num_rows // max(value_count, 1) + 1
    batch_size = min(batch_size, max_bytes // max(max_row_bytes, 1))
    # pandas stores its index among the columns. A datetime index holds the packet times.
    names = [
        column.name
        for column in reader.schema_arrow
        if not column.name.startswith("__index_level_") or "timestamp" in str(column.type)
    ]
    budget = SizeBudget(max_bytes)
    end = 1
    for batch in reader.iter_batches(batch_size, columns=names, use_threads=False):
        columns = [column.to_numpy(zero_copy_only=False) for column in batch.columns]
        objects = chain(*(cells for cells in columns if cells.dtype == object))
        text_size = sum(len(cell) for cell in objects if isinstance(cell, str | bytes))
        budget.reserve_bytes(max(batch.nbytes, TEXT_MEMORY_FACTOR * text_size))
        end += len(batch)
        yield Batch(names, np.arange(end - len(batch), end), columns)
