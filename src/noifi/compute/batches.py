"""Process arrays of windows in batches sized to fit the processor's cache."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from noifi.compute.device import get_device, to_tensor


def iter_batch_slices(windows: np.ndarray | Tensor, inputs_per_window: int = 1) -> Iterator[slice]:
    """Return slices that split axis 0 of `windows` into batches with a bounded element count.

    `inputs_per_window` is the number of network inputs that each window expands to.
    """
    max_elements = 300_000 if get_device().type == "cpu" else 5_000_000
    batch_size = max(1, max_elements // (math.prod(windows.shape[1:]) * inputs_per_window))
    return (slice(start, start + batch_size) for start in range(0, len(windows), batch_size))


@torch.no_grad()
def map_windows(function: Callable[[Tensor], Tensor], windows: np.ndarray) -> Tensor:
    """Apply `function` to `windows` in batches, on the current device and without gradients.

    `windows` has axes (window, stream, subcarrier, packet). The outputs are concatenated along axis 0.
    """
    return torch.cat(
        [function(to_tensor(windows[batch_slice])) for batch_slice in iter_batch_slices(windows)]
    )


def sample_windows(windows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample at most `count` windows without replacement and load them into memory in index order."""
    return np.asarray(windows[np.sort(rng.permutation(len(windows))[:count])])
