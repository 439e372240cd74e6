"""Load the CSI array from an npy, npz, mat or HDF5 file, without unpickling."""

import math
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.hdf5 import Hdf5Reader
from noifi.data.captures.matlab import LazyArray, iter_numeric_variables
from noifi.data.captures.packets import (
    MIN_SUBCARRIERS,
    check_size_limit,
    import_optional,
    translate_parse_errors,
)


def load_array(path: Path, format: str, key: str | None, max_bytes: int) -> np.ndarray:
    """Return the array that `find_array` selects, without its cell count."""
    return find_array(path, format, key, max_bytes)[0]


def find_array(path: Path, format: str, key: str | None, max_bytes: int) -> tuple[np.ndarray, int]:
    """Load the array named `key`, or the file's only matrix if `key` is None.

    Returns the array and its `LazyArray.cell_count`. Raises `NoifiError` if the array or its float32
    amplitudes would exceed `max_bytes`.
    """
    with translate_parse_errors(format), ExitStack() as exit_stack:
        file = exit_stack.enter_context(path.open("rb"))
        if format == "npy":
            lazy_array = _read_numpy_header(file, lambda: np.asarray(np.load(path, mmap_mode="r")))
        elif format == "npz":
            lazy_array = _select_array(_list_npz_arrays(zipfile.ZipFile(file)), key)
        elif format == "hdf5" or file.read(10) == b"MATLAB 7.3":
            root = exit_stack.enter_context(import_optional("h5py", "h5py").File(file, "r"))
            variables = Hdf5Reader(root, format == "mat", max_bytes).iter_variables()
            lazy_array = _select_array(_group_cells_by_name(variables), key)
        else:
            variables = iter_numeric_variables(path.read_bytes(), max_bytes)
            lazy_array = _select_array(_group_cells_by_name(variables), key)
        check_size_limit(math.prod(lazy_array.shape) * max(lazy_array.item_size, 4), max_bytes)
        return lazy_array.load(), lazy_array.cell_count


def _select_array(arrays: Mapping[str, LazyArray], key: str | None) -> LazyArray:
    candidates = [name for name, array in arrays.items() if _is_matrix(array.shape)]
    if key is None and len(candidates) == 1:
        return arrays[candidates[0]]
    if key is not None and key in arrays:
        return arrays[key]
    shapes = ", ".join(f"{name} {arrays[name].shape}" for name in list(candidates or arrays)[:20]) or "none"
    if key is not None:
        raise NoifiError(f"key: the file has no numeric array named {key!r} (found: {shapes})")
    advice = "; set `key` to the name of the CSI array" if candidates else ""
    raise NoifiError(f"holds {len(candidates)} matrices (found: {shapes}){advice}")


def _is_matrix(shape: tuple[int, ...]) -> bool:
    return sum(size > 1 for size in shape) > 1 and max(shape) >= MIN_SUBCARRIERS


def _read_numpy_header(file: IO[bytes], load: Callable[[], np.ndarray]) -> LazyArray:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return LazyArray(shape, dtype.itemsize, _reject_pickle if dtype.hasobject else load)


def _reject_pickle() -> np.ndarray:
    raise NoifiError("holds pickled objects, which are never loaded; save a numeric array")


def _list_npz_arrays(archive: zipfile.ZipFile) -> dict[str, LazyArray]:
    def load_member(name: str) -> np.ndarray:
        return np.lib.format.read_array(archive.open(name), allow_pickle=False)

    names = [name for name in archive.namelist() if name.endswith(".npy")]
    arrays = {name[:-4]: _read_numpy_header(archive.open(name), partial(load_member, name)) for name in names}
    if all(array.load is _reject_pickle for array in arrays.values()):
        _reject_pickle()
    return arrays


def _group_cells_by_name(variables: Iterator[tuple[str, LazyArray]]) -> dict[str, LazyArray]:
    """Stack arrays that share a name: they are the cells of one MATLAB variable, one packet per cell."""
    cells_by_name: dict[str, list[LazyArray]] = {}
    for name, array in variables:
        cells_by_name.setdefault(name, []).append(array)
    arrays = {}
    for name, cells in cells_by_name.items():
        shapes = Counter(cell.shape for cell in cells if max(cell.shape, default=0) >= MIN_SUBCARRIERS)
        if len(cells) == 1:
            arrays[name] = cells[0]
        elif shapes:
            shape = (len(cells), *shapes.most_common(1)[0][0])
            arrays[name] = LazyArray(shape, cells[0].item_size, partial(_stack_cells, cells), len(cells))
    return arrays


def _stack_cells(cells: list[LazyArray]) -> np.ndarray:
    """Load `cells` and stack those of the most common shape."""
    arrays = [cell.load() for cell in cells]
    ((shape, _),) = Counter(array.shape for array in arrays if array.size >= MIN_SUBCARRIERS).most_common(1)
    return np.stack([array for array in arrays if array.shape == shape])
