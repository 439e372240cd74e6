import numpy as np
import pytest

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.recipe import Recipe


def make_ramp_capture(packet_count, times=None):
    """Return a capture whose amplitude is 1000 x stream + 100 x subcarrier + packet."""
    packet, stream, subcarrier = np.indices((packet_count, 2, 3), dtype=np.float32)
    return Capture("npy", 1000 * stream + 100 * subcarrier + packet, times, np.arange(3))


def test_resample_interpolates_capture_and_stacks_streams():
    starts, windows = Recipe(layout=(2, 3), mode="resample", length=9).cut_windows(make_ramp_capture(5))
    assert starts.tolist() == [0]
    assert windows.dtype == np.float32
    expected = np.add.outer([0, 100, 200, 1000, 1100, 1200], np.arange(9) / 2)
    np.testing.assert_array_equal(windows, expected[None, None])


def test_sliding_windows_restart_after_gap():
    times = np.arange(30) * 0.01 + 5 * (np.arange(30) >= 13)
    recipe = Recipe(layout=(2, 3), mode="sliding", length=8, stride=4, gap_limit=1, stack_streams=False)
    starts, windows = recipe.cut_windows(make_ramp_capture(30, times))
    assert starts.tolist() == [0, 4, 13, 17, 21]
    assert windows.shape == (5, 2, 3, 8)
    assert windows[2, 1, 2].tolist() == list(range(1213, 1221))


def test_short_capture_yields_no_sliding_window():
    starts, windows = Recipe(layout=(2, 3), mode="sliding", length=8).cut_windows(make_ramp_capture(7))
    assert (starts.shape, windows.shape) == ((0,), (0, 1, 6, 8))


def test_transposed_layout_is_rejected():
    with pytest.raises(NoifiError, match=r"has 2 x 3 .* layout is 3 x 2"):
        Recipe(layout=(3, 2), mode="sliding", length=8).cut_windows(make_ramp_capture(20))


def test_resample_rejects_single_packet():
    with pytest.raises(NoifiError, match="at least 2 packets"):
        Recipe(layout=(2, 3), mode="resample", length=8).cut_windows(make_ramp_capture(1))


def test_recipe_json_round_trip():
    recipe = Recipe(layout=(2, 3), mode="sliding", length=8, gap_limit=0.5, read={"antennas": [0, 2]})
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe
