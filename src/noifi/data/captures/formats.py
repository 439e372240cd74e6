"""Detect a file's format from its leading bytes (`head`). The file name is not used."""

from noifi.data.captures.atheros import AtherosDecoder
from noifi.data.captures.esp32 import Esp32Decoder
from noifi.data.captures.feitcsi import FeitCsiDecoder
from noifi.data.captures.intel import IntelDecoder
from noifi.data.captures.nexmon import NexmonDecoder, PcapngDecoder
from noifi.data.captures.packets import Decoder
from noifi.data.captures.picoscenes import PicoScenesDecoder
from noifi.data.captures.text import is_json_lines, is_numeric_table

# PicoScenes precedes FeitCSI because its frames contain the same network card's header.
DECODERS: dict[str, type[Decoder]] = {
    "nexmon": NexmonDecoder,
    "pcapng": PcapngDecoder,
    "intel": IntelDecoder,
    "atheros": AtherosDecoder,
    "picoscenes": PicoScenesDecoder,
    "feitcsi": FeitCsiDecoder,
    "esp32": Esp32Decoder,
}
# The first size suffices for nearly every file. The second extends past a boot log or early corruption.
HEAD_SIZES = (1 << 11, 1 << 16)
RADIO_FORMATS = "Intel 5300, Atheros, Nexmon, ESP32 text, PicoScenes, FeitCSI"
ALL_FORMATS = (
    f"{RADIO_FORMATS}, CSV with rows of four or more numbers, JSON Lines, xlsx, Parquet, npy, npz, mat, HDF5"
)
GZIP_SIGNATURE = b"\x1f\x8b\x08"
PICKLE_SIGNATURES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
SIGNATURES = {b"\x93NUMPY": "npy", b"MATLAB": "mat", b"PAR1": "parquet"}
# The HDF5 signature follows an optional user block, whose size is 512 times a power of two.
HDF5_SIGNATURE_OFFSETS = (0, *(512 << exponent for exponent in range(7)))
XLSX_MEMBER_PREFIXES = (b"[Content_Types]", b"_rels/", b"docProps/", b"xl/")
UNSUPPORTED_FORMAT_HINTS = {
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text; save it as UTF-8",
    (b"PK",): "a zip archive; extract it",
    (b"\xd0\xcf\x11\xe0",): "a legacy Office file; save it as xlsx or CSV",
    PICKLE_SIGNATURES: "a pickle, which is never loaded; save the CSI as npy",
}


def detect_format(head: bytes) -> str | None:
    """Return the name of the format that starts with `head`, or None if it is unsupported."""
    for signature, format in SIGNATURES.items():
        if head.startswith(signature):
            return format
    if any(head.startswith(b"\x89HDF\r\n", offset) for offset in HDF5_SIGNATURE_OFFSETS):
        return "hdf5"
    if head.startswith(b"PK\x03\x04"):
        return _detect_zip_format(head)
    if is_json_lines(head):
        return "jsonl"
    return detect_radio_format(head) or ("csv" if is_numeric_table(head) else None)


def detect_radio_format(head: bytes) -> str | None:
    """Return the key of the first entry in `DECODERS` that can decode `head`, or None."""
    for size in HEAD_SIZES:
        for name, decoder in DECODERS.items():
            if decoder.can_decode(head[:size]):
                return name
    return None


def explain_unknown_format(head: bytes, supported_formats: str = ALL_FORMATS) -> str:
    """Return the error message for an unsupported `head`. The caller prepends the file name."""
    if not head.strip():
        return "is empty"
    for signatures, hint in UNSUPPORTED_FORMAT_HINTS.items():
        if head.startswith(signatures):
            return f"is {hint}"
    return f"contains no CSI in a known format ({supported_formats})"


def _detect_zip_format(head: bytes) -> str | None:
    """Distinguish npz from xlsx by the name of the archive's first member."""
    name_length = int.from_bytes(head[26:28], "little")
    member_name = head[30 : 30 + name_length]
    if member_name.endswith(b".npy"):
        return "npz"
    return "xlsx" if member_name.startswith(XLSX_MEMBER_PREFIXES) else None
