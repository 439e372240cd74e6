"""Files with several plausible readings give the correct values or an error that names the option to set."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from noifi.core.errors import NoifiError
from noifi.data.captures.options import AmbiguousLayoutError, ReadOptions
from noifi.data.custom.labels import Annotation
from noifi.data.custom.reading import scan_recordings
from tests.captures import builders
from tests.captures.builders import OTHER_SENDER_ADDRESS, SENDER, save_to_bytes
from tests.captures.test_plain_matrices import EXPECTED, SECONDS, VALUES, format_csv

RNG = np.random.default_rng(0)
AMPLITUDES = 20 + 4 * np.sin(np.arange(90) / 4) + RNG.normal(0, 0.4, (40, 90))
RAMP = np.tile(2 + 0.6 * np.arange(30), 3) + RNG.normal(0, 0.4, (40, 90))
PHASES = {
    "rising": RAMP,
    "falling": 3 - RAMP,
    "offset": 30 - RAMP,
    "wrapped to 2 pi": RNG.uniform(0, 2 * np.pi, (40, 90)),
}
CSI = builders.make_random_csi(40, 30)


def format_json_lines(columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows)


def format_quoted_csv(columns):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)


def make_workbook(columns):
    rows = zip(*columns.values(), strict=True)
    return builders.make_workbook(csi=[list(columns), *(list(map(str, row)) for row in rows)])


TABLE_WRITERS = [format_json_lines, format_quoted_csv, make_workbook, builders.make_parquet_file]


@pytest.mark.parametrize("phases", PHASES.values(), ids=PHASES)
def test_phase_columns_are_excluded_from_suggested_options(read_content, phases):
    content = format_csv(3 + SECONDS, AMPLITUDES, phases)
    with pytest.raises(AmbiguousLayoutError, match=r'like a phase.*\["1:91"\].*`time_column` to 0') as info:
        read_content(content)
    capture = read_content(content, **info.value.suggested_options)
    assert_allclose(capture.amplitude[:, 0], AMPLITUDES, rtol=1e-6)
    assert_allclose(capture.times, SECONDS, atol=1e-9)
    with pytest.raises(AmbiguousLayoutError, match="phases"):
        read_content(content, columns=["1:181"])


@pytest.mark.parametrize("axis", [1, 2], ids=["phases first", "alternating"])
def test_phases_are_detected_in_other_column_orders(read_content, axis):
    content = format_csv(np.stack([RAMP, AMPLITUDES], axis).reshape(40, 180))
    with pytest.raises(AmbiguousLayoutError, match="like a phase") as info:
        read_content(content)
    assert_allclose(read_content(content, **info.value.suggested_options).amplitude[:, 0], AMPLITUDES, 1e-6)


def test_phase_stream_in_array_is_rejected(read_content):
    with pytest.raises(AmbiguousLayoutError, match="phases"):
        read_content(save_to_bytes(np.save, np.stack([AMPLITUDES, RAMP], axis=1)))


def test_weak_second_antenna_is_not_detected_as_phases(read_content):
    assert read_content(format_csv(AMPLITUDES, AMPLITUDES / 5)).amplitude.shape == (40, 1, 180)


def test_packet_counter_is_not_suggested_as_time_column(read_content):
    with pytest.raises(AmbiguousLayoutError) as info:
        read_content(format_csv(np.arange(40), VALUES))
    assert info.value.suggested_options == {"columns": ["1:13"]}


@pytest.mark.parametrize(
    "content, key",
    [
        (save_to_bytes(savemat, {"data": {"csi": VALUES}, "positions": VALUES[:20, :6]}), "data.csi"),
        (builders.make_hdf5_file(**{"csi_2.4GHz": VALUES, "rssi": VALUES[:, :4]}), "csi_2.4GHz"),
        (save_to_bytes(np.savez, **{"csi_2.4GHz": VALUES, "rssi": VALUES[:, :4]}), "csi_2.4GHz"),
        (builders.make_hdf5_file(matlab=True, **{"data/csi": VALUES, "rssi": VALUES[:, :4]}), "data.csi"),
    ],
    ids=["mat", "hdf5", "npz", "mat 7.3"],
)
def test_container_with_two_matrices_requires_key(read_content, content, key):
    with pytest.raises(NoifiError, match=rf"holds 2 matrices .*{key} \(40, 12\).*set `key`"):
        read_content(content)
    assert_array_equal(read_content(content, key=key).amplitude, EXPECTED)


def test_cells_of_whole_recordings_are_not_read_as_packets(read_content):
    with pytest.raises(AmbiguousLayoutError, match="set `axes`"):
        read_content(builders.make_matlab_cell_file([AMPLITUDES, AMPLITUDES + 1]))


def test_short_list_beside_numeric_columns_is_not_read_as_csi(read_content):
    columns = {f"sub{index}": column.tolist() for index, column in enumerate(VALUES.T)}
    content = format_json_lines(columns | {"gains": VALUES[:, :4].tolist()})
    with pytest.raises(AmbiguousLayoutError, match="Set `columns`") as info:
        read_content(content)
    assert_array_equal(read_content(content, **info.value.suggested_options).amplitude, EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        *(write({"csi": np.stack([CSI.real, CSI.imag], axis=1).tolist()}) for write in TABLE_WRITERS),
        save_to_bytes(np.save, np.stack([CSI.real, CSI.imag], axis=1)),
        format_csv(
            CSI.real, CSI.imag, names=[f"{part}{index}" for part in ("real", "imag") for index in range(30)]
        ),
    ],
    ids=["jsonl", "csv list", "xlsx", "parquet", "npy", "csv columns"],
)
def test_real_and_imaginary_blocks_require_form(read_content, content):
    with pytest.raises(AmbiguousLayoutError, match="iq_blocks") as info:
        read_content(content)
    assert not info.value.suggested_options
    assert_allclose(read_content(content, form="iq_blocks").amplitude, np.abs(CSI)[:, None], rtol=1e-6)


def test_real_and_imaginary_list_columns(read_content):
    content = format_json_lines({"real": CSI.real.tolist(), "imag": CSI.imag.tolist()})
    capture = read_content(content, columns=["real", "imag"], form="iq_blocks", streams=3)
    assert_allclose(capture.amplitude, np.abs(CSI).reshape(40, 3, 10), rtol=1e-6)


@pytest.mark.parametrize("write", TABLE_WRITERS)
def test_table_rows_are_grouped_by_sender(read_content, write):
    is_other = np.arange(40) % 4 == 0
    senders = np.where(is_other, OTHER_SENDER_ADDRESS, SENDER).tolist()
    content = write({"receiver": ["FF-FF-FF-FF-FF-FF"] * 40, "mac": senders, "csi": VALUES.tolist()})
    capture = read_content(content)
    assert (capture.sender, capture.dropped) == (SENDER, {"other sender": 10})
    assert_array_equal(capture.amplitude, EXPECTED[~is_other])
    assert_array_equal(read_content(content, sender=OTHER_SENDER_ADDRESS).amplitude, EXPECTED[is_other])
    with pytest.raises(NoifiError, match="no packets have sender"):
        read_content(content, sender="02:00:00:00:00:03")


def test_numeric_columns_and_labels_are_grouped_by_sender(read_content):
    content = format_csv([SENDER] * 30 + [OTHER_SENDER_ADDRESS] * 10, VALUES, list("ij") * 20)
    capture = read_content(content, columns=["1:13"], label_column=13)
    assert_array_equal(capture.amplitude, EXPECTED[:30])
    assert capture.labels.tolist() == list("ij") * 15


@pytest.mark.parametrize("serialize", [format_csv, lambda values: save_to_bytes(np.save, values)])
@pytest.mark.parametrize("shape", [(52, 90), (90, 52), (256, 30), (52, 40)])
def test_row_count_that_is_a_subcarrier_count_requires_axes(read_content, serialize, shape):
    values = RNG.uniform(10, 30, shape)
    with pytest.raises(AmbiguousLayoutError, match="set `axes`"):
        read_content(serialize(values))
    assert_allclose(
        read_content(serialize(values), axes=["subcarrier", "packet"]).amplitude[:, 0], values.T, 1e-6
    )
    # A saved guard fixes the packet shape.
    assert_allclose(read_content(serialize(values), group=f"1x1x{shape[1]}").amplitude[:, 0], values, 1e-6)


def test_time_column_settles_axis_order(read_content):
    content = format_csv(np.arange(52) / 50, RNG.uniform(10, 30, (52, 90)))
    with pytest.raises(AmbiguousLayoutError) as info:
        read_content(content)
    assert read_content(content, **info.value.suggested_options).amplitude.shape == (52, 1, 90)


def test_other_files_of_data_set_settle_axis_order(tmp_path):
    shapes = [(100, 90), (101, 90), (102, 90), (52, 90), (90, 52)]
    files = {f"{index}.npy": Annotation("walk") for index in range(len(shapes))}
    for name, shape in zip(files, shapes, strict=True):
        np.save(tmp_path / name, RNG.uniform(10, 30, shape))
    scan = scan_recordings(tmp_path, files, ReadOptions())
    assert [len(metadata.capture.amplitude) for metadata in scan.metadata_list] == [100, 101, 102, 52]
    assert len(scan.errors) == 1


def test_malformed_first_json_record_is_not_a_header(read_content):
    content = format_json_lines({"time": [0, *SECONDS], "csi": [[None] * 12, *VALUES.tolist()]})
    capture = read_content(content, time_column="time")
    assert capture.dropped == {"broken": 1}
    assert_array_equal(capture.amplitude, EXPECTED)


def test_longest_first_axis_is_not_suggested_as_subcarrier_axis(read_content):
    with pytest.raises(AmbiguousLayoutError, match="set `axes`") as info:
        read_content(save_to_bytes(np.save, RNG.normal(20, 1, (256, 50))))
    assert info.value.suggested_options == {}


def test_address_column_used_as_labels_keeps_all_rows(read_content):
    addresses = ["aa:bb:cc:dd:ee:01"] * 30 + ["aa:bb:cc:dd:ee:02"] * 10
    content = format_json_lines({"mac": addresses, "csi": AMPLITUDES.tolist()})
    assert read_content(content, label_column="mac").labels.tolist() == addresses


def test_empty_address_is_not_a_sender(read_content):
    content = format_json_lines({"mac": ["aa:bb:cc:dd:ee:01"] * 2 + [""] * 38, "csi": AMPLITUDES.tolist()})
    assert read_content(content).sender is None
