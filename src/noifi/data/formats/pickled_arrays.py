"""Restricted unpickling of built-in containers and numeric arrays, without calling any referenced global.

NumPy's reconstruction functions trust their input state, so the allowed globals resolve to stubs that only
record it. `as_array` then builds the array from the recorded buffer.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError

_ALLOWED_GLOBALS = {("numpy", "ndarray"), ("numpy", "dtype")} | {
    (f"numpy.{core}.{module}", name)
    for core in ("core", "_core")
    for module, name in [("multiarray", "_reconstruct"), ("multiarray", "scalar"), ("numeric", "_frombuffer")]
}


class _Stub:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise NoifiError(f"pickle references {module}.{name}, but only NumPy arrays are allowed")
        # Create a new class per lookup, because a pickle can set attributes on the classes it references.
        return type(name, (_Stub,), {})


def load_pickle(file: Path) -> Any:
    """Unpickle `file`. Arrays are returned as stubs; convert them with `as_array`."""
    with file.open("rb") as content:
        return _RestrictedUnpickler(content).load()


def as_array(stub: Any) -> np.ndarray:
    """Build the numeric array that `stub`, from `load_pickle`, describes."""
    if stub.state is None:
        buffer, dtype, shape, order = stub.arguments
    else:
        _, shape, dtype, is_fortran_order, buffer = stub.state
        order = "F" if is_fortran_order else "C"
    array_dtype = np.dtype(str(dtype.arguments[0])).newbyteorder(dtype.state[1])
    if array_dtype.kind not in "iufc":
        raise NoifiError(f"pickle contains an array of non-numeric dtype {array_dtype}")
    return np.frombuffer(buffer, array_dtype).reshape(shape, order=order)
