"""Decoder for the serial output of ESP32-CSI-Tool and of Espressif's esp-csi examples.

Each line holds metadata columns and a list of interleaved I/Q values for one or more training fields.
"""

import base64
import re
from collections.abc import Iterator

import numpy as np

from noifi.data.captures.bands import HE_TONES, LEGACY_TONES, MAX_NULL_AMPLITUDE_RATIO, TONES
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.packets import DROP_CORRUPT, DROP_TRUNCATED, Decoder, Packets, iter_index_groups

LINE_START = re.compile(rb'CSI_DATA"?([,;\t]) *(?=\S)')
NUMBER_LIST = re.compile(rb'"?\[([-0-9,; \t]*)\]')
LIST_END = re.compile(rb"\d[ ,]-?\d+ ?\]")
BASE64_LIST = re.compile(rb'(?<=,)"?([A-Za-z0-9+/]{64,}={0,2})"?\s*$')
MAC_ADDRESS = re.compile(rb"([0-9a-f]{2}:){5}[0-9a-f]{2}")
SEPARATORS_TO_SPACES = bytes.maketrans(b",;\t", b"   ")
DIGITS_TO_ZEROS = bytes.maketrans(b",;\t123456789", b"   000000000")
# By the number of columns before the list: the indices of the sender, bandwidth and timestamp columns.
COLUMN_INDICES = {25: (2, 7, 18), 24: (2, 7, 18), 14: (2, None, 9), 29: (5, 10, 21), 27: (5, 10, 21)}
UNKNOWN_COLUMN_COUNT = "with an unknown number of columns"
# On older chips, lists of these lengths start with the 64 bins of the legacy training field.
LEGACY_LIST_LENGTHS = {128, 256, 376, 380, 384, 612}
# The C5 and C6 send one training field, or two of equal layout with space-time block coding (STBC).
# By list length: the bin count and the subcarrier indices of one field.
FIELD_LAYOUTS = {
    106: (53, LEGACY_TONES),
    114: (57, TONES[1]),
    228: (57, TONES[1]),
    234: (117, TONES[2]),
    468: (117, TONES[2]),
    490: (245, HE_TONES[1]),
    128: (64, TONES[1]),
    256: (128, TONES[2]),
    512: (256, HE_TONES[1]),
}
# By list length: bins that are null unless the list is one wider field, in natural order and in FFT order.
NULL_BIN_PATTERNS = {
    256: ([32, 61, 62, 66, 67, 96], [30, 32, 34, 94, 96, 98]),
    128: ([4, 5, 59, 60], [27, 28, 36, 37]),
}
EVEN_TONES = LEGACY_TONES[LEGACY_TONES % 2 == 0]
TWELVE_BIT_NOTE = "Kept the 12-bit legacy training field, which has every second subcarrier."
# Above this fraction of packets in FFT order, subcarrier +1 is removed from all packets of the sender.
FFT_ORDER_FRACTION_THRESHOLD = 0.1
MAX_LINE_LENGTH = 1 << 14

DecodedField = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None, str]
"""Packet indices, (packet, subcarrier) amplitudes, subcarriers, mask of possibly invalid ones, and a note."""


class Esp32Decoder(Decoder):
    """Decodes `CSI_DATA` lines, and keeps one training field per packet."""

    format = "esp32"

    @classmethod
    def can_decode(cls, head: bytes) -> bool:
        return LINE_START.search(head) is not None

    def __init__(self, head: bytes, options: ReadOptions) -> None:
        super().__init__(head, options)
        # A group name that includes a band, such as '1x1x52 40 MHz', selects only that frame type.
        self._split_frame_types = not options.merges_esp32_frame_types or " " in (options.group or "")
        self._omit_tone_one_by_sender: dict[str, bool] = {}

    def feed(self, data: bytes, is_final: bool = False) -> list[Packets]:
        lines = (self.pending_bytes + data).replace(b"\r", b"\n").split(b"\n")
        self.pending_bytes = b"" if is_final else lines.pop()[-MAX_LINE_LENGTH:]
        packets_by_key: dict[tuple[str, str, int, bool], list[tuple[int, np.ndarray]]] = {}
        for line in lines:
            # A lost newline concatenates two packets, of which the second is still complete.
            matches = list(LINE_START.finditer(line))
            if not matches:
                # Count the tail of a packet whose start was lost, but not an ordinary log line.
                self.count_dropped(DROP_CORRUPT, LIST_END.search(line) is not None)
                continue
            self.count_dropped(DROP_CORRUPT, len(matches) - 1)
            try:
                sender, is_40_mhz, timestamp, values = _parse_line(
                    line[matches[-1].start() :], matches[-1][1]
                )
            except KeyError:
                self.count_dropped(UNKNOWN_COLUMN_COUNT)
                continue
            except (ValueError, OverflowError):
                is_header = b"rssi" in line
                self.count_dropped(
                    DROP_TRUNCATED if is_final and line is lines[-1] else DROP_CORRUPT, not is_header
                )
                continue
            band = "40 MHz" if is_40_mhz else ""
            is_legacy = len(values) in LEGACY_LIST_LENGTHS and (
                is_40_mhz is not None
                or not self.options.decodes_esp32_c5_c6_fields
                or len(values) not in FIELD_LAYOUTS
            )
            if is_legacy:
                if not self._split_frame_types:
                    band = ""
                elif len(values) > 128:
                    band = f"{band} of {len(values)}".strip()
                values = values[:128]
            packets_by_key.setdefault((sender, band, len(values), is_legacy), []).append((timestamp, values))
        groups = []
        for (sender, band, _, is_legacy), packets in packets_by_key.items():
            timestamps, iq_values = map(np.array, zip(*packets, strict=True))
            if is_legacy:
                decoded_fields = self._decode_legacy_field(iq_values, sender)
            else:
                decoded_fields = self._decode_other_field(iq_values)
            for indices, amplitude, tones, maybe_invalid, note in decoded_fields:
                groups.append(
                    Packets(
                        amplitude[:, None, None],
                        (0,),
                        tones,
                        timestamps[indices],
                        sender,
                        band,
                        maybe_invalid,
                        (note,),
                    )
                )
        return groups

    def _decode_legacy_field(self, iq_values: np.ndarray, sender: str) -> Iterator[DecodedField]:
        """Decode `iq_values`, with shape (packet, 128), as the 64 bins of the legacy training field."""
        amplitude = _compute_magnitudes(iq_values)
        is_fft_order = _is_fft_order(amplitude)
        # The first two bins can be invalid, and in FFT order they include subcarrier +1.
        # If a sender uses both orders, it is removed from every packet, so that they form one group.
        if self.options.group:
            omit_tone_one = self.options.group == "1x1x51"
        else:
            omit_tone_one = is_fft_order.mean() > FFT_ORDER_FRACTION_THRESHOLD
        omit_tone_one = self._omit_tone_one_by_sender.setdefault(
            sender, omit_tone_one and not self._split_frame_types
        )
        note = (
            "Kept the legacy training field, without its null bins and the first two, which can be invalid."
        )
        for indices in iter_index_groups(is_fft_order | omit_tone_one):
            tones = (
                LEGACY_TONES[LEGACY_TONES != 1] if omit_tone_one or is_fft_order[indices[0]] else LEGACY_TONES
            )
            bin_indices = np.where(is_fft_order[indices, None], tones % 64, tones + 32)
            yield indices, amplitude[indices[:, None], bin_indices], tones, None, note

    def _decode_other_field(self, iq_values: np.ndarray) -> Iterator[DecodedField]:
        """Decode `iq_values` (packet, value) by list length, or number the bins by position if unknown."""
        length = iq_values.shape[1]
        indices = np.arange(len(iq_values))
        if length in (64, 192) and (iq_values >= 0).all():
            self.count_dropped("amplitudes in place of raw I/Q pairs", len(iq_values))
        elif self.options.decodes_esp32_c5_c6_fields and length in FIELD_LAYOUTS:
            yield from _decode_single_field(iq_values)
        elif self.options.decodes_esp32_c5_c6_fields and length == 2 * len(EVEN_TONES):
            yield indices, _compute_magnitudes(iq_values), EVEN_TONES, None, TWELVE_BIT_NOTE
        else:
            bins = np.arange(0 if self.options.keeps_esp32_leading_bins else 2, length // 2)
            note = "Subcarriers are numbered by position."
            yield indices, _compute_magnitudes(iq_values)[:, bins], bins, np.ones(len(bins), bool), note


def _decode_single_field(iq_values: np.ndarray) -> Iterator[DecodedField]:
    """Decode the first training field of C5 or C6 packets whose list length is in `FIELD_LAYOUTS`."""
    length = iq_values.shape[1]
    amplitude = _compute_magnitudes(iq_values)
    is_twelve_bit = _is_twelve_bit(iq_values)
    # 256 values may be two 20 MHz fields, and 128 values a legacy field. The null bins identify these cases.
    has_two_fields = _has_null_pattern(amplitude, list_length=256)
    is_legacy = _has_null_pattern(amplitude, list_length=128)
    for indices in iter_index_groups(is_twelve_bit, has_two_fields, is_legacy):
        if is_twelve_bit[indices[0]]:
            # Sign-extend the low four bits of the high byte, and combine them with the low byte.
            words = (iq_values[indices, 1:104:2] << 28 >> 20) | (iq_values[indices, :104:2] & 0xFF)
            yield indices, _compute_magnitudes(words), EVEN_TONES, None, TWELVE_BIT_NOTE
            continue
        bin_count, tones = FIELD_LAYOUTS[128 if has_two_fields[indices[0]] else length]
        if is_legacy[indices[0]]:
            tones = LEGACY_TONES
        field_amplitude = amplitude[indices, :bin_count]
        # Espressif documents FFT order, but the chips send natural order.
        is_fft_order = _is_fft_order(field_amplitude.sum(axis=0, keepdims=True))[0]
        bin_indices = tones % bin_count if is_fft_order else tones + bin_count // 2
        note = (
            f"Kept one training field of {bin_count} bins, in {'FFT' if is_fft_order else 'natural'} order."
        )
        yield indices, field_amplitude[:, bin_indices], tones, bin_indices < 2, note


def _has_null_pattern(amplitude: np.ndarray, list_length: int) -> np.ndarray:
    """Return the mask of packets of `list_length` I/Q values that match one of its `NULL_BIN_PATTERNS`."""
    if 2 * amplitude.shape[1] != list_length:
        return np.zeros(len(amplitude), bool)
    return np.asarray((amplitude[:, NULL_BIN_PATTERNS[list_length]].max(axis=2) == 0).any(axis=1))


def _is_twelve_bit(iq_values: np.ndarray) -> np.ndarray:
    """Return the mask of packets whose bytes are the C5's 12-bit values in 16-bit words.

    The top four bits of such words are zero. 8-bit values can match that by chance, but have a null centre
    bin and a small range.
    """
    if iq_values.shape[1] != 106:
        return np.zeros(len(iq_values), bool)
    low_bytes = iq_values[:, :104:2]
    high_bytes = iq_values[:, 1:104:2]
    has_nonzero_centre = iq_values[:, 52:54].any(axis=1)
    return (high_bytes >> 4 == 0).all(axis=1) & (has_nonzero_centre | (np.ptp(low_bytes, axis=1) > 128))


def _is_fft_order(amplitude: np.ndarray) -> np.ndarray:
    """Return the mask of rows of `amplitude` (packet, bin) that are in FFT order.

    In FFT order the guard band is in the middle. An odd-sized field has none, and starts with the DC null.
    """
    middle = amplitude.shape[1] // 2
    if amplitude.shape[1] % 2:
        return amplitude[:, 0] < MAX_NULL_AMPLITUDE_RATIO * amplitude[:, middle]
    return amplitude[:, middle - 3 : middle + 4].mean(axis=1) <= amplitude[:, [2, 3, -3, -2, -1]].mean(axis=1)


def _compute_magnitudes(iq_values: np.ndarray) -> np.ndarray:
    return np.abs(iq_values.astype(np.float32, order="C").view(np.complex64))


def _parse_line(line: bytes, separator: bytes) -> tuple[str, bool | None, int, np.ndarray]:
    """Return the sender, the 40 MHz flag (None on the C5 and C6), the timestamp and the I/Q values.

    Raises `KeyError` for an unknown column count, and `ValueError` or `OverflowError` for a malformed line.
    """
    if list_match := NUMBER_LIST.search(line):
        # NumPy parses faster than Python, but accepts misplaced minus signs and overlong numbers.
        digit_pattern = list_match[1].translate(DIGITS_TO_ZEROS) + b" "
        if any(invalid in digit_pattern for invalid in (b"0-", b"--", b"- ", b"000000")):
            raise ValueError("the I/Q list has a misplaced minus sign or a number of more than 5 digits")
        values = np.fromstring(list_match[1].translate(SEPARATORS_TO_SPACES), np.int32, sep=" ")
    elif len(line) < MAX_LINE_LENGTH and (list_match := BASE64_LIST.search(line)):
        values = np.frombuffer(base64.b64decode(list_match[1]), np.int8).astype(np.int32)
    else:
        raise ValueError("the line has no bracketed or Base64 I/Q list")
    columns = line[: list_match.start()].replace(b'"', b"").split(separator)[:-1]
    sender_index, bandwidth_index, timestamp_index = COLUMN_INDICES[len(columns)]
    sender = columns[sender_index].strip().lower()
    if len(values) % 2 or len(values) < 8 or not MAC_ADDRESS.fullmatch(sender):
        raise ValueError(
            f"expected at least 4 I/Q pairs and a MAC address, got {len(values)} values, {sender!r}"
        )
    is_40_mhz = None if bandwidth_index is None else float(columns[bandwidth_index]) == 1
    return sender.decode(), is_40_mhz, int(float(columns[timestamp_index])) % 2**32, values
