"""The decoder interface and its output type, shared by files and live streams."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.options import ReadOptions

# Drop reasons, used as keys of `Capture.dropped`.
DROP_CORRUPT = "broken"
DROP_TRUNCATED = "cut short"
DROP_OTHER_SENDER = "other sender"
DROP_OTHER_GROUP = "other shape or band"
DROP_ALL_ZERO = "all zero"

MIN_SUBCARRIERS = 4

GroupKey = tuple[str | None, str]
"""(`Packets.sender`, `Packets.group`)."""


@dataclass(frozen=True)
class Packets:
    """A batch of packets with the same sender, shape and occupied band, in order of arrival."""

    amplitude: np.ndarray
    """float32 (packet, receive antenna, transmit stream, subcarrier)."""
    antennas: tuple[int, ...]
    subcarriers: np.ndarray
    microseconds: np.ndarray | None = None
    sender: str | None = None
    band: str = ""
    """A label that distinguishes groups of equal shape."""
    suspect_mask: np.ndarray | None = None
    """The mask of subcarriers that are null or invalid in some captures of this type and valid in others."""
    notes: tuple[str, ...] = ()
    """Messages for `Capture.decisions`."""
    labels: np.ndarray | None = None

    @property
    def group(self) -> str:
        """The group name: the packet shape, then the antenna slots unless they are 0..n-1, then `band`."""
        name = "x".join(map(str, self.amplitude.shape[1:]))
        if self.antennas != tuple(range(len(self.antennas))):
            name += f" antennas {','.join(map(str, self.antennas))}"
        return f"{name} {self.band}".strip()


class Decoder:
    """An incremental parser from bytes to packets. Input chunks may have any size and may be corrupt."""

    format: str
    clock_wraps = True
    """Whether timestamps wrap around at 2**32 microseconds, as a radio's counter does."""

    def __init__(self, head: bytes, options: ReadOptions) -> None:
        self.options = options
        self.dropped: Counter[str] = Counter()
        self.pending_bytes = b""

    @classmethod
    def can_decode(cls, head: bytes) -> bool:
        """Return whether `head`, the leading bytes of the input, is in this decoder's format."""
        raise NotImplementedError

    def feed(self, data: bytes, is_final: bool = False) -> list[Packets]:
        """Return the packets that the chunk `data` completes. `is_final` marks the end of the input."""
        raise NotImplementedError

    def count_dropped(self, reason: str, count: int | np.integer = 1) -> None:
        """Add `count` packets to `dropped[reason]`. A count of zero creates no entry."""
        if count:
            self.dropped[reason] += int(count)


def import_optional(module: str, package: str) -> ModuleType:
    """Import `module`, which a minimal installation lacks, or raise an error that names the pip `package`."""
    try:
        return import_module(module)
    except ImportError:
        raise NoifiError(f"this file format requires an optional dependency: pip install {package}") from None


@contextmanager
def translate_parse_errors(format: str) -> Iterator[None]:
    """Suppress a parser's warnings and convert its exceptions to a `NoifiError` that names `format`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except NoifiError:
        raise
    except Exception as error:  # Third-party parsers raise dozens of unrelated types on corrupt input.
        detail = " ".join(str(error).split())
        raise NoifiError(f"a damaged {format} file ({detail:.100})") from None


def check_size_limit(byte_count: int, max_bytes: int) -> None:
    """Raise `NoifiError` if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise NoifiError(f"the data exceeds the size limit of {max_bytes >> 20} MiB; split the recording")


@dataclass
class SizeBudget:
    """A running total of bytes that must not exceed `max_bytes`."""

    max_bytes: int
    total_bytes: int = 0

    def reserve_bytes(self, byte_count: int) -> None:
        """Add `byte_count` to the total. Raises `NoifiError` if the total exceeds `max_bytes`."""
        self.total_bytes += byte_count
        check_size_limit(self.total_bytes, self.max_bytes)


def iter_index_groups(*keys: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of each distinct combination of `keys`, which are 1-D arrays of equal length."""
    if not len(keys[0]):
        return
    if not any((key != key[0]).any() for key in keys):
        yield np.arange(len(keys[0]))
        return
    order = np.lexsort(keys)
    is_boundary = np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)
    yield from np.split(order, np.flatnonzero(is_boundary) + 1)


def merge_batches(batches: Iterable[Packets]) -> list[Packets]:
    """Concatenate `batches` into one batch per sender and group, in order of first arrival.

    If `batches` is a generator, only one copy of the amplitudes is in memory.
    """
    first_batches: dict[GroupKey, Packets] = {}
    timestamps: dict[GroupKey, list[np.ndarray]] = defaultdict(list)
    # A bytearray grows in place, whereas `np.concatenate` needs memory for both inputs and output.
    buffers: dict[GroupKey, bytearray] = defaultdict(bytearray)
    for batch in batches:
        key = (batch.sender, batch.group)
        if batch.microseconds is not None:
            timestamps[key].append(batch.microseconds)
        # A group's only batch is not copied.
        if key not in first_batches:
            first_batches[key] = batch
            continue
        for new_batch in (batch,) if key in buffers else (first_batches[key], batch):
            buffers[key] += np.ascontiguousarray(new_batch.amplitude, np.float32).data
    for key, buffer in buffers.items():
        amplitude = np.frombuffer(buffer, np.float32).reshape(-1, *first_batches[key].amplitude.shape[1:])
        microseconds = np.concatenate(timestamps[key]) if timestamps[key] else None
        first_batches[key] = replace(first_batches[key], amplitude=amplitude, microseconds=microseconds)
    return list(first_batches.values())
