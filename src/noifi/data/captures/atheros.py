"""Decoder for Atheros CSI Tool logs, in either byte order, with or without the leading byte order marker."""

from typing import Literal

import numpy as np

from noifi.data.captures.bands import TONES
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.packets import Packets, iter_index_groups
from noifi.data.captures.records import (
    PADDING,
    RecordDecoder,
    decode_packed_amplitude,
    format_mac_address,
    make_header_dtype,
    read_mac_addresses,
    read_values,
)

ByteOrder = Literal["little", "big"]
HEADER_DTYPES = {
    byte_order: make_header_dtype(
        length=(0, f"{prefix}u2"),
        microseconds=(2, f"{prefix}u8"),
        csi_size=(10, f"{prefix}u2"),
        tone_count=(18, "u1"),
        rx_count=(19, "u1"),
        tx_count=(20, "u1"),
        frame_size=(25, f"{prefix}u2"),
    )
    for byte_order, prefix in (("little", "<"), ("big", ">"))
}
HEADER_SIZE = 27
ATHEROS_SUBCARRIERS = {56: TONES[1], 114: TONES[2]}
"""Subcarrier indices by subcarrier count."""


class AtherosDecoder(RecordDecoder):
    """Decodes records that consist of a header, 10-bit I/Q pairs and the received 802.11 frame."""

    format = "atheros"

    def __init__(self, head: bytes, options: ReadOptions) -> None:
        super().__init__(head, options)
        padded_head = head + PADDING
        little_endian_starts, _ = _locate_records(padded_head, "little")
        self.byte_order: ByteOrder = "little" if len(little_endian_starts) else "big"
        # The marker is 0x00 or 0xFF. A length field can start with either, so test the header's offset.
        self.preamble_size = int(self._has_header(padded_head, 1) and not self._has_header(padded_head, 0))

    def _has_header(self, data: bytes, start: int) -> bool:
        length, csi_size, frame_size = (
            int.from_bytes(data[start + offset : start + offset + 2], self.byte_order)
            for offset in (0, 10, 25)
        )
        return length == 25 + csi_size + frame_size

    def locate_records(self, data: bytes) -> tuple[np.ndarray, np.ndarray]:
        return _locate_records(data, self.byte_order)

    def get_record_size(self, data: bytes, start: int) -> int:
        if not self._has_header(data, start) or any(data[start + 10 : start + 12]):
            return 0
        self.count_dropped("without CSI")
        return int.from_bytes(data[start : start + 2], self.byte_order) + 2

    def decode_records(self, data: bytes, starts: np.ndarray, gaps: np.ndarray) -> list[Packets]:
        headers = read_values(data, starts, HEADER_DTYPES[self.byte_order])
        # The transmitter address occupies bytes 10 to 15 of the 802.11 frame.
        has_address = headers["frame_size"] >= 16
        senders = read_mac_addresses(data, starts + HEADER_SIZE + headers["csi_size"] + 10) * has_address
        axis_sizes = headers["tone_count"], headers["rx_count"], headers["tx_count"]
        groups = []
        for indices in iter_index_groups(senders, *axis_sizes):
            tone_count, rx_count, tx_count = (int(sizes[indices[0]]) for sizes in axis_sizes)
            flat_indices = np.arange(tone_count * rx_count * tx_count)
            value_indices = flat_indices.reshape(tone_count, rx_count, tx_count).transpose(1, 2, 0)
            groups.append(
                Packets(
                    decode_atheros_amplitude(data, starts[indices] + HEADER_SIZE, value_indices),
                    tuple(range(rx_count)),
                    ATHEROS_SUBCARRIERS[tone_count],
                    headers["microseconds"][indices],
                    format_mac_address(senders[indices[0]]),
                    notes=(f"The byte order is {self.byte_order}-endian.",),
                )
            )
        return groups


def decode_atheros_amplitude(data: bytes, starts: np.ndarray, value_indices: np.ndarray) -> np.ndarray:
    """Return the magnitudes of the 10-bit I/Q pairs that begin at the byte offsets `starts` of `data`.

    `value_indices` holds each output value's index in the stored sequence. The result has shape
    `(len(starts), *value_indices.shape)`.
    """
    return decode_packed_amplitude(data, starts, 20 * value_indices, bits=10)


def _locate_records(data: bytes, byte_order: ByteOrder) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and end offsets of the records whose header is consistent in `byte_order`."""
    tone_counts = np.frombuffer(data, np.uint8)[18 : -len(PADDING)]
    starts = np.flatnonzero((tone_counts == 56) | (tone_counts == 114))
    # `rx_count` and `tx_count` are both at most 3.
    starts = starts[(read_values(data, starts + 19, "<u2") & 0xFCFC) == 0]
    headers = read_values(data, starts, HEADER_DTYPES[byte_order])
    csi_sizes = headers["csi_size"].astype(int)
    min_sizes = headers["tone_count"].astype(int) * headers["rx_count"] * headers["tx_count"] * 20 // 8
    is_valid = (min_sizes > 0) & (csi_sizes >= min_sizes) & (csi_sizes < min_sizes + 4)
    is_valid &= headers["length"] == 25 + csi_sizes + headers["frame_size"]
    return starts[is_valid], (starts + 2 + headers["length"])[is_valid]
