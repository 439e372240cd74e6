"""List the arrays of an HDF5 or MATLAB 7.3 file, and load them with h5py."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.matlab import LazyArray, combine_complex
from noifi.data.captures.packets import MIN_SUBCARRIERS, SizeBudget

COMPLEX_FIELD_NAMES = (("real", "imag"), ("r", "i"), ("re", "im"))
# Objects and chunks count towards the size limit, which thereby also bounds the read time.
OBJECT_OVERHEAD_BYTES = 1 << 12
CHUNK_OVERHEAD_BYTES = 1 << 9
# The HDF5 library allocates several kilobytes for each chunk in one selection.
CHUNKS_PER_READ = 1 << 8
SAMPLE_CELL_COUNT = 8


class Hdf5Reader:
    """Reads the open h5py `file`. `is_matlab` selects MATLAB's reversed axes, field names and cell arrays."""

    def __init__(self, file: Any, is_matlab: bool, max_bytes: int) -> None:
        self._file = file
        self._is_matlab = is_matlab
        self._budget = SizeBudget(max_bytes)

    def iter_variables(self) -> Iterator[tuple[str, LazyArray]]:
        """Yield every numeric or compound dataset. A cell array yields one variable per cell and field."""
        for path, dataset in self._iter_datasets(self._file):
            name = path.replace("/", ".") if self._is_matlab else path
            if self._is_matlab and dataset.dtype.kind == "O":
                yield from self._iter_cells(name, self._load_array(path, "").ravel())
            elif dataset.dtype.kind in "iufcV":
                shape = dataset.shape[::-1] if self._is_matlab else _find_written_shape(dataset)
                yield name, LazyArray(shape, dataset.dtype.itemsize, partial(self._load_array, path, ""))

    def _iter_cells(self, name: str, references: np.ndarray) -> Iterator[tuple[str, LazyArray]]:
        """Take the fields and their shapes from a sample of the cells. Nested references are not followed."""
        fields = {
            path: (field.shape[::-1], field.dtype.itemsize)
            for reference in references[:: max(len(references) // SAMPLE_CELL_COUNT, 1)]
            for path, field in self._iter_datasets(self._file[reference])
            if field.dtype.kind != "O" and max(field.shape) >= MIN_SUBCARRIERS
        }
        for path, (shape, item_size) in fields.items():
            self._budget.reserve_bytes(OBJECT_OVERHEAD_BYTES * len(references))
            field_name = f"{name}/{path}".rstrip("/").replace("/", ".")
            for reference in references:
                yield field_name, LazyArray(shape, item_size, partial(self._load_array, reference, path))

    def _iter_datasets(self, item: Any) -> Iterator[tuple[str, Any]]:
        """Yield (relative path, dataset) for `item` and its descendants, without following links."""
        paths = [""]
        if hasattr(item, "visit"):
            # MATLAB stores the contents of cells under #refs#.
            item.visit(lambda path: None if path.startswith("#") else paths.append(path))
        self._budget.reserve_bytes(OBJECT_OVERHEAD_BYTES * len(paths))
        descendants = ((path, item[path] if path else item) for path in paths)
        return ((path, child) for path, child in descendants if getattr(child, "shape", None))

    def _load_array(self, location: Any, field: str) -> np.ndarray:
        """Load the dataset at `location`, a path or reference, or its `field`, which may be missing."""
        dataset = self._file[location]
        if field:
            dataset = dataset.get(field) if hasattr(dataset, "get") else None
        if not getattr(dataset, "shape", None):
            return np.empty(0)
        if dataset.external or dataset.is_virtual:
            raise NoifiError("the array is stored in other files, which are never opened")
        shape = dataset.shape if self._is_matlab else _find_written_shape(dataset)
        values = self._read_slabs(dataset, shape)
        if tuple(name.lower() for name in values.dtype.names or ()) in COMPLEX_FIELD_NAMES:
            values = combine_complex(*(values[name] for name in values.dtype.names or ()))
        return values.T if self._is_matlab else values

    def _read_slabs(self, dataset: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Read the leading `shape` of `dataset`, about `CHUNKS_PER_READ` chunks at a time."""
        if (chunk_shape := dataset.chunks) is None:
            self._budget.reserve_bytes(math.prod(shape) * dataset.dtype.itemsize)
            return np.asarray(dataset[()])
        chunk_counts = [-(-size // chunk_size) for size, chunk_size in zip(shape, chunk_shape, strict=True)]
        chunk_bytes = math.prod(chunk_shape) * dataset.dtype.itemsize + CHUNK_OVERHEAD_BYTES
        self._budget.reserve_bytes(math.prod(chunk_counts) * chunk_bytes)
        values = np.empty(shape, dataset.dtype)
        axis = int(np.argmax(chunk_counts))
        step = chunk_shape[axis] * math.ceil(CHUNKS_PER_READ * max(chunk_counts) / math.prod(chunk_counts))
        selection = [slice(size) for size in shape]
        for start in range(0, shape[axis], step):
            selection[axis] = slice(start, min(start + step, shape[axis]))
            dataset.read_direct(values, tuple(selection), tuple(selection))
        return values


def _find_written_shape(dataset: Any) -> tuple[int, ...]:
    """Return the shape of `dataset` without the trailing chunks that were preallocated but never written."""
    if dataset.chunks is None:
        return tuple(dataset.shape)
    offsets = [(0,) * dataset.ndim]
    dataset.id.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
    return tuple(np.minimum(np.max(offsets, axis=0) + dataset.chunks, dataset.shape).tolist())
