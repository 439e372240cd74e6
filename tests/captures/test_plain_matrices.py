import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from noifi.core.errors import NoifiError
from noifi.data.captures import read as read_module
from noifi.data.captures.options import ReadOptions
from tests.captures.builders import make_intel_log, make_random_csi, save_to_bytes

RNG = np.random.default_rng(0)
VALUES = RNG.uniform(10, 30, (40, 12)).round(2)
EXPECTED = VALUES[:, None].astype(np.float32)
COLUMN_NAMES = [f"sub{index}" for index in range(12)]
SECONDS = np.arange(40) / 50


def format_csv(*columns, names=None):
    header_rows = [names] if names else []
    rows = header_rows + np.column_stack(columns).tolist()
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def format_csv_with_cell(value):
    rows = VALUES.astype(object)
    rows[2, 0] = value
    return format_csv(rows)


PLAIN_CSV = format_csv(VALUES)
CSV_DIALECTS = {
    "clean": PLAIN_CSV,
    "semicolons and decimal commas": PLAIN_CSV.replace(",", ";").replace(".", ","),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "spaces": PLAIN_CSV.replace(",", "  "),
    "quoted decimal commas": '"'
    + PLAIN_CSV.replace(",", '"|"').replace(".", ",").replace("|", ",").replace("\n", '"\n"'),
    "header": format_csv(VALUES, names=COLUMN_NAMES),
    "numbered header": format_csv(VALUES, names=list(range(12))),
    "title": "Kitchen, day 2,,,,,,,,,,\n\n" + format_csv(VALUES, names=COLUMN_NAMES),
    "title with a number": "2024\n" + PLAIN_CSV,
    "byte-order mark and CRLF": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "empty rows": PLAIN_CSV.replace("\n", "\n\n,,,,,,,,,,,\n", 3),
    "trailing delimiter": PLAIN_CSV.replace("\n", ",\n"),
}


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialects_yield_same_packets(read_content, dialect):
    capture = read_content(CSV_DIALECTS[dialect])
    assert (capture.format, capture.times) == ("csv", None)
    assert_array_equal(capture.amplitude, EXPECTED)


@pytest.mark.parametrize(
    "serialize", [format_csv, lambda *columns: save_to_bytes(np.save, np.column_stack(columns))]
)
@pytest.mark.parametrize(
    "extra_column, cause",
    [
        (SECONDS, "like time"),
        (1.7e9 + SECONDS, "like time"),
        (RNG.integers(-70, -40, 40), "like RSSI"),
        (np.full(40, 3), "like a label"),
        (np.zeros(40), "like a label"),
        (RNG.uniform(-np.pi, np.pi, (40, 12)), "like a phase"),
    ],
)
def test_non_csi_columns_are_rejected(read_content, serialize, extra_column, cause):
    with pytest.raises(NoifiError, match=f'column 12: .*{cause}.*such as \\["0:12"\\]'):
        read_content(serialize(VALUES, extra_column))
    assert_array_equal(read_content(serialize(VALUES, extra_column), columns=["0:12"]).amplitude, EXPECTED)


def test_columns_and_time_column_selected_by_name(read_content):
    text = format_csv(SECONDS * 1000, VALUES, np.full(40, "walk"), names=["t", *COLUMN_NAMES, "what"])
    with pytest.raises(NoifiError, match=r"column 0 \('t'\).*column 13 \('what'\)"):
        read_content(text)
    capture = read_content(text, columns=["sub*"], time_column="t", time_unit="ms", streams=3)
    assert_array_equal(capture.amplitude, EXPECTED.reshape(40, 3, 4))
    assert_allclose(capture.times, SECONDS)


def test_iq_pairs_require_form_option(read_content):
    csi = make_random_csi(40, 12)
    text = format_csv(csi.view(float).astype(int))
    with pytest.raises(NoifiError, match="may be I/Q pairs"):
        read_content(text)
    assert_allclose(read_content(text, form="iq").amplitude[:, 0], np.abs(csi), rtol=1e-6)
    assert read_content(text, form="amplitude").amplitude.shape == (40, 1, 24)


def test_small_negative_fraction_is_accepted(read_content):
    assert read_content(format_csv(VALUES - 11)).amplitude.min() < 0


def test_complex_cells_yield_magnitudes(read_content):
    csi = make_random_csi(5, 6)
    assert_allclose(read_content(format_csv(csi)).amplitude[:, 0], np.abs(csi), rtol=1e-6)


def test_null_and_invalid_bins_removed_only_from_complete_fft(read_content):
    values = RNG.uniform(10, 30, (40, 64))
    values[:, 0] *= 8
    values[:, [15, *range(27, 38)]] = 0
    assert_array_equal(read_content(format_csv(values)).subcarriers, np.r_[1:27, 38:64])
    assert read_content(format_csv(values[:, 4:])).amplitude.shape == (40, 1, 60)


@pytest.mark.parametrize(
    "content, options, cause",
    [
        (format_csv_with_cell("nan"), {}, "NaN or infinite values in 1 packets, first in line 3"),
        (format_csv_with_cell("-inf"), {}, "NaN or infinite"),
        (format_csv_with_cell("1e300"), {}, "NaN or infinite"),
        (format_csv_with_cell("n/a"), {}, "column 0: line 3 holds 'n/a'"),
        (format_csv_with_cell('"1,234"'), {}, "both points and commas"),
        (PLAIN_CSV + "1,2,3\n", {}, "line 41 has 3 cells"),
        (
            format_csv(VALUES, names=sorted(COLUMN_NAMES, reverse=True)),
            {},
            "not in the order of their numbers",
        ),
        (format_csv(np.full((40, 12), 1.5)), {}, "constant"),
        (format_csv(np.tile(VALUES[0], (40, 1))), {}, "constant"),
        (format_csv(np.zeros((40, 12))), {}, "constant"),
        (PLAIN_CSV, {"columns": ["0:13"]}, "columns: '0:13' is not in a table with 12 columns"),
        (PLAIN_CSV, {"streams": 5}, "do not divide into 5 streams"),
        (PLAIN_CSV.encode("utf-16"), {}, "UTF-16"),
        (b"K\xfcche\n" + PLAIN_CSV.encode(), {}, "not UTF-8"),
        (b"", {}, "is empty"),
        (b"Notes on day 2", {}, "no CSI in a known format"),
        (pickle.dumps(VALUES), {}, "never loaded"),
        (save_to_bytes(np.save, np.array([{}, {}])), {}, "never loaded"),
        (save_to_bytes(np.savez, csi=np.array([{}, {}])), {}, "never loaded"),
        (save_to_bytes(np.save, np.zeros((0, 12))), {}, r"shape \(0, 12\)"),
        (save_to_bytes(np.save, np.full((4, 2, 9), np.nan)), {}, "NaN"),
        (save_to_bytes(np.save, np.ones((9, 30, 3))), {}, "set `axes`"),
        (save_to_bytes(np.save, np.ones((90, 2000))), {}, "set `axes`"),
        (save_to_bytes(np.savez, a=VALUES, b=VALUES), {}, "set `key`"),
        (save_to_bytes(np.savez, a=VALUES), {"key": "b"}, "found: a"),
        (b"MATLAB 7.3 MAT-file" + bytes(200), {}, "a damaged mat file"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_invalid_file_error_names_file_and_cause(read_content, content, options, cause):
    with pytest.raises(NoifiError, match=f"recording: .*{cause}"):
        read_content(content, **options)


@pytest.mark.parametrize(
    "format, serialize",
    [
        ("npy", lambda csi: save_to_bytes(np.save, csi)),
        ("npz", lambda csi: save_to_bytes(np.savez_compressed, csi=csi, times=SECONDS)),
        (
            "mat",
            lambda csi: save_to_bytes(savemat, {"note": "text", "rate": 50, "csi": csi, "more": {"a": 1}}),
        ),
        ("mat", lambda csi: save_to_bytes(savemat, {"rate": 50, "channel_state": csi}, do_compression=True)),
    ],
)
def test_array_formats_and_axis_orders(read_content, format, serialize):
    capture = read_content(serialize(VALUES))
    assert capture.format == format
    assert_array_equal(capture.amplitude, EXPECTED)
    assert_array_equal(read_content(serialize(VALUES.T), axes=["subcarrier", "packet"]).amplitude, EXPECTED)
    csi = make_random_csi(5, 30, 3, 2)
    capture = read_content(serialize(csi), axes=["packet", "subcarrier", "stream", "stream"])
    assert_allclose(capture.amplitude, np.abs(csi).reshape(5, 30, 6).transpose(0, 2, 1), rtol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        make_intel_log(make_random_csi(20, 3, 1, 30)),
        save_to_bytes(np.savez_compressed, csi=np.ones((100, 100))),
        save_to_bytes(savemat, {"csi": np.ones((100, 100))}, do_compression=True),
    ],
    ids=["on disk", "unpacked npz", "unpacked mat"],
)
def test_size_limits(read_content, monkeypatch, content):
    monkeypatch.setattr(read_module, "MAX_FILE_BYTES", 2000)
    with pytest.raises(NoifiError, match="limit"):
        read_content(content)


def test_is_recording_rejects_other_files(tmp_path):
    recordings = {
        "walk.txt": PLAIN_CSV.encode(),
        "walk": make_intel_log(make_random_csi(1, 3, 1, 30)),
        "empty.csv": b"",
    }
    other_files = {
        "README.md": b"# Day 2\n",
        "._walk.dat": b"x",
        "room.png": b"\x89PNG\0",
        "list.csv": b"a.dat,1\n",
        "model.h": b"int weights[] = {\n1, 2, 3, 4, 5, 6\n};",
    }
    for name, content in (recordings | other_files).items():
        (tmp_path / name).write_bytes(content)
    assert {path.name for path in tmp_path.iterdir() if read_module.is_recording(path)} == set(recordings)


def test_read_options_json_round_trip():
    options = ReadOptions(sender="AA:00:00:00:00:01", columns=[1, "2:9"], time_column=0, subcarriers=[-3, 4])
    assert ReadOptions.model_validate_json(options.model_dump_json()) == options
