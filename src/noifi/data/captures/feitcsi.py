"""Decoder for FeitCSI logs from the Intel AX200 and AX210."""

import numpy as np

from noifi.data.captures.bands import HE_TONES, LEGACY_TONES, TONES
from noifi.data.captures.packets import Decoder, Packets, iter_index_groups
from noifi.data.captures.records import (
    PADDING,
    RecordDecoder,
    decode_int16_amplitude,
    format_mac_address,
    make_header_dtype,
    read_mac_addresses,
    read_values,
)

HEADER_SIZE = 272
SENDER_OFFSET = 68
TIMESTAMP_OFFSET = 88
HEADER_DTYPE = make_header_dtype(
    csi_size=(0, "<u4"),
    rx_count=(46, "u1"),
    tx_count=(47, "u1"),
    tone_count=(52, "<u4"),
    microseconds=(TIMESTAMP_OFFSET, "<u4"),
    rate_flags=(92, "<u4"),
)
HE_FRAME_FLAG = 0x400
MAX_TONE_COUNT = 2048


class FeitCsiDecoder(RecordDecoder):
    """Decodes records that consist of the card's firmware header and int16 I/Q pairs."""

    format = "feitcsi"

    def locate_records(self, data: bytes) -> tuple[np.ndarray, np.ndarray]:
        # The adjacent bytes `rx_count` and `tx_count` are 1 or 2. In uint8, 0 - 1 wraps to 255.
        is_one_or_two = np.frombuffer(data, np.uint8)[46 : -len(PADDING)] - 1 < 2
        starts = np.flatnonzero(is_one_or_two[:-1] & is_one_or_two[1:])
        headers = read_values(data, starts, HEADER_DTYPE)
        tone_counts = headers["tone_count"]
        expected_sizes = 4 * tone_counts.astype(int) * headers["rx_count"] * headers["tx_count"]
        is_valid = headers["csi_size"] == expected_sizes
        is_valid &= (tone_counts >= len(LEGACY_TONES)) & (tone_counts <= MAX_TONE_COUNT)
        return starts[is_valid], (starts + HEADER_SIZE + expected_sizes)[is_valid]

    def count_decodable_records(self, data: bytes, starts: np.ndarray) -> int:
        # If the last record is truncated, a few trailing bytes may belong to a header that starts inside it.
        last_size = HEADER_SIZE + read_values(data, starts[-1:], "<u4").astype(int)
        trailing_size = len(data) - len(PADDING) - starts[-1:] - last_size
        return len(starts) - int(((trailing_size > 0) & (trailing_size < HEADER_DTYPE.itemsize)).sum())

    def decode_records(self, data: bytes, starts: np.ndarray, gaps: np.ndarray) -> list[Packets]:
        headers = read_values(data, starts, HEADER_DTYPE)
        senders = read_mac_addresses(data, starts + SENDER_OFFSET)
        is_he = (headers["rate_flags"] & HE_FRAME_FLAG) > 0
        axis_sizes = headers["rx_count"], headers["tx_count"], headers["tone_count"]
        groups = []
        for indices in iter_index_groups(senders, is_he, *axis_sizes):
            shape = tuple(int(sizes[indices[0]]) for sizes in axis_sizes)
            microseconds = headers["microseconds"][indices]
            sender = format_mac_address(senders[indices[0]])
            groups += decode_ax_packets(
                self, data, starts[indices] + HEADER_SIZE, shape, is_he[indices[0]], microseconds, sender
            )
        return groups


def decode_ax_packets(
    decoder: Decoder,
    data: bytes,
    starts: np.ndarray,
    shape: tuple[int, ...],
    is_he: bool,
    microseconds: np.ndarray,
    sender: str | None,
) -> list[Packets]:
    """Decode AX200 or AX210 CSI into one packet group, or into none if the subcarrier count is unknown.

    Args:
        decoder: Counts the dropped packets.
        data: The capture's bytes.
        starts: The byte offset of each packet's int16 I/Q pairs.
        shape: The stored sizes of the axes (receive antenna, transmit stream, subcarrier).
        is_he: Whether the frames are 802.11ax (high efficiency).
        microseconds: Each packet's timestamp.
        sender: The transmitter's MAC address, if known.
    """
    rx_count, tx_count, tone_count = shape
    tone_plans = HE_TONES if is_he else TONES
    bands = {len(tones): (tones, f"{20 * block_count} MHz") for block_count, tones in tone_plans.items()}
    bands[len(LEGACY_TONES)] = (LEGACY_TONES, "20 MHz")
    # At 160 MHz, newer firmware pads the lower half to a power of two.
    half_count = len(tone_plans[8]) // 2
    padded_half_count = 1024 if is_he else 256
    for padded_count in (padded_half_count + half_count, 2 * padded_half_count):
        bands[padded_count] = bands[2 * half_count]
    if tone_count not in bands:
        decoder.count_dropped("with an unknown number of subcarriers", len(starts))
        return []
    tones, band = bands[tone_count]
    amplitude = decode_int16_amplitude(data, starts, rx_count * tx_count * tone_count).reshape(-1, *shape)
    if tone_count > len(tones):
        tone_indices = np.r_[:half_count, padded_half_count : padded_half_count + half_count]
        amplitude = amplitude.take(tone_indices, axis=-1)
    return [Packets(amplitude, tuple(range(rx_count)), tones, microseconds, sender, band)]
