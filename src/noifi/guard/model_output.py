"""Select and validate the logits in the output of a user's model."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

from noifi.core.errors import NoifiError

OutputKey = int | str | None


def select_output(output: Any, output_key: OutputKey) -> Tensor:
    """Return the tensor that `output_key` selects from a tuple, list, mapping or dataclass `output`.

    `output_key` may be None only if `output` is, or contains nothing but, one tensor.
    """
    if isinstance(output, Tensor):
        return output
    items = _get_items(output)
    key: Any = output_key
    if key is None and len(items) == 1:
        (key,) = items
    elif isinstance(output, tuple | list) and isinstance(key, int) and -len(items) <= key < len(items):
        key = list(items)[key]
    if isinstance(key, int | str) and isinstance(selected := items.get(key), Tensor):
        return selected
    choices = [
        f"{name!r} with shape {tuple(item.shape)}" for name, item in items.items() if isinstance(item, Tensor)
    ]
    if not choices:
        raise NoifiError(f"model: `forward` must return a tensor of logits, got {type(output).__name__}")
    cause = "the model has several outputs" if output_key is None else f"{output_key!r} selects no tensor"
    raise NoifiError(f"output_key: {cause}; pass the key of the logits ({', '.join(choices)})")


def _get_items(output: Any) -> dict[Any, Any]:
    """Return the entries of a container by key. Any other type has none."""
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    return vars(output) if is_dataclass(output) else {}


def validate_output(output: Tensor, window_count: int) -> None:
    """Raise `NoifiError` unless `output` holds one row of class scores for each of `window_count` windows."""
    if not output.is_floating_point():
        raise NoifiError(f"model: expected logits or probabilities, got {output.dtype}; remove the argmax")
    if output.isnan().any():
        raise NoifiError("model: output contains NaN; check that the windows have the expected scale")
    sizes = [size for size in output.shape if size != 1]
    batch_size, *class_sizes = [1, *sizes] if window_count == 1 else sizes or [1]
    if batch_size != window_count or len(class_sizes) > 1:
        raise NoifiError(
            f"model: output has shape {tuple(output.shape)} for {window_count} windows, expected "
            "(window, class); reduce any further axis, such as time steps, in `forward`"
        )
