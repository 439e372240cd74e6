"""Compare the readers with csiread on third-party captures, which are not distributed with noifi."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from noifi.data.captures.read import read_capture
from noifi.data.fetching.archives import extract_archive

csiread = pytest.importorskip("csiread")
MIRROR_DIRECTORY = Path(os.environ.get("NOIFI_MIRROR", "no mirror"))
pytestmark = pytest.mark.skipif(
    not (MIRROR_DIRECTORY / "captures").is_dir(), reason="needs the real captures in NOIFI_MIRROR"
)


def parametrize_paths(directory, pattern="*"):
    return pytest.mark.parametrize(
        "path", sorted(MIRROR_DIRECTORY.glob(f"captures/{directory}/{pattern}")), ids=lambda path: path.name
    )


def as_streams(csi):
    """Convert csiread's (packet, subcarrier, rx, tx) CSI to (packet, stream, subcarrier) amplitudes."""
    return np.abs(csi).reshape(*csi.shape[:2], -1).transpose(0, 2, 1).astype(np.float32)


def assert_intel_matches_csiread(path):
    capture = read_capture(path)
    reference = csiread.Intel(str(path), 3, 3, if_report=False)
    reference.read()
    tx_count = np.bincount(reference.Ntx).argmax()
    expected = reference.csi[reference.Ntx == tx_count][..., :tx_count]
    assert_array_equal(capture.amplitude, as_streams(expected))


def assert_atheros_matches_csiread(path, rx_count, byte_order):
    reference = csiread.Atheros(str(path), rx_count, 2, if_report=False)
    reference.read(byte_order)
    assert_array_equal(read_capture(path).amplitude, as_streams(reference.csi[reference.csi_len > 0]))


@parametrize_paths("intel")
def test_intel_matches_csiread(path):
    assert_intel_matches_csiread(path)


@parametrize_paths("atheros")
def test_atheros_matches_csiread(path):
    assert_atheros_matches_csiread(path, 3, "little")


@parametrize_paths("nexmon")
def test_nexmon_matches_csiread(path):
    capture = read_capture(path)
    reference = csiread.Nexmon(str(path), path.stem.removeprefix("example_"), 80, if_report=False)
    reference.read()
    actual = capture.amplitude.reshape(reference.count, -1)
    expected = np.abs(reference.csi[:, capture.subcarriers])
    # csiread scales each packet of the floating-point chips by a power of two, and truncates to integers.
    gain = 2 ** np.rint(np.log2(expected.sum(axis=1) / actual.sum(axis=1)))
    assert_allclose(actual * gain[:, None], expected, rtol=1e-6, atol=0 if "43455" in path.name else 2**0.5)


@pytest.mark.parametrize(
    "name, shape, dropped_count",
    [
        ("feitcsi/HT20_2452.csi", (48, 2, 56), 0),
        ("feitcsi/VHT80_5500.csi", (40, 2, 242), 0),
        ("feitcsi/HESU40_5500.csi", (26, 2, 484), 0),
        ("picoscenes/ax200_demo.csi", (700, 2, 56), 185),
    ],
)
def test_ax200_constant_subcarriers_match_standard_pilots(name, shape, dropped_count):
    capture = read_capture(MIRROR_DIRECTORY / "captures" / name)
    assert (capture.amplitude.shape, sum(capture.dropped.values())) == (shape, dropped_count)
    pilots = {56: [7, 21], 242: [11, 39, 75, 103], 484: [10, 36, 78, 104, 144, 170, 212, 238]}[shape[2]]
    constant_subcarriers = capture.subcarriers[~np.ptp(capture.amplitude, axis=0).any(axis=0)]
    assert constant_subcarriers.tolist() == sorted(sign * pilot for pilot in pilots for sign in (-1, 1))


@parametrize_paths("picoscenes", "*[59]300*")
def test_picoscenes_matches_csiread(path):
    capture = read_capture(path)
    _, rx_count, subcarrier_count = capture.amplitude.shape
    reference = csiread.Picoscenes(str(path), {"CSI": (subcarrier_count, 3, 2)}, if_report=False)
    reference.read()
    info = reference.raw["CSI"]["Info"]
    is_selected = (
        (info["NumRx"] == rx_count) & (info["NumTx"] == 1) & (info["ANTSEL"] == np.median(info["ANTSEL"]))
    )
    expected = as_streams(reference.raw["CSI"]["CSI"][is_selected][:, :, :rx_count, :1])
    # csiread leaves the Intel card's RF chains ordered by signal strength.
    antennas = [info["ANTSEL"][is_selected][0] >> 2 * chain & 3 for chain in range(rx_count)]
    assert_array_equal(capture.amplitude, expected[:, np.argsort(antennas, kind="stable")])
    assert_array_equal(capture.subcarriers, reference.raw["CSI"]["SubcarrierIndex"][0])


@parametrize_paths("esp32")
def test_esp32_matches_csiread(path, tmp_path):
    capture = read_capture(path)
    (tmp_path / "packets_only.csv").write_text(
        "".join(line for line in path.read_text().splitlines(True) if "[" in line)
    )
    reference = csiread.ESP32(str(tmp_path / "packets_only.csv"), if_report=False)
    reference.read()
    expected = np.abs(reference.csi[:, capture.subcarriers + 32 * any(reference.secondary_channel)])
    assert_allclose(capture.amplitude[:, 0], expected, rtol=1e-6)


def extract_recordings(archive, output_directory):
    extract_archive(MIRROR_DIRECTORY / archive, output_directory, ["*.dat"], archive)
    return sorted(output_directory.rglob("*.dat"))


def test_big_endian_atheros_matches_csiread(tmp_path):
    paths = extract_recordings("atheros-objects.tar.gz", tmp_path)
    assert len(paths) == 16
    for path in paths:
        assert_atheros_matches_csiread(path, 2, "big")


@pytest.mark.slow
def test_all_wiar_recordings_match_csiread(tmp_path):
    paths = extract_recordings("wiar.tar.gz", tmp_path)
    assert len(paths) == 1920
    for path in paths:
        assert_intel_matches_csiread(path)
