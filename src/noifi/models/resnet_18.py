"""ResNet-18 (He et al. 2016)."""

from noifi.models.residual import ResNet


class ResNet18(ResNet):
    depths = (2, 2, 2, 2)


METHOD = ResNet18
