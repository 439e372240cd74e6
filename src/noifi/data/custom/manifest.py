"""Parse a manifest: a CSV file with each recording's path, label and optional group and split."""

import csv
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from noifi.core.errors import NoifiError

_COLUMNS = ("file", "label", "group", "split")
_DELIMITERS = ",;\t|"
_HEAD_LENGTH = 1 << 13
# A wider table is a recording that has `file` and `label` columns, not a manifest.
_MAX_COLUMNS = 30


def normalize_nfc(text: str) -> str:
    """Return `text` in Unicode NFC. macOS stores accents decomposed; spreadsheets store them composed."""
    return unicodedata.normalize("NFC", text)


def iter_manifest_files(
    manifest: Path, directory: Path, names: list[str]
) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Yield (line number, matching element of `names`, cells by column name) for each manifest row.

    A row's path may be relative to `directory` or to the manifest's parent directory.
    """
    root = directory.resolve()
    names_by_path = {normalize_nfc(str(root / name)): name for name in names}
    for line_number, cells in _iter_rows(manifest):
        listed_path = PureWindowsPath(cells["file"]).as_posix()
        paths = [os.path.normpath(base / listed_path) for base in (root, manifest.parent.resolve())]
        name = next(filter(None, (names_by_path.get(normalize_nfc(path)) for path in paths)), None)
        if name is None:
            raise NoifiError(
                f"{manifest}, line {line_number}: {cells['file']!r} is not the path of a file within "
                "the recordings directory"
            )
        yield line_number, name, cells


def is_manifest(file: Path) -> bool:
    """Return whether `file` is a CSV or TSV file with a manifest header."""
    if file.suffix.lower() not in (".csv", ".tsv"):
        return False
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as text:
            _, _, header = _find_header(file, text.read(_HEAD_LENGTH).splitlines())
    except (NoifiError, OSError, csv.Error):
        return False
    return len(header) <= _MAX_COLUMNS


def _iter_rows(manifest: Path) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        lines = manifest.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        header_index, delimiter, header = _find_header(manifest, lines)
        reader = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            line_number = header_index + 1 + reader.line_num
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise NoifiError(
                    f"{manifest}, line {line_number}: more cells than the header has; is a quote missing?"
                )
            if any(cells) and [cell.lower() for cell in cells] != header:
                yield line_number, dict.fromkeys(_COLUMNS, "") | dict(zip(header, cells, strict=False))
    except (UnicodeDecodeError, csv.Error) as error:
        raise NoifiError(f"{manifest} cannot be read; save it as CSV in UTF-8 ({error})") from None


def _find_header(manifest: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's index in `lines`, the delimiter and the lowercase column names."""
    for header_index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            if {"file", "label"} <= set(header):
                if duplicates := [column for column in _COLUMNS if header.count(column) > 1]:
                    raise NoifiError(
                        f"{manifest}, line {header_index + 1}: two columns are named {duplicates[0]}"
                    )
                return header_index, delimiter, header
    raise NoifiError(f"{manifest} has no header with the columns file and label (optional: group, split)")
