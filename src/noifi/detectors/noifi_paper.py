"""Algorithm 1 as configured in the NoiFi paper: with its denoising autoencoder and no noise floor."""

from typing import Annotated, Literal

from pydantic import Field

from noifi.detectors.noifi import MAX_PERMUTATIONS, NoiFi, NoiseFloor
from noifi.detectors.outliers import Outlier
from noifi.models.contract import Classifier
from noifi.samplers.contract import Sampler


class NoiFiPaper(NoiFi):
    sampler_name = "bottleneck"

    def __init__(
        self,
        classifier: Classifier,
        sampler: Sampler,
        *,
        n_rand: Annotated[int, Field(ge=1, le=MAX_PERMUTATIONS)] = 5,
        permute: Literal["entries", "packets"] = "entries",
        outlier: Outlier = "med",
        noise_floor: NoiseFloor = 0.0,
        scale_residual: bool = False,
    ) -> None:
        super().__init__(
            classifier,
            sampler,
            n_rand=n_rand,
            permute=permute,
            outlier=outlier,
            noise_floor=noise_floor,
            scale_residual=scale_residual,
        )


METHOD = NoiFiPaper
