"""Decoder for logs of the Linux 802.11n CSI Tool, from the Intel 5300."""

from functools import cache

import numpy as np

from noifi.data.captures.packets import Packets, iter_index_groups
from noifi.data.captures.records import (
    RecordDecoder,
    decode_packed_amplitude,
    find_record_candidates,
    format_mac_address,
    make_header_dtype,
    read_mac_addresses,
    read_values,
)

CSI_CODE = 0xBB
FRAME_CODE = 0xC1
HEADER_DTYPE = make_header_dtype(
    length=(0, ">u2"),
    microseconds=(3, "<u4"),
    rx_count=(11, "u1"),
    tx_count=(12, "u1"),
    antenna_selection=(18, "u1"),
    payload_size=(19, "<u2"),
    rate_flags=(21, "<u2"),
    payload_prefix=(23, "<u8"),
)
HEADER_SIZE = 23
HT40_FLAG = 0x800
RECORDS_PER_BUFFER = 64
# The antenna index of each of the three receive chains, for every value of the antenna selection byte.
CHAIN_ANTENNAS = (np.arange(256)[:, None] >> np.array([0, 2, 4])) & 3


class IntelDecoder(RecordDecoder):
    """Decodes CSI records of 30 subcarrier groups with 8-bit I/Q pairs."""

    format = "intel"
    decodes_phase = False

    def locate_records(self, data: bytes) -> tuple[np.ndarray, np.ndarray]:
        starts = find_record_candidates(data, CSI_CODE, offset=2)
        headers = read_values(data, starts, HEADER_DTYPE)
        rx_counts = headers["rx_count"]
        tx_counts = headers["tx_count"]
        expected_sizes = 60 * rx_counts.astype(int) * tx_counts + 12
        is_valid = (headers["payload_size"] == expected_sizes) & (headers["length"] == expected_sizes + 21)
        is_valid &= (expected_sizes > 12) & (np.maximum(rx_counts, tx_counts) <= 3)
        return starts[is_valid], (starts + expected_sizes + HEADER_SIZE)[is_valid]

    def get_record_size(self, data: bytes, start: int) -> int:
        return 0 if data[start + 2] == CSI_CODE else (data[start] << 8 | data[start + 1]) + 2

    def decode_records(self, data: bytes, starts: np.ndarray, gaps: np.ndarray) -> list[Packets]:
        headers = read_values(data, starts, HEADER_DTYPE)
        if gaps.any():
            is_duplicate = _find_duplicate_records(headers, gaps)
            self.count_dropped("written twice", is_duplicate.sum())
            starts = starts[~is_duplicate]
            gaps = gaps[~is_duplicate]
            headers = headers[~is_duplicate]
        senders = _read_senders(data, starts, gaps)
        antenna_masks = get_antenna_masks(headers["antenna_selection"], headers["rx_count"])
        if self.options.merge_antennas:
            antenna_masks = np.bitwise_count(antenna_masks)
        groups = []
        for indices in iter_index_groups(senders, antenna_masks, headers["tx_count"]):
            first_index = indices[0]
            if not antenna_masks[first_index]:
                self.count_dropped("impossible antenna order", len(indices))
                continue
            amplitude, antennas = decode_intel_amplitude(
                data,
                starts[indices] + HEADER_SIZE,
                headers["antenna_selection"][indices],
                int(headers["rx_count"][first_index]),
                int(headers["tx_count"][first_index]),
                self.decodes_phase,
            )
            if self.options.merge_antennas:
                pinned = sorted(self.options.antennas or ())
                antennas = tuple(pinned if len(pinned) == len(antennas) else range(len(antennas)))
            groups.append(
                Packets(
                    amplitude,
                    antennas,
                    subcarriers=np.arange(30),
                    microseconds=headers["microseconds"][indices],
                    sender=format_mac_address(senders[first_index]),
                    notes=(_describe_bandwidth(headers["rate_flags"][indices] & HT40_FLAG),),
                )
            )
        return groups


class IntelPhaseDecoder(IntelDecoder):
    """Returns raw phases instead of amplitudes, to compare the two as classifier inputs."""

    decodes_phase = True


def get_antenna_masks(antenna_selections: np.ndarray, rx_counts: np.ndarray) -> np.ndarray:
    """Return a bit mask of the antennas in use for each antenna selection byte and receive chain count.

    The mask is 0 if the chains do not map to distinct antennas in the range 0 to 2.
    """
    return _build_antenna_mask_table()[antenna_selections, rx_counts - 1]


def decode_intel_amplitude(
    data: bytes,
    starts: np.ndarray,
    antenna_selections: np.ndarray,
    rx_count: int,
    tx_count: int,
    phase: bool = False,
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Decode the CSI payloads at the byte offsets `starts` of `data`, which must use the same antennas.

    The card orders its receive chains by signal strength per packet, so each packet's byte in
    `antenna_selections` is used to restore antenna order.

    Returns:
        The amplitudes (phases if `phase` is true) with shape (packet, `rx_count`, `tx_count`, 30),
        and the sorted antenna indices.
    """
    amplitude = decode_packed_amplitude(
        data, starts, _compute_bit_offsets(rx_count, tx_count), bits=8, phase=phase
    )
    antennas = CHAIN_ANTENNAS[antenna_selections[0], :rx_count]
    packet_offsets = rx_count * np.arange(len(starts))[:, None]
    chain_indices = _build_chain_order_table(rx_count)[antenna_selections] + packet_offsets
    ordered_amplitude = amplitude.reshape(-1, tx_count, 30).take(chain_indices, axis=0)
    return ordered_amplitude, tuple(sorted(antennas.tolist()))


@cache
def _build_antenna_mask_table() -> np.ndarray:
    masks = np.bitwise_or.accumulate(1 << CHAIN_ANTENNAS, axis=1)
    return np.where((np.bitwise_count(masks) == [1, 2, 3]) & (masks < 8), masks, 0)


@cache
def _build_chain_order_table(rx_count: int) -> np.ndarray:
    return CHAIN_ANTENNAS[:, :rx_count].argsort(axis=1)


@cache
def _compute_bit_offsets(rx_count: int, tx_count: int) -> np.ndarray:
    """Return each I/Q pair's bit offset. A subcarrier has 3 padding bits, then 16 bits per stream."""
    stream_indices = np.arange(rx_count * tx_count).reshape(rx_count, tx_count, 1)
    return 3 + np.arange(30) * (3 + 16 * stream_indices.size) + 16 * stream_indices


def _find_duplicate_records(headers: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the mask of duplicates. A killed logger can repeat its last buffer, starting mid-record."""
    microseconds = headers["microseconds"]
    fingerprints = headers["payload_prefix"] ^ microseconds
    is_duplicate = np.zeros(len(gaps), bool)
    for index in np.flatnonzero((gaps[1:] > 0) & (microseconds[1:] < microseconds[:-1])) + 1:
        previous_buffer = slice(max(index - RECORDS_PER_BUFFER, 0), index)
        next_buffer = slice(index, index + RECORDS_PER_BUFFER)
        is_duplicate[next_buffer] |= np.isin(fingerprints[next_buffer], fingerprints[previous_buffer])
    return is_duplicate


def _read_senders(data: bytes, starts: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the MAC address in the frame record that precedes each CSI record, or 0 if there is none."""
    if not gaps.any():
        return np.zeros(len(starts), np.uint64)
    frame_starts = starts - gaps
    is_single_frame = read_values(data, frame_starts, ">u2") == gaps - 2
    is_single_frame &= read_values(data, frame_starts + 2, "u1") == FRAME_CODE
    for index in np.flatnonzero(~is_single_frame & (gaps > 0)):
        frame_starts[index] = _find_last_frame(data, int(frame_starts[index]), int(starts[index]))
    return read_mac_addresses(data, frame_starts + 13) * (starts - frame_starts > 18)


def _find_last_frame(data: bytes, start: int, end: int) -> int:
    """Return the offset of the frame record in `data[start:end]` that ends exactly at `end`, else `end`."""
    code_offset = end
    while (code_offset := data.rfind(FRAME_CODE, start + 2, code_offset)) >= 0:
        if int.from_bytes(data[code_offset - 2 : code_offset]) == end - code_offset:
            return code_offset - 2
    return end


def _describe_bandwidth(ht40_flags: np.ndarray) -> str:
    if ht40_flags.all():
        bandwidths = "40 MHz"
    elif ht40_flags.any():
        bandwidths = "20 and 40 MHz"
    else:
        bandwidths = "20 MHz"
    return f"The card reports 30 subcarrier groups, numbered 0 to 29, across packets of {bandwidths}."
