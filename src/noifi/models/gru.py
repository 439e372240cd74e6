"""A single-layer GRU (Cho et al. 2014), one packet per time step. The features are its mean hidden state."""

from torch import Tensor, nn

from noifi.compute.device import disable_cudnn
from noifi.compute.scaling import Scaling
from noifi.models.contract import ForwardOutput, Network, Shape

_HIDDEN_SIZE = 128


class Gru(Network):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__(shape, classes)
        self.recurrent = nn.GRU(shape[0] * shape[1], _HIDDEN_SIZE, batch_first=True)
        self.head = nn.Linear(_HIDDEN_SIZE, classes)

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        # Centre to [-2, 2]: without a normalization layer, training is slow on all-positive input.
        packets = (4 * normalized_windows - 2).flatten(1, 2).transpose(1, 2)
        with disable_cudnn(normalized_windows.requires_grad and not self.training):
            hidden_states, _ = self.recurrent(packets)
            features = hidden_states.mean(1)
        return ForwardOutput(self.head(features), features)


METHOD = Gru
