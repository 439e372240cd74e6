"""The residual is the highest-frequency part of the two-dimensional discrete cosine transform."""

import numpy as np
from scipy.fft import dct

from noifi.samplers.spectral import SpectralSampler


class Dct(SpectralSampler):
    @staticmethod
    def build_basis(size: int) -> tuple[np.ndarray, np.ndarray]:
        return dct(np.eye(size), axis=0, norm="ortho"), np.arange(size) / (2 * size)


METHOD = Dct
