"""Decoders for Nexmon CSI in pcap and pcapng files: one UDP packet per core and spatial stream of a frame."""

import io
import struct
import warnings
from typing import Any, Literal

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.bands import split_by_occupied_band
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.packets import (
    DROP_CORRUPT,
    DROP_TRUNCATED,
    Decoder,
    Packets,
    import_optional,
    iter_index_groups,
)
from noifi.data.captures.records import (
    RecordDecoder,
    decode_int16_amplitude,
    find_record_candidates,
    format_mac_address,
    make_header_dtype,
    read_values,
)

# By magic number: the byte order prefix and the timestamp ticks per microsecond.
PCAP_MAGIC = {
    b"\xd4\xc3\xb2\xa1": ("<", 1),
    b"\xa1\xb2\xc3\xd4": (">", 1),
    b"\x4d\x3c\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\x3c\x4d": (">", 1000),
}
# By link type: Ethernet, and the two Linux cooked capture types that `tcpdump -i any` writes.
LINK_HEADER_SIZES = {1: 14, 113: 16, 276: 20}
UDP_PORT = 5500
CHIP_NAMES = {
    0x0065: "43455c0",
    0x0001: "4339",
    0xDEAD: "4358",
    0x0003: "4358",
    0x006A: "4366c0",
    0xE834: "4366c0",
}
# By chip: the mantissa bits, including the sign, and the exponent bits. Other chips send int16 I/Q pairs.
PACKED_FLOAT_BITS = {"4358": (9, 5), "4366c0": (12, 6)}
UDP_AND_NEXMON_HEADER_SIZE = 26
# Some firmware appends one word. Longer additions are ambiguous: they may precede or follow the CSI values.
MAX_EXTRA_BYTES = 4
MAX_PCAPNG_BLOCK_SIZE = 1 << 17
# Layouts of forks and early versions, by the number of bytes in excess of a multiple of 64 values.
UNSUPPORTED_LAYOUTS = {26: "a 44-byte header", 128: "a 128-byte trailer", 248: "the early 14-byte header"}
# By FFT size: the subcarriers that current firmware overwrites with three status words.
STATUS_BINS = {64: (28, 29, 30), 128: (0, 1, 2), 256: (0, 1, 2)}


class NexmonDecoder(RecordDecoder):
    """Decodes a classic pcap file, and merges the UDP packets of each frame into one CSI packet."""

    format = "nexmon"
    clock_wraps = False
    preamble_size = 24

    @classmethod
    def can_decode(cls, head: bytes) -> bool:
        return head[:4] in PCAP_MAGIC and len(head) >= cls.preamble_size

    def __init__(self, head: bytes, options: ReadOptions) -> None:
        super().__init__(head, options)
        prefix, self.ticks_per_microsecond = PCAP_MAGIC[head[:4]]
        self.byte_order: Literal["little", "big"] = "little" if prefix == "<" else "big"
        link_type = int.from_bytes(head[20:24], self.byte_order) & 0xFFFF
        if link_type not in LINK_HEADER_SIZES:
            raise NoifiError(f"unsupported pcap link type {link_type}; capture Nexmon CSI as Ethernet")
        # The UDP header follows the pcap record header, the link header and the IPv4 header.
        self.udp_offset = 16 + LINK_HEADER_SIZES[link_type] + 20
        self.header_dtype = make_header_dtype(
            seconds=(0, f"{prefix}u4"),
            ticks=(4, f"{prefix}u4"),
            captured_size=(8, f"{prefix}u4"),
            port=(self.udp_offset + 2, ">u2"),
            udp_length=(self.udp_offset + 4, ">u2"),
            magic=(self.udp_offset + 8, "<u2"),
            sender_and_sequence=(self.udp_offset + 12, ">u8"),
            core_and_stream=(self.udp_offset + 20, "<u2"),
            chip=(self.udp_offset + 24, "<u2"),
        )

    def locate_records(self, data: bytes) -> tuple[np.ndarray, np.ndarray]:
        starts = find_record_candidates(data, UDP_PORT & 0xFF, offset=self.udp_offset + 3)
        starts = starts[read_values(data, starts + self.udp_offset + 2, ">u2") == UDP_PORT]
        headers = read_values(data, starts, self.header_dtype)
        record_sizes = 16 + headers["captured_size"].astype(int)
        padding_sizes = record_sizes - self.udp_offset - headers["udp_length"]
        is_valid = headers["udp_length"] >= UDP_AND_NEXMON_HEADER_SIZE
        is_valid &= (padding_sizes >= 0) & (padding_sizes < 64)
        return starts[is_valid], (starts + record_sizes)[is_valid]

    def get_record_size(self, data: bytes, start: int) -> int:
        port_offset = start + self.udp_offset + 2
        if data[port_offset : port_offset + 2] == UDP_PORT.to_bytes(2):
            return 0
        return 16 + int.from_bytes(data[start + 8 : start + 12], self.byte_order)

    def count_decodable_records(self, data: bytes, starts: np.ndarray) -> int:
        # More cores and streams of the last frame may still arrive.
        return int(_find_frame_starts(read_values(data, starts, self.header_dtype))[-1]) if len(starts) else 0

    def decode_records(self, data: bytes, starts: np.ndarray, gaps: np.ndarray) -> list[Packets]:
        headers = read_values(data, starts, self.header_dtype)
        is_supported = self._check_layouts(headers)
        if not is_supported.all():
            return (
                self.decode_records(data, starts[is_supported], gaps[is_supported])
                if is_supported.any()
                else []
            )
        slots = _compute_slots(headers)
        first_record_indices = _find_frame_starts(headers)
        frame_headers = headers[first_record_indices]
        slot_masks = np.bitwise_or.reduceat(np.uint64(1) << slots, first_record_indices)
        senders = frame_headers["sender_and_sequence"] >> 16
        bin_counts = _count_bins(frame_headers)
        microseconds = frame_headers["seconds"] * 1e6 + frame_headers["ticks"] / self.ticks_per_microsecond
        groups = []
        for frame_indices in iter_index_groups(senders, slot_masks, bin_counts, frame_headers["chip"]):
            first_index = frame_indices[0]
            chip = self.options.chip or CHIP_NAMES.get(int(frame_headers["chip"][first_index]))
            if chip is None:
                self.count_dropped("unknown chip (set `chip`)", len(frame_indices))
                continue
            # `record_indices` has axes (frame, slot), in ascending slot order.
            slot_count = int(slot_masks[first_index]).bit_count()
            record_indices = first_record_indices[frame_indices, None] + np.arange(slot_count)
            record_indices = np.take_along_axis(record_indices, slots[record_indices].argsort(axis=1), axis=1)
            cores = sorted(set((slots[record_indices[0]] >> 3).tolist()))
            streams = set((slots[record_indices[0]] & 7).tolist())
            if len(cores) * len(streams) != slot_count:
                self.count_dropped("incomplete frame", len(frame_indices))
                continue
            bin_count = int(bin_counts[first_index])
            value_starts = starts[record_indices.ravel()] + self.udp_offset + UDP_AND_NEXMON_HEADER_SIZE
            amplitude = _decode_amplitude(data, value_starts, bin_count, chip)
            amplitude = amplitude.reshape(*record_indices.shape, -1)
            status_bins = STATUS_BINS[bin_count] if self.options.checks_nexmon_status_bins else ()
            for band_indices, tones, band in split_by_occupied_band(amplitude, status_bins):
                maybe_invalid = (
                    (tones >= status_bins[0]) & (tones <= status_bins[-1]) if status_bins else None
                )
                band_amplitude = amplitude.take(tones, axis=-1)[band_indices]
                note = (
                    f"Chip {chip}, listening on {bin_count * 20 // 64} MHz. The packets occupy {band}; "
                    f"removed {bin_count - len(tones)} null or empty bins."
                )
                groups.append(
                    Packets(
                        band_amplitude.reshape(len(band_indices), len(cores), len(streams), -1),
                        tuple(cores),
                        tones,
                        microseconds[frame_indices[band_indices]],
                        format_mac_address(senders[first_index]),
                        band,
                        maybe_invalid,
                        (note,),
                    )
                )
        return groups

    def _check_layouts(self, headers: np.ndarray) -> np.ndarray:
        """Return the mask of records with a supported layout, and count the others as dropped."""
        bin_counts = _count_bins(headers)
        extra_sizes = headers["udp_length"] - UDP_AND_NEXMON_HEADER_SIZE - 4 * bin_counts
        is_supported = headers["magic"] == 0x1111
        is_supported &= (bin_counts == 64) | (bin_counts == 128) | (bin_counts == 256)
        is_supported &= extra_sizes <= (MAX_EXTRA_BYTES if self.options.rejects_nexmon_extra_bytes else 63)
        for extra_size, udp_length in zip(
            extra_sizes[~is_supported].tolist(), headers["udp_length"][~is_supported].tolist(), strict=True
        ):
            layout = UNSUPPORTED_LAYOUTS.get(
                extra_size, f"an unknown header and {udp_length - 8} bytes in all"
            )
            self.count_dropped(f"in a Nexmon layout that is not read, with {layout}")
        return is_supported


class PcapngDecoder(Decoder):
    """Parses pcapng blocks with python-pcapng, and converts them to pcap records for `NexmonDecoder`."""

    format = "nexmon"
    clock_wraps = False

    @classmethod
    def can_decode(cls, head: bytes) -> bool:
        return head.startswith(b"\n\r\r\n")

    def __init__(self, head: bytes, options: ReadOptions) -> None:
        super().__init__(head, options)
        self._pcapng = import_optional("pcapng", "python-pcapng")
        self._scanner = self._pcapng.FileScanner(None)
        self._pcap_decoder = NexmonDecoder(struct.pack("<I16xI", 0xA1B2C3D4, 1), options)
        self._pcap_decoder.preamble_size = 0
        self.dropped = self._pcap_decoder.dropped
        self._packet_block_type = self._pcapng.blocks.EnhancedPacket.magic_number
        self._timestamp = 0.0

    def feed(self, data: bytes, is_final: bool = False) -> list[Packets]:
        # python-pcapng emits warnings about its own internals.
        with warnings.catch_warnings(action="ignore"):
            records = self._convert_blocks(self.pending_bytes + data, is_final)
        return self._pcap_decoder.feed(records, is_final)

    def _convert_blocks(self, data: bytes, is_last_chunk: bool) -> bytes:
        """Return the complete packet blocks of `data` as Ethernet pcap records, and buffer the remainder."""
        records = []
        offset = 0
        while offset < len(data):
            # One stream per block, because python-pcapng requires aligned blocks and lost bytes shift them.
            block_stream = io.BytesIO(data[offset : offset + MAX_PCAPNG_BLOCK_SIZE])
            self._scanner.stream = block_stream
            try:
                block = next(iter(self._scanner))
                if isinstance(block, self._pcapng.blocks.BasePacketBlock):
                    records.append(self._convert_packet_block(block))
                offset += block_stream.tell()
            except Exception:  # python-pcapng raises many exception types on corrupt or incomplete blocks.
                read_size = block_stream.tell()
                if (
                    offset + read_size == len(data)
                    and read_size < MAX_PCAPNG_BLOCK_SIZE
                    and not is_last_chunk
                ):
                    break
                # Resynchronize at the next block that has the type of the last packet block.
                block_type = struct.pack(f"{self._scanner.endianness}I", self._packet_block_type)
                next_offset = data.find(block_type, offset + 1)
                offset = next_offset if next_offset >= 0 else len(data)
                self.count_dropped(
                    DROP_CORRUPT if offset < len(data) or not is_last_chunk else DROP_TRUNCATED
                )
        self.pending_bytes = data[offset:]
        return b"".join(records)

    def _convert_packet_block(self, block: Any) -> bytes:
        """Return `block` as an Ethernet pcap record, or no bytes if its link type cannot carry Nexmon CSI."""
        self._packet_block_type = block.magic_number
        link_type = block.interface.link_type
        if link_type not in LINK_HEADER_SIZES:
            self.count_dropped(f"on an interface of link type {link_type}")
            return b""
        packet = bytes(14) + block.packet_data[LINK_HEADER_SIZES[link_type] :]
        # A Simple Packet Block has no timestamp.
        self._timestamp = getattr(block, "timestamp", self._timestamp)
        seconds, microseconds = divmod(round(self._timestamp * 1e6), 10**6)
        return struct.pack("<4I", seconds, microseconds, len(packet), len(packet)) + packet


def _count_bins(headers: np.ndarray) -> np.ndarray:
    """Return each record's number of 4-byte values, rounded down to a multiple of 64."""
    return (headers["udp_length"].astype(int) - UDP_AND_NEXMON_HEADER_SIZE) // 256 * 64


def _compute_slots(headers: np.ndarray) -> np.ndarray:
    """Return each record's slot, `8 * core + stream`. Firmware versions differ in which byte holds them."""
    packed = (headers["core_and_stream"] | headers["core_and_stream"] >> 8).astype(np.uint64)
    return (packed & 7) << 3 | (packed >> 3 & 7)


def _find_frame_starts(headers: np.ndarray) -> np.ndarray:
    """Return the index of each frame's first record.

    Some firmware never changes the sequence number, so a repeated slot also starts a frame.
    """
    slots = _compute_slots(headers)
    if not slots.any():
        return np.arange(len(headers))
    frame_keys = zip(headers["sender_and_sequence"].tolist(), _count_bins(headers).tolist(), strict=True)
    first_record_indices = []
    seen_slots: set[int] = set()
    previous_key = None
    for index, (frame_key, slot) in enumerate(zip(frame_keys, slots.tolist(), strict=True)):
        if frame_key != previous_key or slot in seen_slots:
            first_record_indices.append(index)
            seen_slots = set()
            previous_key = frame_key
        seen_slots.add(slot)
    return np.array(first_record_indices)


def _decode_amplitude(data: bytes, starts: np.ndarray, bin_count: int, chip: str) -> np.ndarray:
    """Return the (record, bin) magnitudes of the values at `starts`, in the number format of `chip`."""
    if chip not in PACKED_FLOAT_BITS:
        return decode_int16_amplitude(data, starts, bin_count)
    words = read_values(data, starts, ("<i4", bin_count))
    mantissa_bits, exponent_bits = PACKED_FLOAT_BITS[chip]
    magnitude_mask = (1 << (mantissa_bits - 1)) - 1
    real = (words >> (exponent_bits + mantissa_bits)) & magnitude_mask
    imaginary = (words >> exponent_bits) & magnitude_mask
    # The two shifts sign-extend the shared exponent.
    exponent = words << (32 - exponent_bits) >> (32 - exponent_bits)
    # Writing the float32 exponent field directly is many times faster than `ldexp`.
    scale = ((exponent + 127) << 23).view(np.float32)
    return np.sqrt((real * real + imaginary * imaginary).astype(np.float32)) * scale
