"""Record framing and bit-field decoding for the binary formats.

Records are located by searching for self-consistent headers, not by following length fields from the start
of the file. Corruption therefore affects only the records it overlaps, and decoding is vectorized.
"""

import numpy as np
from numpy.typing import DTypeLike

from noifi.data.captures.options import DEFAULT_READ_OPTIONS
from noifi.data.captures.packets import DROP_CORRUPT, DROP_TRUNCATED, Decoder, Packets

MAX_RECORD_BYTES = 1 << 18
# Larger temporary arrays are newly allocated by the operating system, which costs more than the arithmetic.
VALUES_PER_BLOCK = 1 << 15
# Appended to the data so that any header or word that starts within it can be read without bounds checks.
PADDING = bytes(512)


class RecordDecoder(Decoder):
    """Base class for formats of length-prefixed records. Its hooks receive `data` that ends in `PADDING`."""

    preamble_size = 0
    """The number of bytes before the first record."""

    @classmethod
    def can_decode(cls, head: bytes) -> bool:
        starts, _ = cls(head, DEFAULT_READ_OPTIONS).locate_records(head + PADDING)
        return len(starts) > 0

    def locate_records(self, data: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Return the start offset and the declared end offset of every CSI record header in `data`."""
        raise NotImplementedError

    def decode_records(self, data: bytes, starts: np.ndarray, gaps: np.ndarray) -> list[Packets]:
        """Decode the records at `starts`. `gaps` is the number of other bytes before each record."""
        raise NotImplementedError

    def get_record_size(self, data: bytes, start: int) -> int:
        """Return the declared size in bytes of the record, of any type, at offset `start`; 0 if unknown."""
        return 0

    def count_decodable_records(self, data: bytes, starts: np.ndarray) -> int:
        """Return how many of the leading records at `starts` can be decoded without further input."""
        return len(starts)

    def feed(self, data: bytes, is_final: bool = False) -> list[Packets]:
        data = b"".join((self.pending_bytes, memoryview(data)[self.preamble_size :], PADDING))
        self.preamble_size = 0
        data_size = len(data) - len(PADDING)
        starts, ends = self.locate_records(data)
        # A record that contains the next record's header is truncated.
        is_complete = ends <= np.append(starts[1:], data_size)
        starts = starts[is_complete]
        ends = ends[is_complete]
        if not is_final:
            decodable_count = self.count_decodable_records(data, starts)
            starts = starts[:decodable_count]
            ends = ends[:decodable_count]
        gaps = starts - np.append(0, ends[:-1])
        self.count_dropped(DROP_CORRUPT, self._count_corrupt_spans(data, starts - gaps, starts))
        consumed_size = int(ends[-1]) if len(ends) else 0
        self.pending_bytes = data[max(consumed_size, data_size - MAX_RECORD_BYTES) : data_size]
        if is_final and not self._is_record_sequence(data, consumed_size, data_size):
            self.count_dropped(DROP_TRUNCATED)
        return self.decode_records(data, starts, gaps) if len(starts) else []

    def _count_corrupt_spans(self, data: bytes, starts: np.ndarray, ends: np.ndarray) -> int:
        is_nonempty = starts < ends
        spans = zip(starts[is_nonempty].tolist(), ends[is_nonempty].tolist(), strict=True)
        return sum(not self._is_record_sequence(data, start, end) for start, end in spans)

    def _is_record_sequence(self, data: bytes, start: int, end: int) -> bool:
        """Return whether `data[start:end]`, which has no CSI, consists of complete records of other types."""
        while start < end:
            size = self.get_record_size(data, start)
            if size < 4:
                return False
            start += size
        return start == end


def find_record_candidates(data: bytes, value: int, offset: int) -> np.ndarray:
    """Return every `start` for which `data[start + offset] == value`, excluding the trailing `PADDING`."""
    return np.flatnonzero(np.frombuffer(data, np.uint8)[offset : -len(PADDING)] == value)


def read_values(data: bytes, starts: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return one item of `dtype` (a scalar, structure or subarray) from each byte offset in `starts`."""
    dtype = np.dtype(dtype)
    sliding_view = np.ndarray((len(data) - dtype.itemsize + 1,), f"V{dtype.itemsize}", data, strides=(1,))
    return np.frombuffer(sliding_view[starts], dtype)


def make_header_dtype(**fields: tuple[int, str]) -> np.dtype:
    """Return a structured dtype from `name=(byte offset, format)` pairs. Unused fields may be omitted."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "offsets": offsets, "formats": formats})


def read_mac_addresses(data: bytes, starts: np.ndarray) -> np.ndarray:
    """Return the 48-bit MAC address at each byte offset in `starts`, as an integer."""
    return read_values(data, starts, ">u8") >> 16


def format_mac_address(address: np.integer) -> str | None:
    """Format a MAC address as colon-separated hexadecimal, or return None if `address` is zero."""
    return int(address).to_bytes(6).hex(":") if address else None


def decode_packed_amplitude(
    data: bytes, starts: np.ndarray, bit_offsets: np.ndarray, bits: int, phase: bool = False
) -> np.ndarray:
    """Decode bit-packed pairs of signed integers, stored least significant bit first.

    Args:
        data: The input bytes, followed by `PADDING`.
        starts: The byte offset of each record's payload.
        bit_offsets: The offset of each pair from the start of the payload, in bits.
        bits: The width of each integer.
        phase: Whether to return angles in [0, 2 pi] instead of magnitudes.

    Returns:
        A float32 array of shape `(len(starts), *bit_offsets.shape)`.
    """
    byte_offsets = bit_offsets.ravel() >> 3
    shifts = (32 - 2 * bits - (bit_offsets.ravel() & 7)).astype(np.int32)
    payload_size = int(byte_offsets.max()) + 4
    values = np.empty((len(starts), bit_offsets.size), np.float32)
    records_per_block = VALUES_PER_BLOCK // bit_offsets.size
    for block_start in range(0, len(starts), records_per_block):
        block = slice(block_start, block_start + records_per_block)
        payloads = read_values(data, starts[block], f"V{payload_size}")
        words = np.ndarray((len(payloads), payload_size - 3), "<i4", payloads, strides=(payload_size, 1))
        # Shift each integer to the top of an int32, so that the right shift extends its sign.
        second = words[:, byte_offsets]
        second <<= shifts
        first = second << bits
        for component in (first, second):
            component >>= 32 - bits
        if phase:
            values[block] = np.arctan2(second, first) + np.pi
            continue
        for component in (first, second):
            component *= component
        first += second
        values[block] = first
    if not phase:
        np.sqrt(values, out=values)
    return values.reshape(len(starts), *bit_offsets.shape)


def decode_int16_amplitude(data: bytes, starts: np.ndarray, pair_count: int) -> np.ndarray:
    """Return the magnitudes (record, pair) of `pair_count` little-endian int16 pairs at each of `starts`."""
    return np.abs(read_values(data, starts, ("<i2", 2 * pair_count)).astype(np.float32).view(np.complex64))
