"""Detection of invalid subcarriers, and compatibility with recipes saved by noifi 0.1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from noifi.data.captures.live import LiveReader
from noifi.data.captures.options import ReadOptions
from noifi.data.recipe import Recipe
from tests.captures import builders

rng = np.random.default_rng(0)
HT20_SUBCARRIERS = np.r_[-28:0, 1:29]
INVALID_VALUES = {
    "constant outlier": np.full(60, 10_000),
    "varying outlier": rng.integers(9000, 11_000, 60),
    "nearly constant inlier": np.repeat([30, 25, 31, 30], 15),
}
# The default read options as noifi 0.1 serialized them in a guard.
VERSION_0_1_OPTIONS = dict.fromkeys(
    ("sender", "group", "antennas", "subcarriers", "chip", "columns", "form", "time_column", "key", "axes")
) | {"time_unit": "s", "streams": 1}


def make_csi_with_invalid_bin(bin_count, bin_index, invalid_values=INVALID_VALUES["constant outlier"]):
    """Return 60 packets of random CSI in which bin `bin_index` contains `invalid_values`."""
    csi = builders.make_random_csi(60, bin_count)
    csi[:, bin_index] = invalid_values
    return csi


@pytest.mark.parametrize("invalid_values", INVALID_VALUES.values(), ids=INVALID_VALUES)
@pytest.mark.parametrize("bin_count, bin_index, valid_count", [(64, 28, 56), (128, 2, 114), (256, 2, 242)])
def test_status_bytes_are_removed_from_captures_streams_and_tables(
    read_content, bin_count, bin_index, valid_count, invalid_values
):
    csi = make_csi_with_invalid_bin(bin_count, bin_index, invalid_values)
    capture = read_content(builders.make_nexmon_pcap(csi))
    assert len(capture.subcarriers) == valid_count - 1 and bin_index not in capture.subcarriers
    assert_array_equal(
        LiveReader(ReadOptions()).feed(builders.make_nexmon_pcap(csi)).subcarriers, capture.subcarriers
    )
    assert_array_equal(
        read_content(builders.save_to_bytes(np.save, csi), axes=["packet", "subcarrier"]).subcarriers,
        np.delete(np.arange(bin_count), bin_index),
    )
    assert (
        len(read_content(builders.make_nexmon_pcap(builders.make_random_csi(60, bin_count))).subcarriers)
        == valid_count
    )


def test_invalid_bin_does_not_widen_legacy_frames(read_content):
    csi = make_csi_with_invalid_bin(64, 28)
    csi[:, [-28, -27, 27]] = builders.make_random_csi(60, 3, component_limit=3)
    assert_array_equal(read_content(builders.make_nexmon_pcap(csi)).subcarriers, np.r_[-26:0, 1:27])


def test_non_suspect_bin_is_removed_only_if_static_and_outlier(read_content):
    constant_csi = make_csi_with_invalid_bin(56, 36)
    assert 9 not in read_content(builders.make_feitcsi_log(constant_csi[:, None, None])).subcarriers
    varying_csi = make_csi_with_invalid_bin(56, 36, INVALID_VALUES["varying outlier"])
    assert 9 in read_content(builders.make_feitcsi_log(varying_csi[:, None, None])).subcarriers


def test_repeated_packets_do_not_invalidate_bins(read_content):
    assert (
        len(
            read_content(
                builders.make_nexmon_pcap(np.repeat(builders.make_random_csi(6, 64), 10, axis=0))
            ).subcarriers
        )
        == 56
    )


def test_explicitly_selected_invalid_bin_is_kept_with_warning(read_content):
    capture = read_content(
        builders.make_nexmon_pcap(make_csi_with_invalid_bin(64, 28)), subcarriers=HT20_SUBCARRIERS.tolist()
    )
    assert capture.amplitude[0, 0, -1] == 10_000
    assert "invalid subcarriers, kept because `subcarriers` lists them: 28" in capture.warnings[0]


def generate_version_0_1_cases():
    """Yield file contents with the group, subcarriers and CSI values that noifi 0.1 read from them."""
    legacy_csi = make_csi_with_invalid_bin(64, 28)
    legacy_csi[:, [-28, -27, 27]] /= 10
    legacy_csi = legacy_csi.round()
    yield (
        builders.make_nexmon_pcap(legacy_csi),
        "1x1x56 20 MHz",
        HT20_SUBCARRIERS,
        legacy_csi[:, HT20_SUBCARRIERS],
    )
    c6_csi = builders.make_random_csi(60, 128)
    c6_csi[:, :6] = 0
    legacy_subcarriers = np.r_[-26:0, 1:27]
    yield (
        builders.make_esp32_log(c6_csi, style="c6"),
        "1x1x52 of 256",
        legacy_subcarriers,
        c6_csi[:, legacy_subcarriers + 32],
    )
    c5_csi = builders.make_random_csi(60, 117)
    yield builders.make_esp32_log(c5_csi, style="c6"), "1x1x115", np.r_[2:117], c5_csi[:, 2:]
    table = np.abs(make_csi_with_invalid_bin(64, 1, INVALID_VALUES["nearly constant inlier"]))
    yield builders.save_to_bytes(np.save, table), "1x1x64", np.r_[:64], table
    transposed = rng.uniform(10, 20, (30, 200))
    yield builders.save_to_bytes(np.save, transposed), "1x1x200", np.r_[:200], transposed


@pytest.mark.parametrize("has_selection", [False, True])
@pytest.mark.parametrize(
    "content, group, subcarriers, values", list(generate_version_0_1_cases()), ids=range(5)
)
def test_version_0_1_recipe_keeps_channel_selection(
    read_content, content, group, subcarriers, values, has_selection
):
    selection = (
        {"group": group, "antennas": [0], "subcarriers": subcarriers.tolist()} if has_selection else {}
    )
    stored_options = VERSION_0_1_OPTIONS | selection
    recipe = Recipe(layout=(1, len(subcarriers)), mode="sliding", length=8, read=stored_options)
    recipe = Recipe.model_validate_json(recipe.model_dump_json())
    assert_allclose(
        read_content(content, **recipe.read.model_dump()).amplitude[:, 0], np.abs(values), rtol=1e-6
    )
