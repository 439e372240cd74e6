"""LeNet-5 (LeCun et al. 1998) with ReLU and max pooling. The first linear layer scales with window size."""

import math

from torch import Tensor, nn

from noifi.compute.scaling import Scaling
from noifi.models.contract import ForwardOutput, Network, Shape


class LeNet(Network):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__(shape, classes)
        stream_count, subcarrier_count, packet_count = shape
        # Padding and `ceil_mode` keep the feature maps non-empty for any window shape.
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 5, padding=2),
                nn.MaxPool2d(2, ceil_mode=True),
                nn.ReLU(inplace=True),
            )
            for in_channels, out_channels in ((stream_count, 6), (6, 16))
        )
        flattened_size = 16 * math.ceil(subcarrier_count / 4) * math.ceil(packet_count / 4)
        self.hidden = nn.Sequential(
            nn.Flatten(), nn.Linear(flattened_size, 120), nn.ReLU(), nn.Linear(120, 84)
        )
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(84, classes))

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        # Centre to [-2, 2]: without a normalization layer, training is slow on all-positive input.
        first_maps = self.blocks[0](4 * normalized_windows - 2)
        second_maps = self.blocks[1](first_maps)
        features = self.hidden(second_maps)
        return ForwardOutput(self.head(features), features, (first_maps, second_maps))


METHOD = LeNet
