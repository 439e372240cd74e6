"""Parse numeric arrays from MATLAB files of versions 5 to 7, including those in cells and structures.

SciPy's reader is not used because a single corrupt byte can crash it with a segmentation fault.
"""

import math
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from noifi.data.captures.packets import SizeBudget

# Data element types of the MAT-file format.
MATRIX = 14
COMPRESSED = 15
STORAGE_DTYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
# Array classes of the MAT-file format.
CELL = 1
STRUCTURE = 2
NUMERIC_CLASSES = range(6, 16)
CELL_OVERHEAD_BYTES = 512
"""Estimated memory of the Python objects that describe one small array."""


class LazyArray(NamedTuple):
    """Shape, item size in bytes and loader of an array, available before its values are read."""

    shape: tuple[int, ...]
    item_size: int
    load: Callable[[], np.ndarray]
    cell_count: int = 0
    """Number of MATLAB cells or structures, of any shape, if each holds one packet; otherwise 0."""


def iter_numeric_variables(data: bytes, max_bytes: int) -> Iterator[tuple[str, LazyArray]]:
    """Yield the numeric arrays in the file content `data`, skipping text.

    A structure field is named `structure.field`, and all cells of a variable share its name.
    Raises `NoifiError` if decompressed data and cell overhead exceed `max_bytes`.
    """
    byte_order = "<" if data[126:128] == b"IM" else ">"
    reserve_bytes = SizeBudget(max_bytes).reserve_bytes
    for element_type, body in _iter_elements(memoryview(data)[128:], byte_order):
        if element_type == COMPRESSED:
            _, size = struct.unpack(f"{byte_order}II", zlib.decompressobj().decompress(body, 8))
            reserve_bytes(size)
            element_type, body = next(
                _iter_elements(memoryview(zlib.decompressobj().decompress(body, 8 + size)), byte_order)
            )
        if element_type == MATRIX:
            yield from _iter_arrays(body, byte_order, None, reserve_bytes)


def _iter_arrays(
    body: memoryview, byte_order: str, name: str | None, reserve_bytes: Callable[[int], None]
) -> Iterator[tuple[str, LazyArray]]:
    if not body:
        return
    elements = _iter_elements(body, byte_order)
    array_class = struct.unpack_from(f"{byte_order}I", next(elements)[1])[0] & 0xFF
    if array_class not in (CELL, STRUCTURE, *NUMERIC_CLASSES):
        return
    shape = tuple(np.frombuffer(next(elements)[1][:128], f"{byte_order}i4").tolist())
    stored_name = bytes(next(elements)[1]).decode()
    name = name or stored_name
    if not name or not math.prod(shape):
        return
    if array_class in NUMERIC_CLASSES:
        components = [
            np.frombuffer(values, byte_order + STORAGE_DTYPES[storage]).reshape(shape, order="F")
            for storage, values in elements
        ]
        if len(components) > 1:
            item_size = np.result_type(*components, np.complex64).itemsize
            yield name, LazyArray(shape, item_size, partial(combine_complex, *components))
        else:
            yield name, LazyArray(shape, components[0].itemsize, partial(np.asarray, components[0]))
        return
    names = [name]
    if array_class == STRUCTURE:
        (length,) = struct.unpack(f"{byte_order}i", next(elements)[1])
        names = [f"{name}.{field.decode()}" for field in np.frombuffer(next(elements)[1], f"S{length}")]
    reserve_bytes(CELL_OVERHEAD_BYTES * math.prod(shape) * len(names))
    for index, (_, cell) in zip(range(math.prod(shape) * len(names)), elements, strict=False):
        yield from _iter_arrays(cell, byte_order, names[index % len(names)], reserve_bytes)


def combine_complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """Return `real + 1j * imaginary`, with at least complex64 precision."""
    values = real.astype(np.result_type(real, imaginary, np.complex64))
    values.imag = imaginary
    return values


def _iter_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    offset = 0
    while offset < len(data):
        element_type, size = struct.unpack_from(f"{byte_order}II", data, offset)
        # Small data element format: up to four bytes are stored within the tag itself.
        if element_type >> 16:
            yield element_type & 0xFFFF, data[offset + 4 : offset + 4 + (element_type >> 16)]
            offset += 8
            continue
        if offset + 8 + size > len(data):
            raise ValueError("the file is truncated inside a variable")
        yield element_type, data[offset + 8 : offset + 8 + size]
        offset += 8 + size + (0 if element_type == COMPRESSED else -size % 8)
