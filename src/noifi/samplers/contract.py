"""The sampler interface and its serialization. A sampler estimates the noise in a window."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from noifi.compute.device import move_to_device, seed_torch, to_tensor
from noifi.compute.scaling import scale
from noifi.compute.weights import load_weights, save_weights
from noifi.core.errors import NoifiError
from noifi.core.methods import find_method
from noifi.core.seeds import make_rng
from noifi.models.contract import Shape


class Sampler(nn.Module):
    """Base class of noise estimators, constructed as `Sampler(shape, **options)`.

    `forward` maps windows in [0, 1], with axes (window, stream, subcarrier, packet), to residuals of the
    same shape.
    """

    exportable = True
    seen_noise: tuple[str, ...] = ()
    """The benign noise types in the training data, excluding `clean`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.config: dict[str, Any] = {}
        """The arguments of `build_sampler`."""

    def fit(self, windows: np.ndarray, rng: np.random.Generator) -> None:
        """Train on unscaled benign `windows`. The default does nothing, as for a fixed filter."""


def build_sampler(name: str, shape: tuple[int, ...], options: dict[str, Any]) -> Sampler:
    """Return the untrained sampler `name` for windows of `shape`, frozen and in eval mode."""
    sampler_class = find_method("samplers", name, "sampler")
    if not (isinstance(sampler_class, type) and issubclass(sampler_class, Sampler)):
        raise NoifiError(f"sampler: {name} is not a subclass of Sampler")
    sampler = sampler_class(cast(Shape, tuple(shape)), **options)
    sampler.config = {"name": name, "shape": shape, "options": options}
    return move_to_device(sampler).eval().requires_grad_(False)


def fit_sampler(name: str, options: dict[str, Any], windows: np.ndarray, seed: int) -> Sampler:
    """Return the sampler `name`, trained on the unscaled benign `windows`."""
    rng = seed_torch(make_rng(seed, "sampler", name))
    sampler = build_sampler(name, windows.shape[1:], options)
    sampler.fit(windows, rng)
    return sampler


def save_sampler(path: Path, sampler: Sampler) -> None:
    """Write the weights and configuration of `sampler` to the safetensors file `path`."""
    save_weights(path, sampler.state_dict(), sampler.config)


def load_sampler(path: Path) -> Sampler:
    """Load a sampler that `save_sampler` wrote to `path`."""
    tensors, config = load_weights(path)
    sampler = build_sampler(**config)
    sampler.load_state_dict(tensors)
    return sampler


def sample_normalized_windows(windows: np.ndarray, count: int, rng: np.random.Generator) -> Tensor:
    """Sample `count` windows with replacement and min-max scale each to [0, 1]."""
    return scale(to_tensor(windows[rng.integers(len(windows), size=count)]))[0]


def crop_randomly(batch: Tensor, max_size: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """Return one random crop of at most `max_size` (subcarriers, packets) from each window."""
    subcarrier_count, packet_count = batch.shape[-2:]
    height = min(max_size[0], subcarrier_count)
    width = min(max_size[1], packet_count)
    tops = rng.integers(subcarrier_count - height + 1, size=len(batch))
    lefts = rng.integers(packet_count - width + 1, size=len(batch))
    return torch.stack(
        [
            window[..., top : top + height, left : left + width]
            for window, top, left in zip(batch, tops, lefts, strict=True)
        ]
    )
