"""The NoiFi paper's target classifier."""

from noifi.models.blocks import BlockCnn


class TargetCnn(BlockCnn):
    widths = (32, 64, 64, 128, 128, 256, 256)


METHOD = TargetCnn
