"""A detector's random inputs, generated externally so that `score` is pure. Does not import torch."""

import zlib
from typing import Literal, NamedTuple

import numpy as np


class DrawSpec(NamedTuple):
    """The distribution and shape of one window's random values. Permutations are along the last axis."""

    kind: Literal["permutation", "normal", "uniform"] = "uniform"
    shape: tuple[int, ...] = (0,)

    def sample_values(self, rng: np.random.Generator, window_count: int) -> np.ndarray:
        """Return random values of shape (window_count, *self.shape)."""
        shape = (window_count, *self.shape)
        if self.kind == "normal":
            return rng.standard_normal(shape, dtype=np.float32)
        if self.kind == "uniform":
            return rng.random(shape, dtype=np.float32)
        indices = np.tile(np.arange(shape[-1]), (*shape[:-1], 1))
        return rng.permuted(indices, axis=-1, out=indices)

    def sample_for_windows(self, windows: np.ndarray, seed: int | None) -> np.ndarray:
        """Return draws for `windows`. With a seed, they depend on each window's content, not on its batch."""
        if seed is None:
            return self.sample_values(np.random.default_rng(), len(windows))
        checksums = (zlib.crc32(np.ascontiguousarray(window, dtype=np.float32).data) for window in windows)
        return np.concatenate(
            [self.sample_values(np.random.default_rng([seed, checksum]), 1) for checksum in checksums]
        )
