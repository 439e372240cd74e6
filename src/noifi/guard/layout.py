"""Convert windows from a model's input layout to the canonical layout (stream, subcarrier, packet)."""

import math
import sys
from typing import Any, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig
from noifi.data.recipe import Recipe
from noifi.guard.torch_data import is_torch_data, read_torch_data

_MIN_TIME_AXIS_LENGTH = 8
# Minimum variances along every other candidate axis, relative to those along the inferred time axis.
_MIN_STATIC_VARIANCE_RATIO = 10
_MIN_TOTAL_VARIANCE_RATIO = 1.5
_MIN_AVERAGED_VARIANCE_RATIO = 1e-4


class Layout(StrictConfig):
    """Shape and axis order of a model's input."""

    shape: tuple[PositiveInt, ...]
    """Shape of one window in the model's axis order."""
    order: tuple[int, ...]
    """Permutation of those axes to (stream axes..., subcarrier, packet)."""

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if not self.shape or sorted(self.order) != list(range(len(self.shape))):
            raise ValueError("order must be a permutation of the axes of shape")
        return self

    @property
    def ordered_shape(self) -> tuple[int, ...]:
        """`shape` permuted by `order`."""
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def canonical_shape(self) -> tuple[int, int, int]:
        """(stream, subcarrier, packet): `ordered_shape` with all stream axes flattened into one."""
        *stream_shape, subcarrier_count, packet_count = (1, *self.ordered_shape)
        return math.prod(stream_shape), subcarrier_count, packet_count

    @classmethod
    def infer(
        cls, windows: np.ndarray, time_axis: int | None = None, packet_count: int | None = None
    ) -> "Layout":
        """Infer the layout of the batch `windows`. The longest non-time axis becomes the subcarrier axis.

        `time_axis` indexes the axes of one window and is inferred if None. `packet_count` is the length of
        the time axis, if a recipe specifies it.
        """
        shape = windows.shape[1:]
        if time_axis is None:
            time_axis = _infer_time_axis(windows, packet_count)
        elif not -len(shape) <= time_axis < len(shape):
            raise NoifiError(f"time_axis: {time_axis} is out of range for window shape {shape}")
        time_axis %= len(shape)
        other_axes = sorted((axis for axis in range(len(shape)) if axis != time_axis), key=shape.__getitem__)
        return cls(shape=shape, order=(*other_axes, time_axis))

    def to_canonical(self, windows: Any, argument_name: str = "windows") -> np.ndarray:
        """Convert one window or a batch to a float32 array with axes (window, stream, subcarrier, packet).

        `argument_name` prefixes error messages.
        """
        array = as_array(windows, argument_name)
        if array.shape == self.shape:
            array = array[None]
        if array.shape[1:] != self.shape:
            is_transposed = sorted(self.shape) in (sorted(array.shape), sorted(array.shape[1:]))
            hint = "; transpose to the model's axis order" if is_transposed else ""
            raise NoifiError(
                f"{argument_name}: expected a window of shape {self.shape} or a batch of them, "
                f"got {array.shape}{hint}"
            )
        ordered = array.transpose(0, *(axis + 1 for axis in self.order))
        return np.ascontiguousarray(ordered).reshape(len(array), *self.canonical_shape)

    def count_stacked_antennas(self, recipe: Recipe | None) -> int:
        """Return the number of antennas along the canonical subcarrier axis, or 1 if it is unknown."""
        return recipe.antennas if recipe and recipe.shape == self.canonical_shape else 1

    def from_recipe(
        self, windows: np.ndarray, subcarrier_count: int, receive_antenna_count: int
    ) -> np.ndarray:
        """Convert `windows` that a recipe cut to the canonical layout of this model.

        A recipe orders streams by receive antenna, then by transmit stream. The model's stream axes are
        assumed to have the same order, unless only a later axis has length `receive_antenna_count`.
        """
        *other_axes, time_axis = self.order
        matching_axes = [axis for axis in other_axes if self.shape[axis] == subcarrier_count]
        subcarrier_axes = (matching_axes or other_axes)[-1:]
        stream_axes = sorted(
            set(other_axes) - set(subcarrier_axes),
            key=lambda axis: (self.shape[axis] != receive_antenna_count, axis),
        )
        recipe_layout = Layout(shape=self.shape, order=(*stream_axes, *subcarrier_axes, time_axis))
        ordered = windows.reshape(-1, *recipe_layout.ordered_shape)
        model_inputs = ordered.transpose(0, *(np.argsort(recipe_layout.order) + 1))
        return self.to_canonical(model_inputs)


def as_array(values: Any, argument_name: str) -> np.ndarray:
    """Convert an array, a tensor, a list of them, or a PyTorch `Dataset` or `DataLoader` to float32.

    `argument_name` prefixes error messages.
    """
    if is_torch_data(values):
        values = read_torch_data(values, argument_name).windows
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    elif isinstance(values, list | tuple):
        values = [as_array(value, argument_name) if hasattr(value, "detach") else value for value in values]
    try:
        array = np.asarray(values)
    except ValueError:
        raise NoifiError(f"{argument_name}: the windows differ in shape or are paired with labels") from None
    if array.dtype == object:
        raise NoifiError(
            f"{argument_name}: expected one array or tensor of numbers, got {type(values).__name__}"
        )
    if array.dtype.kind not in "fiub":
        raise NoifiError(
            f"{argument_name}: expected real numbers (take the amplitude of complex CSI), got {array.dtype}"
        )
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def find_unusable_windows(windows: np.ndarray) -> np.ndarray:
    """Return the mask of `windows` that are constant or non-finite, and so cannot be min-max normalized."""
    with np.errstate(invalid="ignore", over="ignore"):
        value_ranges = np.ptp(windows, axis=tuple(range(1, windows.ndim)))
    return ~(np.isfinite(value_ranges) & (value_ranges > 0))


def validate_window_batch(windows: Any, argument_name: str) -> np.ndarray:
    """Return `windows` as a float32 batch; raise `NoifiError` if it is empty or has an unusable window."""
    array = as_array(windows, argument_name)
    if array.ndim < 2 or not array.size:
        raise NoifiError(f"{argument_name}: expected a batch of windows, got shape {array.shape}")
    unusable_indices = np.flatnonzero(find_unusable_windows(array))
    if len(unusable_indices):
        raise NoifiError(
            f"{argument_name}: window {unusable_indices[0]} is constant or not finite "
            f"({len(unusable_indices)} such windows in total)"
        )
    return array


def _infer_time_axis(windows: np.ndarray, packet_count: int | None) -> int:
    shape = windows.shape[1:]
    if packet_count:
        candidates = [axis for axis, size in enumerate(shape) if size == packet_count]
    else:
        min_length = min(_MIN_TIME_AXIS_LENGTH, max(shape))
        candidates = [axis for axis, size in enumerate(shape) if size >= min_length]
    if not candidates:
        raise NoifiError(f"recipe: length={packet_count} matches no axis of the model's window shape {shape}")
    if len(candidates) == 1:
        return candidates[0]
    # The static channel response is common to all windows. It varies along subcarriers and antennas, but
    # not along time.
    sample = windows[:: max(1, len(windows) // 400)]
    static_variance = {axis: float(sample.mean(0).var(axis).mean()) for axis in candidates}
    time_axis, *other_axes = sorted(candidates, key=static_variance.__getitem__)
    # If preprocessing removed the static response, a recurring movement could be mistaken for it. So the
    # response must dominate, and the mean along its axis must not vanish as the time average of such
    # windows does.
    total_variance = {axis: float(sample.var(axis + 1).mean()) for axis in candidates}

    def has_static_response(axis: int) -> bool:
        averaged_variance = sample.mean(axis + 1, keepdims=True).var(time_axis + 1).mean()
        return bool(
            static_variance[axis] > _MIN_STATIC_VARIANCE_RATIO * static_variance[time_axis]
            and total_variance[axis] > _MIN_TOTAL_VARIANCE_RATIO * total_variance[time_axis]
            and averaged_variance > _MIN_AVERAGED_VARIANCE_RATIO * total_variance[time_axis]
        )

    if not all(map(has_static_response, other_axes)):
        raise NoifiError(
            f"time_axis: cannot infer the time axis of window shape {shape}; "
            f"pass time_axis={' or '.join(map(str, candidates))}"
        )
    print(f"Inferred time_axis={time_axis} for window shape {shape}; pass it to override.", file=sys.stderr)
    return time_axis
