"""ResNets of basic blocks (He et al. 2016), for any window shape."""

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from noifi.compute.optimise import StridedConv2d
from noifi.compute.scaling import Scaling
from noifi.models.contract import ForwardOutput, Network, Shape

_STAGE_WIDTHS = (64, 128, 256, 512)


class ResNet(Network):
    depths: tuple[int, int, int, int]
    """The number of basic blocks per stage."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__(shape, classes)
        width = _STAGE_WIDTHS[0]
        self.stem = nn.Sequential(_ConvBatchNorm(shape[0], width, 7, 2), nn.MaxPool2d(3, 2, 1), nn.ReLU())
        self.stages = nn.ModuleList()
        for stage_width, depth in zip(_STAGE_WIDTHS, self.depths, strict=True):
            blocks = [_BasicBlock(width, stage_width)]
            blocks += [_BasicBlock(stage_width, stage_width) for _ in range(depth - 1)]
            self.stages.append(nn.Sequential(*blocks))
            width = stage_width
        self.head = nn.Linear(width, classes)

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        maps = [self.stem(normalized_windows)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        features = maps[-1].mean((2, 3))
        return ForwardOutput(self.head(features), features, tuple(maps[:-1]))

    def optimize_for_inference(self) -> None:
        """Fold each batch norm into the preceding convolution."""
        layers = [module for module in self.modules() if isinstance(module, _ConvBatchNorm)]
        for layer in layers:
            layer[0] = fuse_conv_bn_eval(*layer)
            layer[1] = nn.Identity()


class _ConvBatchNorm(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int) -> None:
        padding = kernel_size // 2
        convolution = StridedConv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(out_channels))


class _BasicBlock(nn.Module):
    """A residual block. If it doubles the channel count, it halves the subcarrier and packet axes."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.body = nn.Sequential(
            _ConvBatchNorm(in_channels, out_channels, 3, stride),
            nn.ReLU(inplace=True),
            _ConvBatchNorm(out_channels, out_channels, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else _ConvBatchNorm(in_channels, out_channels, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.body(maps) + self.shortcut(maps)).relu_()
