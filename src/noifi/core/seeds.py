"""Independent random number generators derived from one seed."""

import zlib

import numpy as np


def make_rng(seed: int, *labels: object) -> np.random.Generator:
    """Return a generator seeded by `seed` and the CRC-32 of each label.

    Each use of randomness passes its own `labels`, so adding a use does not change the draws of the others.
    """
    return np.random.default_rng([seed, *(zlib.crc32(str(label).encode()) for label in labels)])
