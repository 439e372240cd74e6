import base64
import gzip
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from noifi.core.errors import NoifiError
from noifi.data.captures.intel import IntelPhaseDecoder
from noifi.data.captures.read import read_capture
from tests.captures import builders
from tests.captures.builders import OTHER_SENDER_ADDRESS, SENDER, compute_expected_amplitude, make_random_csi

HT20 = np.r_[-28:0, 1:29]
HT40 = np.r_[-58:-1, 2:59]
HE20 = np.r_[-122:-1, 2:123]
LEGACY = np.r_[-26:0, 1:27]


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 1), (3, 3)])
def test_intel_decodes_amplitudes_and_times(read_content, shape):
    csi = make_random_csi(5, *shape, 30, component_limit=128)
    capture = read_content(builders.make_intel_log(csi))
    assert (capture.format, capture.dropped) == ("intel", {})
    assert_array_equal(capture.amplitude, compute_expected_amplitude(csi))
    assert_allclose(capture.times, np.arange(5) / 100)


def test_intel_sorts_chains_by_antenna_and_omits_unused_antennas(read_content):
    csi = make_random_csi(2, 2, 1, 30)
    capture = read_content(
        builders.make_intel_record(csi[0], 0, (0, 2)) + builders.make_intel_record(csi[1, ::-1], 9, (2, 0))
    )
    assert capture.antennas == (0, 2)
    assert_array_equal(capture.amplitude, compute_expected_amplitude(csi))


def test_timestamp_overflow_is_unwrapped(read_content):
    records = map(builders.make_intel_record, make_random_csi(3, 3, 1, 30), [2**32 - 1000, 0, 1000])
    assert_allclose(read_content(b"".join(records)).times, [0, 0.001, 0.002])


def test_intel_merges_antenna_pairs_in_ascending_order(read_content):
    csi = make_random_csi(4, 2, 1, 30)
    log = b"".join(map(builders.make_intel_record, csi, range(4), [(0, 1), (2, 0), (0, 1), (1, 2)]))
    assert "merge_antennas=true" in read_content(log).warnings[0]
    with pytest.raises(NoifiError, match="merge_antennas=true"):
        read_content(builders.make_intel_log(csi), antennas=(0, 2))
    csi[1] = csi[1, ::-1].copy()
    for pinned_options in {}, {"group": "2x1x30 antennas 0,2", "antennas": (0, 2)}:
        capture = read_content(log, merge_antennas=True, **pinned_options)
        assert_allclose(capture.amplitude, np.abs(csi[:, :, 0]), rtol=1e-6)
        assert (capture.dropped, capture.warnings) == ({}, [])


def test_intel_drops_duplicated_buffer(read_content):
    csi = make_random_csi(10, 3, 1, 30)
    log = builders.make_intel_log(csi)
    capture = read_content(log + log[-500:])
    assert capture.dropped == {"broken": 1, "written twice": 2}
    assert_array_equal(capture.amplitude, compute_expected_amplitude(csi))


@pytest.mark.parametrize(
    "byte_order, marker", [("<", b""), (">", b""), ("<", b"\x00"), (">", b"\xff"), (">", b"\x00")]
)
@pytest.mark.parametrize("tone_count", [56, 114])
def test_atheros_decodes_both_byte_orders(read_content, byte_order, marker, tone_count):
    csi = make_random_csi(4, 3, 1, tone_count, component_limit=512)
    capture = read_content(
        marker
        + builders.make_atheros_record(None, byte_order=byte_order)
        + builders.make_atheros_log(csi, byte_order=byte_order)
    )
    assert (capture.format, capture.sender, capture.dropped) == ("atheros", SENDER, {"without CSI": 1})
    assert_array_equal(capture.amplitude, compute_expected_amplitude(csi))
    assert_allclose(capture.times, np.arange(4) / 100)


@pytest.mark.parametrize("framing", [{}, {"byte_order": ">"}, {"link_type": 113, "link_header_size": 16}])
def test_nexmon_removes_null_bins_and_ignores_other_traffic(read_content, framing):
    csi = make_random_csi(4, 64)
    csi[:, [0, 30, 33]] = 30_000
    other_traffic = builders.make_pcap_record(bytes(80), byte_order=framing.get("byte_order", "<"))
    capture = read_content(builders.make_nexmon_pcap(csi, **framing) + other_traffic)
    assert (capture.format, capture.dropped) == ("nexmon", {})
    assert_array_equal(capture.subcarriers, HT20)
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi[:, HT20]), rtol=1e-6)


@pytest.mark.parametrize(
    "tones, band",
    [
        (np.r_[-122:-1, 2:123], "80 MHz"),
        (64 + np.r_[-58:-1, 2:59], "40 MHz at +64"),
        (np.r_[-96 + LEGACY, -32 + LEGACY], "40 MHz at -64"),
        (32 + HT20, "20 MHz at +32"),
        (-96 + LEGACY, "20 MHz at -96"),
    ],
)
def test_nexmon_keeps_only_occupied_band(read_content, tones, band):
    csi = make_random_csi(3, 256, component_limit=4)
    csi[:, tones] = make_random_csi(3, len(tones), component_limit=900)
    csi[:, [0, -1, 128, 129]] = 30_000
    capture = read_content(builders.make_nexmon_pcap(csi))
    assert capture.group == f"1x1x{len(tones)} {band}"
    assert_array_equal(capture.subcarriers, tones)


def test_nexmon_merges_cores_into_frames(read_content):
    csi = make_random_csi(3, 2, 64)
    records = [
        builders.make_nexmon_record(csi[frame, core], frame, sequence=frame, core=2 * core)
        for frame, core in [(0, 0), (0, 1), (1, 1), (2, 1), (2, 0)]
    ]
    capture = read_content(builders.make_pcap_header() + b"".join(records))
    assert (capture.antennas, capture.dropped) == ((0, 2), {"other shape or band": 1})
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi[[0, 2]][..., HT20]), rtol=1e-6)


@pytest.mark.parametrize("chip, mantissa_bits, exponent_bits", [(0xDEAD, 9, 5), (0x6A, 12, 6)])
def test_nexmon_packed_floats_preserve_scale(read_content, chip, mantissa_bits, exponent_bits):
    exponent_minus_two = (1 << exponent_bits) - 2
    sign_bit = 1 << (mantissa_bits - 1)
    # The mantissas are -3 and 4, with magnitude 5.
    packed_mantissas = (3 | sign_bit) << (exponent_bits + mantissa_bits) | 4 << exponent_bits
    words = np.repeat([[packed_mantissas | 3], [packed_mantissas | exponent_minus_two]], 64, axis=1)
    assert read_content(builders.make_nexmon_pcap(words, chip=chip)).amplitude[:, 0, 0].tolist() == [40, 1.25]


def test_nexmon_unknown_chip_requires_chip_option(read_content):
    pcap = builders.make_nexmon_pcap(make_random_csi(3, 64), chip=0x1234)
    with pytest.raises(NoifiError, match="unknown chip"):
        read_content(pcap)
    assert len(read_content(pcap, chip="4339").amplitude) == 3


@pytest.mark.parametrize("device, tone_count", [(0x9300, 56), (0x5300, 30), (0x2000, 56), (0x2100, 56)])
@pytest.mark.parametrize("version", range(1, 8))
def test_picoscenes_decodes_all_devices_and_versions(read_content, device, tone_count, version):
    csi = make_random_csi(4, 3, 2, tone_count)
    capture = read_content(
        builders.make_picoscenes_log(
            csi, device=device, version=version, frame_version=2 if version > 5 else 1
        )
    )
    assert (capture.format, capture.sender, capture.subcarriers[0]) == ("picoscenes", SENDER, -28)
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi), rtol=1e-6)
    assert_allclose(capture.times, np.arange(4) / 100)


@pytest.mark.parametrize(
    "options, expected_message", [({"device": 0x1234}, "not from an Intel"), ({"version": 8}, "version 8")]
)
def test_picoscenes_rejects_unsupported_device_or_version(read_content, options, expected_message):
    with pytest.raises(NoifiError, match=expected_message):
        read_content(builders.make_picoscenes_log(make_random_csi(2, 1, 1, 56), **options))


@pytest.mark.parametrize(
    "make_log", [builders.make_feitcsi_log, partial(builders.make_picoscenes_log, device=0x2100, version=5)]
)
@pytest.mark.parametrize(
    "stored_count, is_he, expected_indices, edge_tone",
    [
        (52, False, np.r_[:52], 26),
        (242, False, np.r_[:242], 122),
        (484, False, np.r_[:484], 250),
        (484, True, np.r_[:484], 244),
        (498, False, np.r_[:242, 256:498], 250),
        (2020, True, np.r_[:996, 1024:2020], 1012),
    ],
)
def test_ax200_decodes_all_bandwidths(
    read_content, make_log, stored_count, is_he, expected_indices, edge_tone
):
    csi = make_random_csi(3, 2, 2, stored_count, component_limit=900)
    capture = read_content(make_log(csi, is_he=is_he))
    assert (capture.sender, capture.subcarriers[0], capture.subcarriers[-1]) == (
        SENDER,
        -edge_tone,
        edge_tone,
    )
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi[..., expected_indices]), rtol=1e-6)
    assert_allclose(capture.times, np.arange(3) / 100)


@pytest.mark.parametrize(
    "trailer_size, expected_message",
    [(26, "44-byte header"), (128, "128-byte trailer"), (10, "unknown header")],
)
def test_nexmon_rejects_unsupported_layout(read_content, trailer_size, expected_message):
    csi = make_random_csi(3, 256)
    with pytest.raises(NoifiError, match=expected_message):
        read_content(builders.make_nexmon_pcap(csi, trailer=bytes(trailer_size)), chip="43455c0")
    assert len(read_content(builders.make_nexmon_pcap(csi, trailer=bytes(4))).amplitude) == 3


@pytest.mark.parametrize(
    "convert_pcap",
    [builders.convert_to_pcapng, gzip.compress, lambda pcap: gzip.compress(builders.convert_to_pcapng(pcap))],
)
@pytest.mark.parametrize("framing", [{}, {"link_type": 113, "link_header_size": 16}])
def test_nexmon_decodes_pcapng_and_gzip(read_content, convert_pcap, framing):
    csi = make_random_csi(4, 64)
    capture = read_content(convert_pcap(builders.make_nexmon_pcap(csi, **framing)))
    assert (capture.format, capture.dropped) == ("nexmon", {})
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi[:, HT20]), rtol=1e-6)
    assert_allclose(capture.times, np.arange(4) / 100)


@pytest.mark.parametrize("style", ["tool", "esp-csi", "c6", "radar", "radar without gains"])
@pytest.mark.parametrize(
    "prefix", [b"", b"type,id,mac,rssi,CSI_DATA\r\n", b"\x1b[0;32mI (31) boot: \xfe\n" * 200]
)
def test_esp32_removes_null_and_invalid_bins(read_content, style, prefix):
    csi = builders.make_esp32_csi(4)
    capture = read_content(prefix + builders.make_esp32_log(csi, style=style))
    tones = LEGACY[LEGACY != 1]
    assert (capture.format, capture.sender, capture.dropped) == ("esp32", SENDER, {})
    assert_array_equal(capture.subcarriers, tones)
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi[:, tones]), rtol=1e-6)
    assert_allclose(capture.times, np.arange(4) / 100)


def test_esp32_decodes_legacy_field_with_secondary_channel(read_content):
    csi = np.fft.fftshift(builders.make_esp32_csi(3), axes=1)
    capture = read_content(builders.make_esp32_log(np.hstack([csi, make_random_csi(3, 128)])))
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi[:, LEGACY + 32]), rtol=1e-6)


def test_esp32_unknown_list_length_removes_only_null_and_invalid_bins(read_content):
    csi = make_random_csi(20, 54)
    csi[:, 0] = 100
    csi[:, 28] = 0
    assert_array_equal(read_content(builders.make_esp32_log(csi, style="c6")).subcarriers, np.r_[1:28, 29:54])


@pytest.mark.parametrize("component_limit", [3, 40])
@pytest.mark.parametrize("is_fft_order", [False, True])
@pytest.mark.parametrize(
    "bin_count, field_count, tones",
    [
        (53, 1, LEGACY),
        (57, 1, HT20),
        (57, 2, HT20),
        (64, 1, HT20),
        (64, 2, HT20),
        (117, 1, HT40),
        (128, 1, HT40),
        (245, 1, HE20),
        (256, 1, HE20),
    ],
)
def test_esp32_c5_and_c6_decode_single_field(
    read_content, bin_count, field_count, tones, is_fft_order, component_limit
):
    csi = make_random_csi(20, len(tones), component_limit=component_limit)
    field = np.zeros((20, bin_count), complex)
    field[:, tones if is_fft_order else tones + bin_count // 2] = csi
    capture = read_content(builders.make_esp32_log(np.hstack([field] * field_count), style="c6"))
    assert_array_equal(capture.subcarriers, tones)
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi), rtol=1e-6)


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_esp32_c5_decodes_twelve_bit_values(read_content, is_unpacked):
    csi = make_random_csi(20, 26, component_limit=2048)
    words = np.c_[csi.view(float).astype("<i2") & 0xFFF, np.zeros(20)].astype("<u2").view(np.int8)
    capture = read_content(
        builders.make_esp32_log(csi if is_unpacked else words[:, 1::2] + 1j * words[:, ::2], style="c6")
    )
    assert_array_equal(capture.subcarriers, LEGACY[LEGACY % 2 == 0])
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi), rtol=1e-6)


@pytest.mark.parametrize("legacy_in_fft_order", [False, True])
def test_esp32_mixed_bandwidths_form_one_ordered_group(read_content, legacy_in_fft_order):
    csi = builders.make_esp32_csi(9)
    natural_order_csi = np.fft.fftshift(csi, axes=1)
    lines = [
        builders.make_esp32_line(np.r_[natural_order_csi[index], make_random_csi(128)], index, is_40_mhz=True)
        if index % 3
        else builders.make_esp32_line((csi if legacy_in_fft_order else natural_order_csi)[index], index)
        for index in range(9)
    ]
    capture = read_content(b"".join(lines))
    assert len(capture.subcarriers) == (51 if legacy_in_fft_order else 52)
    assert_allclose(capture.amplitude, compute_expected_amplitude(csi[:, capture.subcarriers]), rtol=1e-6)
    assert len(read_content(b"".join(lines), group="1x1x52 40 MHz of 384").amplitude) == 6


def test_esp32_decodes_base64(read_content):
    csi = builders.make_esp32_csi(1)[0]
    line = builders.make_esp32_line(csi, style="radar")
    encoded_values = base64.b64encode(np.stack([csi.imag, csi.real], axis=1).astype(np.int8).tobytes())
    assert_array_equal(
        read_content(line.split(b'"')[0] + encoded_values + b"\n").amplitude, read_content(line).amplitude
    )


def test_esp32_counts_broken_lines_in_spreadsheet_export(read_content):
    lines = builders.make_esp32_log(builders.make_esp32_csi(5)).replace(b",", b";").splitlines(keepends=True)
    capture = read_content(
        b"\xef\xbb\xbf" + lines[0] + lines[1][:90] + lines[2] + lines[3][40:] + lines[4][:-9]
    )
    assert (len(capture.amplitude), capture.dropped) == (2, {"broken": 2, "cut short": 1})


def test_largest_group_is_selected_by_default(read_content):
    largest_group_csi = make_random_csi(5, 3, 1, 30)
    two_stream_csi = make_random_csi(2, 3, 2, 30)
    other_sender_csi = make_random_csi(3, 3, 1, 30, seed=1)
    log = b"".join(
        builders.make_intel_log(csi, sender=sender)
        for csi, sender in [
            (other_sender_csi, OTHER_SENDER_ADDRESS),
            (two_stream_csi, SENDER),
            (largest_group_csi, SENDER),
        ]
    )
    capture = read_content(log)
    assert_array_equal(capture.amplitude, compute_expected_amplitude(largest_group_csi))
    assert capture.dropped == {"other sender": 3, "other shape or band": 2}
    assert "29% of the packets" in capture.warnings[0]
    assert_array_equal(
        read_content(log, sender=OTHER_SENDER_ADDRESS).amplitude, compute_expected_amplitude(other_sender_csi)
    )
    assert_array_equal(
        read_content(log, group="3x2x30").amplitude, compute_expected_amplitude(two_stream_csi)
    )
    with pytest.raises(NoifiError, match="no packets have group 1x1x30; found 5 of group '3x1x30'"):
        read_content(log, group="1x1x30")


def test_options_select_antennas_and_subcarriers(read_content):
    csi = make_random_csi(3, 3, 1, 56)
    capture = read_content(builders.make_atheros_log(csi), antennas=[0, 2], subcarriers=[-28, 1, 28])
    assert_array_equal(capture.amplitude, compute_expected_amplitude(csi[:, [0, 2]][..., [0, 28, 55]]))
    with pytest.raises(NoifiError, match="no packets have subcarriers 0"):
        read_content(builders.make_atheros_log(csi), subcarriers=[0])


def test_constant_channels_warn_and_preserve_shape(read_content):
    csi = make_random_csi(20, 3, 1, 30)
    csi[:, 1] = 0
    csi[..., 7] = 0
    csi[4] = 0
    capture = read_content(builders.make_intel_log(csi))
    assert (capture.amplitude.shape, capture.dropped) == ((19, 3, 30), {"all zero": 1})
    assert capture.warnings == [
        "Dead streams, which never change: 1.",
        "Dead subcarriers, which never change: 7.",
    ]


def test_intel_phase_decoder_returns_angles(tmp_path):
    csi = make_random_csi(20, 3, 1, 30)
    (tmp_path / "a.dat").write_bytes(builders.make_intel_log(csi))

    phases = read_capture(tmp_path / "a.dat", decoders={"intel": IntelPhaseDecoder}).amplitude

    assert_allclose(phases, np.angle(csi[:, :, 0] + 0j) + np.pi, atol=1e-5)
