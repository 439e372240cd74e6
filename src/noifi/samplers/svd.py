"""The residual is each stream minus its best approximation of rank `rank`. Requires no training."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from noifi.core.errors import NoifiError
from noifi.models.contract import Shape
from noifi.samplers.contract import Sampler


class Svd(Sampler):
    exportable = False

    def __init__(self, shape: Shape, *, rank: PositiveInt = 8) -> None:
        super().__init__(shape)
        if rank >= min(shape[1:]):
            raise NoifiError(
                f"samplers.svd.rank: must be less than {min(shape[1:])} for {shape[1]} x {shape[2]} windows, "
                f"got {rank}"
            )
        self.rank = rank

    def forward(self, normalized_windows: Tensor) -> Tensor:
        # The subspace is detached, because its gradient diverges where singular values are close.
        matrices = normalized_windows.detach().double()
        eigenvectors = torch.linalg.eigh(matrices @ matrices.mT).eigenvectors
        basis = eigenvectors[..., -self.rank :].to(normalized_windows.dtype)
        return normalized_windows - basis @ (basis.mT @ normalized_windows)


METHOD = Svd
