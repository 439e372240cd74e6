import gzip
import json
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from noifi.core.errors import NoifiError
from noifi.data.captures import read as read_module
from noifi.data.captures.options import AmbiguousLayoutError
from tests.captures import builders
from tests.captures.test_plain_matrices import COLUMN_NAMES, EXPECTED, PLAIN_CSV, VALUES, format_csv

rng = np.random.default_rng(0)
ESP32_CSI = np.fft.fftshift(builders.make_esp32_csi(40), axes=1)
ESP32_CSI[:, 32:34] = [0, 1] * builders.make_random_csi(40, 2, component_limit=16)
ESP32_CSI[:, :2] = [110 + 96j, -3]
ESP32_CSI[25:, 1] = 6
IQ_PAIRS = np.ascontiguousarray(ESP32_CSI).view(float).astype(int)
VALID_SUBCARRIERS = np.r_[6:32, 33:59]
CONTAINERS = {
    "csv": lambda: gzip.compress(PLAIN_CSV.encode()),
    "npy": lambda: gzip.compress(builders.save_to_bytes(np.save, VALUES)),
    "hdf5": lambda: builders.make_hdf5_file(**{"day 1/csi": VALUES, "time": VALUES[:, 0]}),
    "mat": lambda: builders.make_hdf5_file(matlab=True, csi=VALUES),
    "xlsx": lambda: builders.make_workbook(
        notes=[["Kitchen", 2]], csi=[["Day 2"], [], COLUMN_NAMES, *VALUES.tolist()]
    ),
    "parquet": lambda: builders.make_parquet_file(dict(zip(map(str, range(12)), VALUES.T, strict=True))),
    "jsonl": lambda: builders.make_json_lines(VALUES.tolist()),
}


@pytest.mark.parametrize("format", CONTAINERS)
def test_container_formats_and_size_limits(read_content, monkeypatch, format):
    content = CONTAINERS[format]()
    capture = read_content(content)
    assert capture.format == format
    assert_array_equal(capture.amplitude, EXPECTED)
    monkeypatch.setattr(read_module, "MAX_FILE_BYTES", VALUES.nbytes - 1)
    with pytest.raises(NoifiError, match="limit"):
        read_content(content)


def test_missing_dependency_error_names_package(read_content, monkeypatch):
    content = CONTAINERS["hdf5"]()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(NoifiError, match="pip install h5py"):
        read_content(content)


def test_multiple_sheets_require_key(read_content):
    workbook = builders.make_workbook(monday=VALUES[::-1].tolist(), tuesday=VALUES.tolist())
    with pytest.raises(NoifiError, match=r"set `key`.*monday, tuesday"):
        read_content(workbook)
    assert_array_equal(read_content(workbook, key="tuesday").amplitude, EXPECTED)


def test_hdf5_ignores_external_data(read_content, tmp_path):
    import h5py

    (tmp_path / "secret").write_bytes(VALUES.tobytes())
    (tmp_path / "other.h5").write_bytes(builders.make_hdf5_file(csi=VALUES))
    with h5py.File(tmp_path / "outer.h5", "w") as file:
        file.create_dataset("raw", VALUES.shape, float, external=[(tmp_path / "secret", 0, VALUES.nbytes)])
        file["linked"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "csi")
    with pytest.raises(NoifiError, match="stored in other files"):
        read_content((tmp_path / "outer.h5").read_bytes())


@pytest.mark.parametrize(
    "serialize",
    [
        builders.make_matlab_cell_file,
        lambda packets: builders.make_matlab_cell_file(packets, do_compression=True),
        lambda packets: builders.save_to_bytes(
            savemat, {"trace": np.array([(packet,) for packet in packets], [("csi", object)])}
        ),
        lambda packets: builders.make_hdf5_file(matlab=True, trace=packets),
    ],
)
def test_matlab_cells_and_structures_yield_packets(read_content, serialize):
    csi = builders.make_random_csi(5, 1, 3, 30)
    capture = read_content(serialize([*csi, builders.make_random_csi(2, 3, 30)]))
    assert capture.dropped == {"other shape or band": 1}
    assert_allclose(capture.amplitude, builders.compute_expected_amplitude(csi), rtol=1e-6)


def format_log(template, header=""):
    return header + "".join(
        template.format(index, row, " ".join(map(str, row))) + "\n"
        for index, row in enumerate(IQ_PAIRS.tolist())
    )


LIST_TABLES = {
    "quoted": format_log('{0},-50,"{1}"', "time,rssi,data\n"),
    "unquoted": format_log("{0},{1},walk"),
    "spaces": format_log("{0};[{2} ]"),
    "single column": format_log("{1}"),
    "custom firmware": format_log('CSI_DATA,{0},-50,"{1}"', "boot: ready\n"),
    "json lines": builders.make_json_lines(IQ_PAIRS.tolist()),
    "json pairs": builders.make_json_lines(IQ_PAIRS.reshape(40, 64, 2).tolist()),
    "parquet": builders.make_parquet_file({"rssi": [-50] * 40, "csi": IQ_PAIRS.tolist()}),
}


@pytest.mark.parametrize("content", LIST_TABLES.values(), ids=LIST_TABLES)
def test_signed_list_column_is_read_as_iq_pairs(read_content, content):
    capture = read_content(content)
    assert_array_equal(capture.subcarriers, VALID_SUBCARRIERS)
    assert_allclose(capture.amplitude[:, 0], np.abs(ESP32_CSI[:, VALID_SUBCARRIERS]), rtol=1e-6)


def test_malformed_and_mismatched_lists_count_as_dropped(read_content):
    log = (
        LIST_TABLES["json lines"]
        + b"\n"
        + builders.make_json_lines([[1, -2, 3, 4]])
        + b"\n"
        + LIST_TABLES["json lines"][:99]
    )
    capture = read_content(log, time_column="ts", time_unit="ms")
    assert (capture.dropped, capture.times[-1]) == ({"broken": 1, "other shape or band": 1}, 0.39)


@pytest.mark.parametrize("null", [-np.inf, np.nan])
@pytest.mark.parametrize("bins", [slice(None), slice(4, 61)])
def test_null_bins_in_decibels(read_content, null, bins):
    decibels = np.full((40, 64), null)
    decibels[:, VALID_SUBCARRIERS] = 20 * np.log10(np.abs(ESP32_CSI[:, VALID_SUBCARRIERS]))
    assert_allclose(
        read_content(format_csv(decibels[:, bins])).amplitude[:, 0], decibels[:, VALID_SUBCARRIERS], rtol=1e-6
    )
    decibels[3, 7] = null
    with pytest.raises(NoifiError, match="line 4"):
        read_content(format_csv(decibels))
    assert read_content(format_csv(decibels), subcarriers=[8, 9]).amplitude.shape == (40, 1, 2)


@pytest.mark.parametrize("delimiter", [",", "\t", "   "])
def test_complex_cells_with_spaces(read_content, delimiter):
    csi = builders.make_random_csi(5, 6)
    rows = (
        delimiter.join(f"{z.real:g} {'-+'[int(z.imag > 0)]} {abs(z.imag):g}i" for z in row) for row in csi
    )
    assert_allclose(read_content("\n".join(rows)).amplitude[:, 0], np.abs(csi), rtol=1e-6)


def test_increasing_invalid_byte_is_not_detected_as_timestamp(read_content):
    assert_array_equal(
        read_content(builders.save_to_bytes(np.savez, csi=IQ_PAIRS.astype(np.int8)), form="iq").subcarriers,
        VALID_SUBCARRIERS,
    )


INTEGER_AMPLITUDES = np.rint(20 + 6 * np.sin(np.arange(30) / 4) + rng.normal(size=(40, 30))).astype(int)
LABELS = rng.integers(5, size=40)
RSSI = rng.integers(-70, -40, 40)


@pytest.mark.parametrize(
    "content, columns, width",
    [
        (format_csv(INTEGER_AMPLITUDES, LABELS), "0:30", 30),
        (format_csv(np.rint(INTEGER_AMPLITUDES * rng.uniform(0.1, 0.4, (40, 1))), LABELS + 3), "0:30", 30),
        (format_csv(LABELS, LABELS[::-1], INTEGER_AMPLITUDES[:, :20]), "2:22", 20),
        (format_csv(np.abs(ESP32_CSI), np.zeros(40)), "0:64", 52),
        (format_csv(np.arange(40), np.abs(ESP32_CSI), np.arange(40) / 50), "1:65", 52),
        (format_csv(RSSI, IQ_PAIRS, LABELS), "1:129", 52),
        (format_csv(RSSI, builders.make_random_csi(40, 52).view(float), LABELS), "1:105", 52),
        (format_csv(np.arange(40), builders.make_random_csi(40, 30)), "1:31", 30),
    ],
    ids=range(8),
)
def test_suggested_columns_parse_file(read_content, content, columns, width):
    with pytest.raises(AmbiguousLayoutError, match=re.escape(json.dumps([columns]))) as error_info:
        read_content(content)
    assert read_content(content, **error_info.value.suggested_options).amplitude.shape == (40, 1, width)


def test_unparsable_columns_are_not_suggested(read_content):
    with pytest.raises(AmbiguousLayoutError) as error_info:
        read_content(format_csv(np.arange(40), np.where(VALUES > 29.9, np.nan, VALUES)))
    assert "such as" not in str(error_info.value)


@pytest.mark.parametrize("shape", [(120, 90), (200, 30), (120, 3, 30), (250, 30), (100, 342), (70, 50)])
def test_transposed_array_requires_axes(read_content, shape):
    values = 20 + 6 * np.sin(np.arange(shape[-1]) / 4) + rng.normal(size=shape)
    assert read_content(builders.save_to_bytes(np.save, values)).amplitude.shape[::2] == (shape[0], shape[-1])
    with pytest.raises(AmbiguousLayoutError, match="set `axes`"):
        read_content(builders.save_to_bytes(np.save, values.T))
