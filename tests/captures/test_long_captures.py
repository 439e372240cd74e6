"""Peak memory use when reading large captures."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from noifi.core.errors import NoifiError
from noifi.data.captures import read as read_module
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.read import CHUNK_SIZE, read_capture
from tests.captures import builders


def measure_peak_memory(function):
    """Call `function` and return its result and the peak traced memory in bytes."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options",
    [ReadOptions(), ReadOptions(antennas=(0, 1, 2), subcarriers=tuple(range(30)))],
    ids=["default options", "explicit channel selection"],
)
def test_long_capture_peak_memory_is_near_amplitude_size(tmp_path, options):
    csi = builders.make_random_csi(7, 3, 1, 30)
    log = builders.make_intel_log(csi)
    repeat_count = 24 * CHUNK_SIZE // len(log)
    (tmp_path / "long.dat").write_bytes(log * repeat_count)

    capture, peak_bytes = measure_peak_memory(lambda: read_capture(tmp_path / "long.dat", options))
    assert_array_equal(
        capture.amplitude, np.tile(builders.compute_expected_amplitude(csi), (repeat_count, 1, 1))
    )
    assert peak_bytes < 1.6 * capture.amplitude.nbytes


@pytest.mark.parametrize(
    "serialize_array",
    [
        lambda values: builders.save_to_bytes(np.savez_compressed, csi=values),
        lambda values: builders.save_to_bytes(np.savez_compressed, csi=values.reshape(len(values), 2, -1)),
        lambda values: builders.make_hdf5_file(csi=values),
    ],
    ids=["table", "array", "hdf5"],
)
def test_compressed_array_peak_memory_is_bounded(read_content, monkeypatch, serialize_array):
    content = serialize_array(np.tile(np.abs(builders.make_random_csi(50, 60)).astype(np.int8), (1500, 1)))
    capture, peak_bytes = measure_peak_memory(lambda: read_content(content))
    assert peak_bytes < 2 * capture.amplitude.nbytes
    # The limit applies to the float32 amplitudes, which are four times the size of the int8 array.
    monkeypatch.setattr(read_module, "MAX_FILE_BYTES", capture.amplitude.nbytes - 1)

    def assert_size_limit_error():
        with pytest.raises(NoifiError, match="limit"):
            read_content(content)

    _, peak_bytes = measure_peak_memory(assert_size_limit_error)
    assert peak_bytes < capture.amplitude.nbytes / 10
