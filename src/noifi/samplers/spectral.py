"""Base class of samplers that high-pass filter a window in an orthonormal basis."""

from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor, from_numpy

from noifi.models.contract import Shape
from noifi.samplers.contract import Sampler


class SpectralSampler(Sampler):
    """The residual is the highest fraction `share` of the 2D frequencies (NoiFi paper, section 4.2).

    The transform is two matrix products, which every runtime supports, unlike an FFT.
    """

    row_basis: Tensor
    packet_basis: Tensor
    kept: Tensor
    """The (subcarrier, packet) mask of the frequencies in the residual."""

    def __init__(self, shape: Shape, *, share: Annotated[float, Field(gt=0, lt=1)] = 0.02) -> None:
        super().__init__(shape)
        row_basis, row_frequency = self.build_basis(shape[1])
        packet_basis, packet_frequency = self.build_basis(shape[2])
        radius = np.hypot(row_frequency[:, None], packet_frequency)
        mask = radius >= np.quantile(radius, 1 - share)
        for name, array in {"row_basis": row_basis, "packet_basis": packet_basis, "kept": mask}.items():
            self.register_buffer(name, from_numpy(array.astype(np.float32)))

    @staticmethod
    def build_basis(size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a matrix of `size` orthonormal rows, and each row's frequency in cycles per sample."""
        raise NotImplementedError

    def forward(self, normalized_windows: Tensor) -> Tensor:
        spectrum = self.row_basis @ normalized_windows @ self.packet_basis.T
        return self.row_basis.T @ (spectrum * self.kept) @ self.packet_basis
