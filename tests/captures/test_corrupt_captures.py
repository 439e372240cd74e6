"""Corrupt and truncated input, read from files and from live streams."""

import gzip
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from noifi.core.errors import NoifiError
from noifi.data.captures import read as read_module
from noifi.data.captures.live import LiveReader
from noifi.data.captures.options import ReadOptions
from tests.captures import builders

CASE_COUNT = int(os.environ.get("NOIFI_DAMAGE_CASES", 80))
RADIO_SAMPLES = builders.make_radio_captures(40)
MATRIX = np.abs(builders.make_random_csi(20, 8))
SAMPLES = {
    **builders.make_radio_captures(4),
    "nexmon floats": builders.make_nexmon_pcap(
        np.random.default_rng(0).integers(2**30, size=(4, 256)), chip=0x6A
    ),
    "picoscenes intel": builders.make_picoscenes_log(builders.make_random_csi(4, 2, 1, 30), device=0x5300),
    "esp-csi": builders.make_esp32_log(builders.make_random_csi(4, 53), style="c6"),
    "csv": builders.save_to_bytes(
        np.savetxt, MATRIX, fmt="%.2f", delimiter=",", header="a1,a2,a3,a4,a5,a6,a7,a8", comments=""
    ),
    "npy": builders.save_to_bytes(np.save, MATRIX),
    "npz": builders.save_to_bytes(np.savez_compressed, csi=MATRIX),
    "mat": builders.save_to_bytes(savemat, {"csi": MATRIX[:2]}),
    "compressed mat": builders.save_to_bytes(savemat, {"csi": MATRIX}, do_compression=True),
    "esp32-c6": builders.make_esp32_log(builders.make_random_csi(4, 128), style="c6"),
    "gzip": gzip.compress(builders.make_nexmon_pcap(builders.make_random_csi(4, 64)), mtime=0),
    "mat cells": builders.make_matlab_cell_file(builders.make_random_csi(3, 2, 8)),
    "mat 7.3": builders.make_hdf5_file(matlab=True, csi=MATRIX),
    "mat 7.3 cells": builders.make_hdf5_file(matlab=True, trace=list(builders.make_random_csi(3, 2, 8))),
    "hdf5": builders.make_hdf5_file(csi=MATRIX),
    "xlsx": builders.make_workbook(csi=MATRIX.tolist()),
    "parquet": builders.make_parquet_file({f"a{index}": column for index, column in enumerate(MATRIX.T)}),
    "json lines": builders.make_json_lines(MATRIX.round().tolist()),
    "list cells": "".join(f'{index},"{row}"\n' for index, row in enumerate(MATRIX.round().tolist())).encode(),
}


def corrupt_bytes(content, rng):
    """Overwrite, delete or duplicate 1 to 5 random spans, then truncate with probability 0.3."""
    data = bytearray(content)
    for _ in range(rng.integers(1, 6)):
        # Half of the mutations are restricted to the first 200 bytes, which contain the headers.
        offset = int(rng.integers(min(len(data), rng.choice([200, len(content)])) + 1))
        length = int(rng.choice([1, 1, 2, 4, 60]))
        replacements = [
            rng.bytes(length),
            bytes(length),
            b"\xff" * length,
            b"",
            data[offset : offset + length] * 2,
        ]
        data[offset : offset + length] = replacements[rng.integers(len(replacements))]
    return bytes(data[: rng.integers(len(data) + 1)] if rng.random() < 0.3 else data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAMPLES)
def test_corrupt_file_returns_valid_capture_or_raises_noifi_error(read_content, name):
    for seed in range(CASE_COUNT):
        try:
            capture = read_content(corrupt_bytes(SAMPLES[name], np.random.default_rng(seed)))
        except NoifiError as error:
            assert "recording: " in str(error), seed
            continue
        packet_count, stream_count, subcarrier_count = capture.amplitude.shape
        assert packet_count and stream_count and subcarrier_count == len(capture.subcarriers), seed
        assert capture.amplitude.dtype == np.float32 and np.isfinite(capture.amplitude).all(), seed
        assert capture.times is None or (np.diff(capture.times) >= 0).sum() == packet_count - 1, seed


@pytest.mark.parametrize("name", RADIO_SAMPLES)
def test_missing_bytes_drop_only_affected_packets(read_content, name):
    content = RADIO_SAMPLES[name]
    expected = read_content(content)
    offset = int(len(content) * 20.7 / 40)
    capture = read_content(content[:offset] + content[offset + 40 : -30])
    assert sum(capture.dropped.values()) == 2 and capture.dropped["cut short"] == 1
    assert_array_equal(capture.amplitude, np.delete(expected.amplitude, [20, 39], axis=0))


@pytest.mark.parametrize("name", RADIO_SAMPLES)
def test_file_and_live_readers_agree_for_any_chunk_size(read_content, monkeypatch, name):
    content = RADIO_SAMPLES[name][:3000] + RADIO_SAMPLES[name][3040:]
    expected = read_content(content)
    monkeypatch.setattr(read_module, "CHUNK_SIZE", 700)
    assert_array_equal(read_content(content).amplitude, expected.amplitude)

    reader = LiveReader(ReadOptions())
    boundaries = np.sort(np.r_[0, 3, 20, np.random.default_rng(0).integers(len(content), size=90)])
    spans = zip(boundaries, [*boundaries[1:], None], strict=True)
    captures = [reader.feed(content[start:end]) for start, end in spans]
    captures = [capture for capture in (*captures, reader.feed(b"", is_final=True)) if capture]
    assert_array_equal(np.concatenate([capture.amplitude for capture in captures]), expected.amplitude)
    assert_allclose(np.concatenate([capture.times for capture in captures]), expected.times)
    assert reader.dropped == expected.dropped


@pytest.mark.parametrize("name", RADIO_SAMPLES)
def test_live_reader_recovers_after_corruption(read_content, name):
    content = RADIO_SAMPLES[name]
    last_packet = read_content(content).amplitude[-1]
    for seed in range(CASE_COUNT // 10):
        reader = LiveReader(ReadOptions())
        reader.feed(content[:-3000])
        reader.feed(corrupt_bytes(content[-3000:-1500], np.random.default_rng(seed)))
        assert_array_equal(reader.feed(content[-1500:], is_final=True).amplitude[-1], last_packet)


def test_live_reader_decompresses_multi_member_gzip(read_content):
    content = RADIO_SAMPLES["pcapng"]
    compressed = gzip.compress(content[:999]) + gzip.compress(content[999:])
    reader = LiveReader(ReadOptions())
    captures = [reader.feed(chunk) for chunk in (compressed[:1], compressed[1:50], compressed[50:])]
    captures.append(reader.feed(b"", is_final=True))
    assert_array_equal(
        np.concatenate([capture.amplitude for capture in captures if capture]),
        read_content(content).amplitude,
    )


def test_live_reader_keeps_first_selected_sender():
    reader = LiveReader(ReadOptions())
    assert reader.feed(RADIO_SAMPLES["intel"]).sender == builders.SENDER
    assert (
        reader.feed(
            builders.make_intel_log(
                builders.make_random_csi(50, 3, 1, 30), sender=builders.OTHER_SENDER_ADDRESS
            )
        )
        is None
    )
    assert reader.dropped == {"other sender": 50}
