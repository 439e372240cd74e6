"""Feature squeezing (Xu et al. 2018): the largest L1 change of the output under a squeezer.

The squeezers are rounding to 5 bits, with a straight-through gradient, and a 3 x 3 median filter.
"""

import torch
from torch import Tensor
from torch.nn import functional

from noifi.compute.scaling import scale
from noifi.detectors.contract import Detector

_MAX_QUANTIZED_VALUE = 2**5 - 1


class Squeezing(Detector):
    needs_held_out = False

    def score(self, windows: Tensor, draws: Tensor) -> Tensor:
        normalized_windows, scaling = scale(windows)
        quantized = (
            normalized_windows
            + (
                torch.round(normalized_windows * _MAX_QUANTIZED_VALUE) / _MAX_QUANTIZED_VALUE
                - normalized_windows
            ).detach()
        )
        probabilities, *squeezed_probabilities = (
            self.classifier.read(variant, scaling).logits.softmax(1)
            for variant in (normalized_windows, quantized, apply_median_filter(normalized_windows))
        )
        return (torch.stack(squeezed_probabilities) - probabilities).abs().sum(2).amax(0)


def apply_median_filter(normalized_windows: Tensor) -> Tensor:
    """Return the 3 x 3 median over the last two axes, with replicate padding.

    A sorting network is many times faster than a general median, and exports to ONNX.
    """
    padded = functional.pad(normalized_windows, (1, 1, 1, 1), mode="replicate")
    columns = _sort_triple(padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :])
    lows, middles, highs = (_sort_triple(part[..., :-2], part[..., 1:-1], part[..., 2:]) for part in columns)
    return _sort_triple(lows[2], middles[1], highs[0])[1]


def _sort_triple(first: Tensor, second: Tensor, third: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the elementwise minimum, median and maximum."""
    low = torch.minimum(first, second)
    high = torch.maximum(first, second)
    return (
        torch.minimum(low, third),
        torch.maximum(low, torch.minimum(high, third)),
        torch.maximum(high, third),
    )


METHOD = Squeezing
