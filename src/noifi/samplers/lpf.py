"""The residual is the window minus the output of an ideal two-dimensional Fourier low-pass filter."""

import numpy as np

from noifi.samplers.spectral import SpectralSampler


class LowPass(SpectralSampler):
    @staticmethod
    def build_basis(size: int) -> tuple[np.ndarray, np.ndarray]:
        # The Hartley transform is real, and equals the Fourier filter for a mask symmetric in each axis.
        dft_matrix = np.fft.fft(np.eye(size), norm="ortho")
        return dft_matrix.real - dft_matrix.imag, np.fft.fftfreq(size)


METHOD = LowPass
