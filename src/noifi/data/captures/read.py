"""Read a recording in any supported file format."""

import gzip
import io
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

from noifi.core.errors import NoifiError
from noifi.data.captures.arrays import find_array
from noifi.data.captures.capture import Capture
from noifi.data.captures.esp32 import UNKNOWN_COLUMN_COUNT
from noifi.data.captures.formats import (
    DECODERS,
    GZIP_SIGNATURE,
    HEAD_SIZES,
    detect_format,
    explain_unknown_format,
)
from noifi.data.captures.health import check_capture_quality, describe_drops
from noifi.data.captures.matrices import convert_array_to_packets, convert_table_to_packets
from noifi.data.captures.options import DEFAULT_READ_OPTIONS, ReadOptions
from noifi.data.captures.packets import (
    DROP_OTHER_GROUP,
    Decoder,
    Packets,
    check_size_limit,
    merge_batches,
    translate_parse_errors,
)
from noifi.data.captures.selection import Clock, select_packets
from noifi.data.captures.tables import read_table

MAX_FILE_BYTES = 1 << 30
MAX_TEXT_BYTES = 1 << 28
TEXT_FORMATS = ("csv", "jsonl")
TABLE_FORMATS = (*TEXT_FORMATS, "xlsx", "parquet")
# Beyond the base allowance, a container may expand by at most this ratio. CSI compresses far less.
MAX_EXPANSION_RATIO = 200
BASE_EXPANSION_BYTES = 1 << 26
# Small enough for the temporary arrays to fit in the CPU cache.
CHUNK_SIZE = 1 << 20
CAPTURE_SUFFIXES = {".dat", ".pcap", ".pcapng", ".csi", ".npy", ".npz", ".mat"}
# Source code and documents can contain numeric rows or samples of a radio's log output.
SOURCE_CODE_SUFFIXES = {".c", ".cc", ".cpp", ".h", ".hpp", ".ino", ".m", ".py", ".ipynb", ".r", ".js", ".sh"}
DOCUMENT_SUFFIXES = {".md", ".rst", ".html", ".svg", ".xml", ".yaml", ".yml", ".docx", ".pptx"}


def is_recording(path: Path) -> bool:
    """Return whether `path` is a recording and not an unrelated file, from its name and leading bytes.

    An empty or corrupt file with a recording's suffix counts as one, so that `read_capture` reports it.
    """
    suffix = path.suffix.lower()
    if path.name.startswith(".") or suffix in SOURCE_CODE_SUFFIXES | DOCUMENT_SUFFIXES or not path.is_file():
        return False
    if suffix in CAPTURE_SUFFIXES:
        return True
    try:
        head, _ = _read_head(path)
    except NoifiError:
        return True
    if path.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
        return False
    return detect_format(head) is not None or (suffix == ".csv" and (b"\0" in head or not head.strip()))


def read_capture(
    path: Path, options: ReadOptions = DEFAULT_READ_OPTIONS, decoders: Mapping[str, type[Decoder]] = DECODERS
) -> Capture:
    """Read the CSI amplitudes of a file, detecting the format from its content.

    Args:
        path: A radio log, table or array file, optionally gzipped.
        options: The packet and channel selection, and the layout of a table or array.
        decoders: The decoder class for each radio format name.

    Returns:
        The largest packet group that matches `options`, with axes (packet, stream, subcarrier).

    Raises:
        NoifiError: The file is unreadable, ambiguous, too large or constant. The message starts with `path`.
    """
    try:
        return _read_file(Path(path), options, decoders)
    except NoifiError as error:
        error.args = (f"{path}: {error}",)
        raise
    except OSError as error:
        raise NoifiError(f"{path}: {error.strerror or error}") from None


def _read_file(path: Path, options: ReadOptions, decoders: Mapping[str, type[Decoder]]) -> Capture:
    """Detect the format, enforce its size limit, decompress the file if it is gzipped, and parse it."""
    file_size = path.stat().st_size
    if not path.is_file():
        raise NoifiError("is not a file")
    head, is_gzipped = _read_head(path)
    format = detect_format(head)
    if format is None:
        raise NoifiError(explain_unknown_format(head))
    max_bytes = MAX_TEXT_BYTES if format in TEXT_FORMATS else MAX_FILE_BYTES
    check_size_limit(file_size, max_bytes)
    if not is_gzipped:
        return _parse_file(path, format, head, options, decoders)
    # The array and table parsers need random access, which is slow in a gzip stream.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        decompressed_path = Path(temporary_directory, "decompressed")
        with decompressed_path.open("wb") as destination:
            is_truncated = _decompress_file(path, destination, max_bytes)
            check_size_limit(destination.tell(), max_bytes)
        if is_truncated and format in TEXT_FORMATS:
            decompressed_path.write_bytes(decompressed_path.read_bytes().rpartition(b"\n")[0])
        capture = _parse_file(decompressed_path, format, head, options, decoders)
    if is_truncated:
        capture.warnings.append("The gzip stream is truncated. Only its complete packets were read.")
    return capture


def _decompress_file(path: Path, destination: IO[bytes], max_bytes: int) -> bool:
    """Decompress `path` until `destination` exceeds `max_bytes`. Return whether the stream is truncated."""
    with translate_parse_errors("gzip"), gzip.open(path) as source:
        try:
            while destination.tell() <= max_bytes and (chunk := source.read1(min(CHUNK_SIZE, max_bytes))):
                destination.write(chunk)
        except EOFError:
            return True
    return False


def _parse_file(
    path: Path, format: str, head: bytes, options: ReadOptions, decoders: Mapping[str, type[Decoder]]
) -> Capture:
    """Parse the uncompressed file at `path` as `format`, select its packets and check their quality."""
    dropped: Counter[str] = Counter()
    clock = Clock(wraps=False)
    max_bytes = min(max(MAX_EXPANSION_RATIO * path.stat().st_size, BASE_EXPANSION_BYTES), MAX_FILE_BYTES)
    if format in decoders:
        decoder = decoders[format](head, options)
        batches = merge_batches(_decode_chunks(path, decoder))
        format = decoder.format
        dropped = decoder.dropped
        clock = Clock(decoder.clock_wraps)
        if not batches and dropped[UNKNOWN_COLUMN_COUNT]:
            # Custom ESP32 firmware prints different columns around the same CSI list.
            return _parse_file(path, "csv", head, options, decoders)
        if not batches:
            raise NoifiError(f"no usable {format} packets (dropped: {describe_drops(dropped)})")
    elif format in TABLE_FORMATS:
        with translate_parse_errors(format), path.open("rb") as file:
            table = read_table(file, format, options, max_bytes, dropped)
        batches = [convert_table_to_packets(table, options)]
    else:
        values, cell_count = find_array(path, format, options.key, max_bytes)
        dropped[DROP_OTHER_GROUP] = cell_count - len(values) if cell_count else 0
        batches = [convert_array_to_packets(values, options, packets_first=bool(cell_count))]
        del values
    capture = select_packets(format, batches, options, clock)
    if not len(capture.amplitude):
        raise NoifiError("the recording is constant: every value is zero")
    has_timestamps = capture.times is not None and (capture.times[-1] > 0 or len(capture.times) == 1)
    # Unary plus removes a Counter's zero entries.
    capture = replace(
        capture, dropped={**+dropped, **capture.dropped}, times=capture.times if has_timestamps else None
    )
    capture.warnings.extend(check_capture_quality(capture))
    return capture


def _read_head(path: Path) -> tuple[bytes, bool]:
    """Return the file's leading bytes, decompressed if necessary, and whether it is gzipped."""
    with path.open("rb") as file:
        head = file.read(HEAD_SIZES[-1])
    if not head.startswith(GZIP_SIGNATURE):
        return head, False
    buffer = io.BytesIO()
    _decompress_file(path, buffer, HEAD_SIZES[-1])
    return buffer.getvalue()[: HEAD_SIZES[-1]], True


def _decode_chunks(path: Path, decoder: Decoder) -> Iterator[Packets]:
    file_size = path.stat().st_size
    with path.open("rb") as file:
        for offset in range(0, file_size, CHUNK_SIZE):
            chunk = file.read(min(CHUNK_SIZE, file_size - offset))
            yield from decoder.feed(chunk, is_final=offset + CHUNK_SIZE >= file_size)
