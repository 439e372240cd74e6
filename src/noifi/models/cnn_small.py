"""The NoiFi paper's surrogate classifier, on which black-box (transfer) attacks are computed."""

from noifi.models.blocks import BlockCnn


class SurrogateCnn(BlockCnn):
    widths = (16, 16, 32, 32, 64, 64, 128)


METHOD = SurrogateCnn
