"""Convert the cells of a tabular file to a numeric `Table`."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import chain, compress
from typing import IO, Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.batches import iter_batches
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.packets import DROP_CORRUPT, DROP_OTHER_GROUP, DROP_OTHER_SENDER, SizeBudget
from noifi.data.captures.text import SAMPLE_LINE_COUNT, is_list_cell, parse_list_cell, parse_number

MAC_ADDRESS_PATTERN = re.compile(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}", re.IGNORECASE)
CELL_OVERHEAD_BYTES = 256


@dataclass(frozen=True)
class Table:
    """A parsed table with one row per packet."""

    values: np.ndarray
    """Shape (packet, column), with NaN for every non-numeric cell."""
    column_names: list[str] | None = None
    parse_errors: dict[int, str] = field(default_factory=dict)
    """Column index to an error message that describes the column's first non-numeric cell."""
    line_numbers: np.ndarray | None = None
    """Source line number of each row."""
    list_columns: dict[int, np.ndarray] = field(default_factory=dict)
    """Column index to an array of shape (packet, inner list, value), for columns whose cells are lists."""
    labels: np.ndarray | None = None
    """Unparsed text of the cells in `ReadOptions.label_column`."""
    column_types: list[str] = field(default_factory=list)
    """The result of `_detect_column_type` for each column of a file. Datetime `values` are in seconds."""
    sender: str | None = None

    def get_names(self, columns: list[int]) -> list[str]:
        """Return the header names of `columns`, or an empty list if the table has no header."""
        return [self.column_names[column] for column in columns] if self.column_names else []

    def describe_column(self, column: int) -> str:
        """Format the index and header name of `column` for an error message."""
        return f"column {column}" + (f" ({self.column_names[column]!r})" if self.column_names else "")

    def find_columns(self, selector: int | str, option_name: str) -> list[int]:
        """Return the column indices matching `selector`: an index, header name, glob pattern or range.

        Raises `NoifiError`, prefixed with `option_name`, if no column matches.
        """
        indices = range(self.values.shape[1])
        names = self.column_names or []
        if selector in names:
            return [index for index, name in enumerate(names) if name == selector]
        if re.fullmatch(r"-?\d+", str(selector)):
            matches = [indices[int(selector)]] if -len(indices) <= int(selector) < len(indices) else []
        elif range_match := re.fullmatch(r"(-?\d+)?:(-?\d+)?", str(selector)):
            start, stop = (int(end) if end else None for end in range_match.groups())
            matches = list(indices[start:stop]) if (stop or 0) <= len(indices) else []
        else:
            matches = [index for index, name in enumerate(names) if fnmatchcase(name, str(selector))]
        if not matches:
            header = f"header {', '.join(names[:5])}, ..." if names else "no header"
            raise NoifiError(
                f"{option_name}: {selector!r} is not in a table with {len(indices)} columns and {header}"
            )
        return matches

    def find_label_column(self, options: ReadOptions) -> list[int]:
        """Return a list with the index of `options.label_column`, or an empty list if it is unset.

        If `options.group` fixes the packet shape, as for a saved guard, the column may be missing.
        """
        if options.label_column is None:
            return []
        try:
            return self.find_columns(options.label_column, "label_column")[:1]
        except NoifiError:
            if options.group is None:
                raise
            return []


def read_table(
    file: IO[bytes], format: str, options: ReadOptions, max_bytes: int, dropped: Counter[str]
) -> Table:
    """Parse `file`, and keep the largest group of rows with equal MAC addresses and list shapes.

    Raises `NoifiError` if the values exceed `max_bytes`. Skipped rows are counted by reason in `dropped`.
    """
    batches = iter_batches(file, format, options, max_bytes)
    first_batch = next(batches, None)
    if first_batch is None:
        raise NoifiError("has no numeric rows")
    types = np.array([_detect_column_type(cells[:SAMPLE_LINE_COUNT]) for cells in first_batch.columns])
    table = Table(np.empty((0, len(types))), first_batch.names, column_types=types.tolist())
    label_columns = table.find_label_column(options)
    is_address = (types == "address") & options.parses_structured_text
    address_columns = np.setdiff1d(np.flatnonzero(is_address), label_columns).tolist()
    lists: dict[int, list[np.ndarray]] = {column: [] for column in np.flatnonzero(types == "list").tolist()}
    texts: dict[int, list[str]] = {column: [] for column in label_columns + address_columns}
    budget = SizeBudget(max_bytes)
    separators: dict[str, str] = {}
    value_blocks = []
    line_blocks = []
    for _, line_numbers, columns in chain([first_batch], batches):
        arrays = {column: list(map(parse_list_cell, columns[column])) for column in lists}
        is_valid = np.ones(len(line_numbers), bool)
        for column in lists:
            is_valid &= [array.size > 0 for array in arrays[column]]
            budget.reserve_bytes(sum(2 * array.nbytes for array in arrays[column]))
        dropped[DROP_CORRUPT] += int((~is_valid).sum())
        for column in lists:
            lists[column] += compress(arrays[column], is_valid)
        for column in texts:
            texts[column] += ["" if cell is None else str(cell).strip() for cell in columns[column][is_valid]]
        line_blocks.append(line_numbers[is_valid])
        numbers = [
            _convert_cells(table, column, cells[is_valid], line_blocks[-1], separators)
            for column, cells in enumerate(columns)
        ]
        value_blocks.append(np.stack(numbers, axis=1))
        budget.reserve_bytes(
            value_blocks[-1].nbytes + CELL_OVERHEAD_BYTES * len(texts | lists) * len(is_valid)
        )
    if len(separators) > 1:
        raise NoifiError(
            f"numbers use both points and commas ({separators['.']}, {separators[',']}); "
            "save them with one decimal separator and no thousands separator"
        )
    if not any(map(len, line_blocks)):
        raise NoifiError("has no numeric rows")
    addresses = [texts[column] for column in address_columns]
    rows, sender = _select_rows(addresses, list(lists.values()), options.sender, dropped)
    return replace(
        table,
        values=np.concatenate(value_blocks)[rows],
        line_numbers=np.concatenate(line_blocks)[rows],
        list_columns={column: np.stack([lists[column][row] for row in rows]) for column in lists},
        labels=np.array(texts[label_columns[0]], object)[rows] if label_columns else None,
        sender=sender,
    )


def _detect_column_type(cells: np.ndarray) -> str:
    """Return the most common type of the non-empty `cells`: number, datetime, list, address or text."""
    if parse_number(cells[0]) is not None and parse_number(cells[-1]) is not None and cells.dtype.kind != "M":
        return "number"
    types = Counter(_detect_cell_type(cell) for cell in cells if not isinstance(cell, str) or cell)
    return types.most_common(1)[0][0] if types else "number"


def _detect_cell_type(cell: object) -> str:
    if isinstance(cell, datetime | np.datetime64):
        return "datetime"
    if is_list_cell(cell):
        return "list"
    if MAC_ADDRESS_PATTERN.fullmatch(str(cell).strip()):
        return "address"
    return "text" if parse_number(cell) is None else "number"


def _convert_cells(
    table: Table, column: int, cells: np.ndarray, line_numbers: np.ndarray, separators: dict[str, str]
) -> np.ndarray:
    """Return `cells` as numbers or NaN. Update `table.parse_errors` and the examples in `separators`."""
    if table.column_types[column] == "datetime":
        return np.asarray((cells.astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    try:
        numbers = cells.astype(float)
        candidates = "." if cells.dtype == object else ""
    except (ValueError, TypeError):
        parsed_cells = [
            parse_number(cell) if table.column_types[column] == "number" else None for cell in cells
        ]
        if None in parsed_cells:
            index = parsed_cells.index(None)
            message = f"line {line_numbers[index]} holds {cells[index]!r:.40}, which is not a number"
            table.parse_errors.setdefault(column, message)
        numbers = np.array([np.nan if number is None else number for number in parsed_cells], complex)
        numbers = numbers if numbers.imag.any() else numbers.real
        candidates = ".,"
    for separator in candidates:
        if separator not in separators and separator in "".join(map(str, cells[~np.isnan(numbers)])):
            index = next(index for index, cell in enumerate(cells) if separator in str(cell))
            separators[separator] = f"line {line_numbers[index]} has {str(cells[index]).strip()}"
    return numbers


def _select_rows(
    addresses: list[list[str]], lists: list[list[np.ndarray]], sender: str | None, dropped: Counter[str]
) -> tuple[Any, str | None]:
    """Return the index of the largest group of rows, preferring one from `sender`, and the group's sender."""
    if not addresses and not lists:
        return slice(None), None
    # The column with the most distinct addresses names the sender.
    addresses = sorted(addresses, key=lambda cells: -len(set(cells)))
    key_columns: list[list[Any]] = [[cell.lower().replace("-", ":") for cell in cells] for cells in addresses]
    keys = list(zip(*key_columns, *([array.shape for array in arrays] for arrays in lists), strict=True))
    counts = Counter(keys)
    main_key = max(counts, key=lambda key: (sender in key, counts[key]))
    del counts[main_key]
    for key, count in counts.items():
        has_same_sender = key[: len(addresses)] == main_key[: len(addresses)]
        dropped[DROP_OTHER_GROUP if has_same_sender else DROP_OTHER_SENDER] += count
    if sender not in main_key:
        sender = main_key[0] if addresses and main_key[0] else None
    return [row for row, key in enumerate(keys) if key == main_key], sender
