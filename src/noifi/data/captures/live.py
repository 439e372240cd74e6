"""Read a live capture incrementally, with the same decoders and selection rules as the file reader."""

import zlib
from collections import Counter

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.captures.formats import (
    DECODERS,
    GZIP_SIGNATURE,
    HEAD_SIZES,
    RADIO_FORMATS,
    detect_radio_format,
    explain_unknown_format,
)
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.packets import Decoder, Packets
from noifi.data.captures.selection import Clock, get_drop_reason, is_selectable, select_packets

MIN_SELECTION_PACKETS = 32
# If none of this many packets matches the options, the configuration is wrong and buffering stops.
MAX_BUFFERED_PACKETS = 5000
GZIP_WBITS = 16 + zlib.MAX_WBITS


class LiveReader:
    """Decodes a byte stream. Its first packets fix the sender, group and channels for the entire stream."""

    def __init__(self, options: ReadOptions) -> None:
        self.usable_count = 0
        """The number of packets that have matched the options, including those buffered before selection."""
        self._options = options
        self._head = b""
        self._decompressor: zlib._Decompress | None = None
        self._decoder: Decoder | None = None
        self._clock = Clock(wraps=False)
        self._buffered_batches: list[Packets] = []
        self._is_group_selected = False
        self._dropped_by_selection: Counter[str] = Counter()

    @property
    def dropped(self) -> Counter[str]:
        """Cumulative dropped packet counts by reason."""
        return self._dropped_by_selection + (self._decoder.dropped if self._decoder else Counter())

    def feed(self, data: bytes, is_final: bool = False) -> Capture | None:
        """Return the packets that the chunk `data` completes, or None if there are none.

        `is_final` marks the end of the stream. `Capture.times` is relative to the stream's first packet.
        """
        is_format_unknown = self._decoder is None and self._decompressor is None
        if is_format_unknown and (self._head + data).startswith(GZIP_SIGNATURE):
            data = self._head + data
            self._head = b""
            self._decompressor = zlib.decompressobj(GZIP_WBITS)
        data = self._decompress_chunk(data)
        if self._decoder is None:
            self._head += data
            data = self._head
            self._decoder = self._create_decoder(is_final)
            if self._decoder is None:
                return None
        batches = self._decoder.feed(data, is_final)
        if self._is_group_selected:
            batches = self._filter_batches(batches)
        else:
            batches = self._accumulate_batches(batches, is_final)
        if not batches:
            return None
        capture = select_packets(self._decoder.format, batches, self._options, self._clock)
        self._dropped_by_selection.update(capture.dropped)
        if not self._is_group_selected:
            self._freeze_selection(capture)
        return capture if len(capture.amplitude) else None

    def _decompress_chunk(self, data: bytes) -> bytes:
        """Decompress `data` if the stream is gzipped. The stream may consist of several gzip members."""
        if self._decompressor is None:
            return data
        decompressed = bytearray()
        while data:
            if self._decompressor.eof:
                self._decompressor = zlib.decompressobj(GZIP_WBITS)
            try:
                decompressed += self._decompressor.decompress(data)
            except zlib.error as error:
                raise NoifiError(f"a corrupt gzip stream ({error})") from None
            data = self._decompressor.unused_data
        return bytes(decompressed)

    def _create_decoder(self, is_final: bool) -> Decoder | None:
        """Return the decoder for the buffered leading bytes, or None if format detection needs more."""
        format = detect_radio_format(self._head)
        if format is None:
            if is_final or len(self._head) >= HEAD_SIZES[-1]:
                raise NoifiError(explain_unknown_format(self._head, supported_formats=RADIO_FORMATS))
            return None
        decoder = DECODERS[format](self._head, self._options)
        self._head = b""
        self._clock = Clock(decoder.clock_wraps)
        return decoder

    def _accumulate_batches(self, batches: list[Packets], is_final: bool) -> list[Packets]:
        """Buffer `batches`. Return the buffer if it suffices to select a group, else an empty list."""
        self._buffered_batches += batches
        self.usable_count += sum(
            len(batch.amplitude) for batch in batches if is_selectable(batch, self._options)
        )
        buffered_count = sum(len(batch.amplitude) for batch in self._buffered_batches)
        if is_final or self.usable_count >= MIN_SELECTION_PACKETS or buffered_count >= MAX_BUFFERED_PACKETS:
            return self._buffered_batches
        return []

    def _freeze_selection(self, capture: Capture) -> None:
        """Require the sender, group and subcarriers of `capture` in all subsequent packets."""
        selection = {
            "sender": capture.sender,
            "group": capture.group,
            "subcarriers": tuple(capture.subcarriers.tolist()),
        }
        self._options = self._options.model_copy(update=selection)
        self._is_group_selected = True
        self._buffered_batches = []

    def _filter_batches(self, batches: list[Packets]) -> list[Packets]:
        """Return the batches of the selected group and count the others as dropped."""
        selected_batches = []
        for batch in batches:
            if batch.sender == self._options.sender and is_selectable(batch, self._options):
                selected_batches.append(batch)
                self.usable_count += len(batch.amplitude)
            else:
                reason = get_drop_reason(batch, self._options.sender)
                self._dropped_by_selection[reason] += len(batch.amplitude)
        return selected_batches
