"""The CNN of the NoiFi paper's Table 3, with configurable channel widths and any window shape."""

import math
from itertools import pairwise

from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from noifi.compute.scaling import Scaling
from noifi.models.contract import ForwardOutput, Network, Shape


class BlockCnn(Network):
    """One block (3 x 3 convolution, batch norm, ReLU, 2 x 2 max pooling) per entry of `widths`.

    A hidden layer of `features` units follows. Dropout is applied only before and after that layer, and
    the feature vector is its pre-activation output, as in NoiSec. Pooling uses `ceil_mode`, because 90
    subcarriers cannot otherwise be halved seven times.
    """

    widths: tuple[int, ...]

    def __init__(self, shape: Shape, classes: int, *, features: PositiveInt = 512) -> None:
        super().__init__(shape, classes)
        stream_count, subcarrier_count, packet_count = shape
        self.blocks = nn.ModuleList(
            # ReLU commutes with max pooling, and pooling first leaves it a quarter of the elements.
            nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
                nn.BatchNorm2d(out_channels),
                nn.MaxPool2d(2, ceil_mode=True),
                nn.ReLU(inplace=True),
            )
            for in_channels, out_channels in pairwise((stream_count, *self.widths))
        )
        total_stride = 2 ** len(self.widths)
        map_size = math.ceil(subcarrier_count / total_stride) * math.ceil(packet_count / total_stride)
        flattened_size = self.widths[-1] * map_size
        self.hidden = nn.Sequential(nn.Flatten(), nn.Dropout(0.25), nn.Linear(flattened_size, features))
        self.head = nn.Sequential(nn.ReLU(), nn.Dropout(0.25), nn.Linear(features, classes))

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        activations = [normalized_windows]
        for block in self.blocks:
            activations.append(block(activations[-1]))
        features = self.hidden(activations[-1])
        return ForwardOutput(self.head(features), features, tuple(activations[1:]))

    def optimize_for_inference(self) -> None:
        """Fold each batch norm into the preceding convolution."""
        for index, block in enumerate(self.blocks):
            convolution, batch_norm, *other_layers = block.children()
            fused = fuse_conv_bn_eval(convolution, batch_norm)  # type: ignore[type-var,arg-type]
            self.blocks[index] = nn.Sequential(fused, *other_layers).eval()
