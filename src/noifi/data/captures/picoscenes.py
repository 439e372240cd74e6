"""Decoder for PicoScenes frames, which wrap the native CSI of an Intel 5300, AX200, AX210 or a QCA9300."""

import numpy as np

from noifi.data.captures.atheros import ATHEROS_SUBCARRIERS, decode_atheros_amplitude
from noifi.data.captures.feitcsi import TIMESTAMP_OFFSET, decode_ax_packets
from noifi.data.captures.intel import decode_intel_amplitude, get_antenna_masks
from noifi.data.captures.packets import DROP_CORRUPT, Packets, iter_index_groups
from noifi.data.captures.records import (
    RecordDecoder,
    find_record_candidates,
    format_mac_address,
    make_header_dtype,
    read_mac_addresses,
    read_values,
)

MAGIC = 0x20150315
FRAME_DTYPE = make_header_dtype(
    length=(0, "<u4"), magic=(4, "<u4"), version=(8, "<u2"), segment_count=(10, "u1")
)
SEGMENT_DTYPE = make_header_dtype(name_size=(4, "u1"), name=(5, "<u8"))
NAME_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
SEGMENT_NAMES = np.array([b"RxSBasic", b"CSI", b"MVMExtra"]).view("<u8")
INTEL_5300 = 0x5300
QCA9300 = 0x9300
AX200 = 0x2000
AX210 = 0x2100
FIRST_HE_FORMAT = 3
# By CSI segment version: the byte offsets of the frame format, the subcarrier count, the antenna selection
# byte and the CSI values, relative to the version field.
CSI_FIELD_OFFSETS = {
    1: (4, 27, 32, 37),
    2: (4, 27, 32, 39),
    3: (4, 27, 34, 41),
    4: (5, 28, 35, 42),
    5: (5, 37, 44, 51),
    6: (5, 37, 44, 51),
    7: (5, 37, 44, 51),
}
CSI_HEADER_DTYPES = {
    version: make_header_dtype(
        device=(2, "<u2"),
        format=(format_offset, "i1"),
        bandwidth=(format_offset + 1, "<u2"),
        tone_count=(tone_count_offset, "<u2"),
        tx_count=(tone_count_offset + 2, "u1"),
        rx_count=(tone_count_offset + 3, "u1"),
        extra_stream_count=(tone_count_offset + 4, "u1"),
        csi_size=(values_offset - 4, "<u4"),
    )
    for version, (format_offset, tone_count_offset, _, values_offset) in CSI_FIELD_OFFSETS.items()
}
INTEL_SUBCARRIERS = {20: np.r_[-28:-1:2, -1, 1:28:2, 28], 40: np.r_[-58:59:4]}
"""Subcarrier indices by bandwidth in MHz."""


class PicoScenesDecoder(RecordDecoder):
    """Decodes frames that consist of named segments and the received 802.11 frame."""

    format = "picoscenes"

    def locate_records(self, data: bytes) -> tuple[np.ndarray, np.ndarray]:
        starts = find_record_candidates(data, MAGIC & 0xFF, offset=4)
        headers = read_values(data, starts, FRAME_DTYPE)
        is_valid = (headers["magic"] == MAGIC) & (headers["length"] > FRAME_DTYPE.itemsize)
        is_valid &= (headers["version"] == 1) | (headers["version"] == 2)
        return starts[is_valid], (starts + 4 + headers["length"])[is_valid]

    def decode_records(self, data: bytes, starts: np.ndarray, gaps: np.ndarray) -> list[Packets]:
        csi_starts, csi_ends, senders, microseconds = _parse_segments(data, starts)
        self.count_dropped(DROP_CORRUPT, len(starts) - len(csi_starts))
        versions = read_values(data, csi_starts, "<u2")
        groups = []
        for version_indices in iter_index_groups(versions):
            version = int(versions[version_indices[0]])
            if version not in CSI_FIELD_OFFSETS:
                self.count_dropped(
                    f"in CSI segment version {version}, which is not read", len(version_indices)
                )
                continue
            headers = read_values(data, csi_starts[version_indices], CSI_HEADER_DTYPES[version])
            field_names = CSI_HEADER_DTYPES[version].names or ()
            field_values = [headers[name] for name in field_names]
            available_sizes = (csi_ends - csi_starts)[version_indices] - CSI_FIELD_OFFSETS[version][-1]
            for group_indices in iter_index_groups(senders[version_indices], available_sizes, *field_values):
                fields = dict(zip(field_names, headers[group_indices[0]].tolist(), strict=True))
                fields["version"] = version
                fields["available_size"] = available_sizes[group_indices[0]]
                indices = version_indices[group_indices]
                sender = format_mac_address(senders[indices[0]])
                groups += self._decode_group(data, csi_starts[indices], fields, microseconds[indices], sender)
        return groups

    def _decode_group(
        self,
        data: bytes,
        csi_starts: np.ndarray,
        fields: dict[str, int],
        microseconds: np.ndarray,
        sender: str | None,
    ) -> list[Packets]:
        """Decode the CSI segments at `csi_starts`, which all have the header values `fields`."""
        if fields["device"] not in (INTEL_5300, QCA9300, AX200, AX210):
            self.count_dropped("not from an Intel 5300, AX200, AX210 or a QCA9300", len(csi_starts))
            return []
        _, _, antenna_selection_offset, values_offset = CSI_FIELD_OFFSETS[fields["version"]]
        value_starts = csi_starts + values_offset
        rx_count = fields["rx_count"]
        stream_count = fields["tx_count"] + fields["extra_stream_count"]
        tone_count = fields["tone_count"]
        value_count = rx_count * stream_count * tone_count
        is_ax = fields["device"] in (AX200, AX210)
        if is_ax and 0 < 4 * value_count == fields["csi_size"] <= fields["available_size"]:
            shape = (rx_count, stream_count, tone_count)
            is_he = fields["format"] >= FIRST_HE_FORMAT
            return decode_ax_packets(self, data, value_starts, shape, is_he, microseconds, sender)
        is_intel = fields["device"] == INTEL_5300
        if is_intel:
            subcarriers = INTEL_SUBCARRIERS.get(fields["bandwidth"])
            expected_size = value_count * 16 // 8 + 12
        else:
            subcarriers = ATHEROS_SUBCARRIERS.get(tone_count)
            expected_size = value_count * 20 // 8
        is_valid = 1 <= rx_count <= 3 and 1 <= stream_count <= 3 and expected_size <= fields["available_size"]
        if is_ax or subcarriers is None or len(subcarriers) != tone_count or not is_valid:
            self.count_dropped(DROP_CORRUPT, len(csi_starts))
            return []
        if not is_intel:
            value_indices = np.arange(value_count).reshape(tone_count, stream_count, rx_count).T
            amplitude = decode_atheros_amplitude(data, value_starts, value_indices)
            return [Packets(amplitude, tuple(range(rx_count)), subcarriers, microseconds, sender)]
        antenna_selections = read_values(data, csi_starts + antenna_selection_offset, "u1")
        antenna_masks = get_antenna_masks(antenna_selections, np.array(rx_count))
        band = f"{fields['bandwidth']} MHz"
        groups = []
        for indices in iter_index_groups(antenna_masks):
            if not antenna_masks[indices[0]]:
                self.count_dropped(DROP_CORRUPT, len(indices))
                continue
            amplitude, antennas = decode_intel_amplitude(
                data, value_starts[indices], antenna_selections[indices], rx_count, stream_count
            )
            groups.append(Packets(amplitude, antennas, subcarriers, microseconds[indices], sender, band))
        return groups


def _parse_segments(data: bytes, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the CSI content's start and end offsets, the sender and the timestamp of each valid frame."""
    headers = read_values(data, starts, FRAME_DTYPE)
    ends = starts + 4 + headers["length"]
    # Version 2 adds the number of received 802.11 frames (2 bytes) and the length of each (4 bytes).
    is_version_2 = headers["version"] == 2
    offsets = starts + FRAME_DTYPE.itemsize + 2 * is_version_2
    boundaries = [offsets]
    for segment_index in range(headers["segment_count"].max(initial=1)):
        has_segment = (segment_index < headers["segment_count"]) & (offsets < ends)
        segment_sizes = 4 + read_values(data, offsets, "<u4").astype(int)
        offsets = np.minimum(offsets + has_segment * segment_sizes, ends + 1)
        boundaries.append(offsets)
    # These arrays have axes (segment, frame).
    segment_starts = np.array(boundaries[:-1])
    segment_ends = np.array(boundaries[1:])
    segment_headers = read_values(data, segment_starts.ravel(), SEGMENT_DTYPE).reshape(segment_starts.shape)
    content_starts = segment_starts + 5 + segment_headers["name_size"]
    # Names are null-terminated in some versions, which does not change their masked integer value.
    name_masks = NAME_MASKS.take(segment_headers["name_size"], mode="clip")
    names = (segment_headers["name"] & name_masks) * (segment_starts < segment_ends)
    # The offset of a missing segment is 0.
    name_matches = names == SEGMENT_NAMES[:, None, None]
    basic_starts, csi_starts, mvm_starts = (content_starts * name_matches).max(axis=1)
    csi_ends = (segment_ends * name_matches[1]).max(axis=0)
    is_valid = (offsets <= ends) & (basic_starts > 0) & (csi_starts > 0)
    mac_header_starts = offsets + 4 * is_version_2
    senders = read_mac_addresses(data, mac_header_starts + 10) * (mac_header_starts + 16 <= ends)
    microseconds = read_values(data, basic_starts + 4, "<u8")
    # Early versions store an AX200's timestamp only in the firmware header, in the MVMExtra segment.
    firmware_microseconds = read_values(data, mvm_starts + 4 + TIMESTAMP_OFFSET, "<u4")
    microseconds = np.where((microseconds == 0) & (mvm_starts > 0), firmware_microseconds, microseconds)
    return csi_starts[is_valid], csi_ends[is_valid], senders[is_valid], microseconds[is_valid]
