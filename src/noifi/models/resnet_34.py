"""ResNet-34 (He et al. 2016)."""

from noifi.models.residual import ResNet


class ResNet34(ResNet):
    depths = (3, 4, 6, 3)


METHOD = ResNet34
