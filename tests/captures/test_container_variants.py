"""Less common valid forms of the container formats, and small files that expand when they are read."""

import gzip
import io
import struct
from datetime import datetime, timedelta

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from noifi.core.errors import NoifiError
from noifi.data.captures import hdf5
from noifi.data.captures import read as read_module
from tests.captures import builders
from tests.captures.test_long_captures import measure_peak_memory
from tests.captures.test_plain_matrices import COLUMN_NAMES, EXPECTED, PLAIN_CSV, SECONDS, VALUES

PCAP = builders.make_nexmon_pcap(builders.make_random_csi(40, 64))
DATETIMES = [datetime(2025, 1, 1) + timedelta(seconds=seconds) for seconds in SECONDS]
COLUMNS = dict(zip(COLUMN_NAMES, VALUES.T, strict=True))


def make_hdf5_file(write_datasets, header=b""):
    """Return an HDF5 file filled by `write_datasets(file)`, with `header` in a 1,024-byte user block."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=1024) as file:
        write_datasets(file)
    return header + buffer.getvalue()[len(header) :]


def test_pcapng_skips_packets_of_other_interfaces(read_content):
    interface = builders.make_pcapng_block(1, struct.pack("<H2xI", 127, 65535))
    packet = builders.make_pcapng_block(6, struct.pack("<5I", 1, 0, 0, 60, 60) + bytes(60))
    capture = read_content(builders.convert_to_pcapng(PCAP) + interface + packet)
    assert capture.dropped == {"on an interface of link type 127": 1}
    assert_array_equal(capture.amplitude, read_content(PCAP).amplitude)


def test_pcapng_simple_packet_blocks(read_content):
    capture = read_content(builders.convert_to_pcapng(PCAP, simple_blocks=True))
    assert (capture.times, capture.dropped) == (None, {})
    assert_array_equal(capture.amplitude, read_content(PCAP).amplitude)


@pytest.mark.parametrize("content", [PCAP, PLAIN_CSV.encode()], ids=["pcap", "csv"])
def test_truncated_gzip_yields_complete_packets(read_content, content):
    # Level 0 stores the bytes, so this removes the 8-byte trailer and the last 3 bytes of the content.
    capture = read_content(gzip.compress(content, compresslevel=0)[:-11])
    assert "gzip stream is truncated" in capture.warnings[-1]
    assert_array_equal(capture.amplitude, read_content(content).amplitude[:-1])


def test_hdf5_with_user_block(read_content):
    content = make_hdf5_file(lambda file: file.create_dataset("csi", data=VALUES), header=b"1,2,3,4\n")
    assert_array_equal(read_content(content).amplitude, EXPECTED)


@pytest.mark.parametrize("names", [("r", "i"), ("real", "imag"), ("Re", "Im")])
def test_hdf5_integer_complex_fields(read_content, names):
    csi = builders.make_random_csi(5, 3, 30)
    records = np.rec.fromarrays([csi.real, csi.imag], [(name, "i2") for name in names])
    assert_allclose(read_content(builders.make_hdf5_file(csi=records)).amplitude, np.abs(csi), rtol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        builders.make_parquet_file({"t": DATETIMES} | COLUMNS),
        builders.make_parquet_file({"t": pyarrow.array(DATETIMES, pyarrow.timestamp("ns", "UTC"))} | COLUMNS),
        builders.make_parquet_file(COLUMNS | {"__index_level_0__": DATETIMES}),
        builders.make_parquet_file({"t": DATETIMES, "csi": VALUES.tolist()}),
        builders.make_workbook(
            csi=[[time, *row] for time, row in zip(DATETIMES, VALUES.tolist(), strict=True)]
        ),
    ],
    ids=["parquet", "time zone", "pandas index", "list column", "xlsx"],
)
def test_datetime_column_gives_packet_times(read_content, content):
    capture = read_content(content, time_unit="ms")
    assert_array_equal(capture.amplitude, EXPECTED)
    assert_allclose(capture.times, SECONDS, atol=1e-6)


@pytest.mark.parametrize(
    "columns",
    [
        {name: column.astype(str) for name, column in COLUMNS.items()},
        {"csi": [str(row) for row in VALUES.tolist()]},
        {"csi": [None, *VALUES.tolist(), []]},
    ],
    ids=["numbers as strings", "lists as strings", "missing lists"],
)
def test_parquet_column_types(read_content, columns):
    assert_array_equal(read_content(builders.make_parquet_file(columns)).amplitude, EXPECTED)


@pytest.mark.parametrize("store_schema", [False, True], ids=["string", "category"])
def test_parquet_repeated_string_is_rejected(read_content, monkeypatch, store_schema):
    monkeypatch.setattr(read_module, "BASE_EXPANSION_BYTES", 1 << 20)
    notes = pyarrow.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["x" * 100_000])
    table = pyarrow.table({"note": notes})
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer, store_schema=store_schema)
    with pytest.raises(NoifiError, match="size limit of 1 MiB"):
        read_content(buffer.getvalue())


@pytest.mark.parametrize("transposed", [False, True])
def test_hdf5_unwritten_chunks_are_not_read(read_content, monkeypatch, transposed):
    def write_datasets(file):
        if transposed:
            file.create_dataset("csi", (12, 10**7), float, chunks=(12, 1), fillvalue=1)[:, :40] = VALUES.T
        else:
            file.create_dataset("csi", (10**7, 12), float, chunks=(1, 12), fillvalue=1)[:40] = VALUES

    monkeypatch.setattr(hdf5, "CHUNKS_PER_READ", 7)
    axes = ["subcarrier", "packet"] if transposed else None
    capture, peak_bytes = measure_peak_memory(lambda: read_content(make_hdf5_file(write_datasets), axes=axes))
    assert_array_equal(capture.amplitude, EXPECTED)
    assert peak_bytes < 10**7


def test_hdf5_sparse_chunks_are_rejected(read_content):
    def write_datasets(file):
        file.create_dataset("csi", (10**6, 12), "f4", chunks=(1, 12))[-40:] = VALUES

    with pytest.raises(NoifiError, match="size limit of 64 MiB"):
        read_content(make_hdf5_file(write_datasets))


def test_matlab_nested_references_are_not_followed(read_content):
    def write_datasets(file):
        target = file.create_dataset("leaf", data=[[1.0]])
        for level in range(8):
            target = file.create_dataset(f"level{level}", data=np.array([[target.ref] * 20], h5py.ref_dtype))

    with pytest.raises(NoifiError, match="holds 0 matrices"):
        read_content(make_hdf5_file(write_datasets, header=b"MATLAB 7.3"))


@pytest.mark.parametrize("suffix", ["", "]]", "][", '"]'])
def test_line_of_unclosed_lists_is_rejected(read_content, suffix):
    with pytest.raises(NoifiError, match="field limit"):
        read_content("[1" * 100_000 + suffix)


def test_matlab_cell_with_external_link_does_not_open_other_file(read_content, tmp_path):
    (tmp_path / "other.h5").write_bytes(builders.make_hdf5_file(csi=VALUES[:1].T))

    def write_datasets(file):
        cells = [file.create_group(f"#refs#/{index}") for index in range(len(VALUES))]
        cells[0]["csi"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "csi")
        for cell, packet in zip(cells[1:], VALUES[1:], strict=True):
            cell["csi"] = packet[:, None]
        file["trace"] = np.array([[cell.ref for cell in cells]], h5py.ref_dtype)

    assert_array_equal(
        read_content(make_hdf5_file(write_datasets, header=b"MATLAB 7.3")).amplitude, EXPECTED[1:]
    )


def test_datetime_column_with_missing_values_is_not_the_default_time_column(read_content):
    content = builders.make_parquet_file({"time": [*DATETIMES[:-1], None], **COLUMNS})
    capture = read_content(content)
    assert_array_equal(capture.amplitude, EXPECTED)
    assert capture.times is None
    with pytest.raises(NoifiError, match="NaN"):
        read_content(content, time_column="time")


def test_date_column_is_not_the_default_time_column(read_content):
    dates = {"day": [timestamp.date() for timestamp in DATETIMES]}
    date_only = read_content(builders.make_parquet_file(dates | COLUMNS), columns=["1:"])
    with_times = read_content(
        builders.make_parquet_file(dates | {"time": DATETIMES} | COLUMNS), columns=["2:"]
    )
    assert date_only.times is None
    assert_allclose(with_times.times, SECONDS, atol=1e-6)


def test_hdf5_string_matrix_is_not_a_candidate(read_content):
    content = builders.make_hdf5_file(csi=VALUES, names=np.full((5, 2), b"a"))
    assert_array_equal(read_content(content).amplitude, EXPECTED)
