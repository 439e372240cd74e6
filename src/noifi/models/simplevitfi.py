"""SimpleViTFi (Table 3 of its paper): a two-layer transformer over patches cut along the time axis only.

The paper specifies neither the downsampling method nor the attention head width. This implementation uses
average pooling and a head width of 64, with which the published parameter count can be reproduced exactly
(docs/methods.md). The weight decay of 0.1 is decoupled by default: as an L2 penalty (`optimiser: adam`),
it keeps the model from fitting the training data.
"""

import math
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.scaling import Scaling
from noifi.models.contract import EarlyStopping, ForwardOutput, Network, Shape

# Upper bounds on the window size after downsampling.
_MAX_SUBCARRIERS = 121
_MAX_PACKETS = 500
_PACKETS_PER_PATCH = 5
_TOKEN_WIDTH = 64
_LAYER_COUNT = 2
_HEAD_COUNT = 8
_HEAD_WIDTH = 64
_FEED_FORWARD_WIDTH = 2048
_DROPOUT = 0.3


class SimpleViTFi(Network):
    """`positions` selects the position embedding.

    `rate` (learning rate), `weight_decay`, `patience` and `epochs` configure training with early stopping.
    With `optimiser="pipeline"` they are ignored, and the dataset's `train` parameters apply.
    """

    def __init__(
        self,
        shape: Shape,
        classes: int,
        *,
        positions: Literal["learnable", "sincos"] = "learnable",
        optimiser: Literal["adamw", "adam", "pipeline"] = "adamw",
        rate: PositiveFloat = 1e-4,
        weight_decay: NonNegativeFloat = 0.1,
        patience: PositiveInt = 8,
        epochs: PositiveInt = 100,
    ) -> None:
        super().__init__(shape, classes)
        if optimiser != "pipeline":
            self.early_stopping = EarlyStopping(
                learning_rate=rate,
                weight_decay=weight_decay,
                decoupled_weight_decay=optimiser == "adamw",
                patience=patience,
                max_epochs=epochs,
            )
        stream_count, subcarrier_count, packet_count = shape
        # (2, 4) for the paper's 242 x 2000 windows, and (1, 1) for windows within the bounds.
        self.strides = (
            math.ceil(subcarrier_count / _MAX_SUBCARRIERS),
            math.ceil(packet_count / _MAX_PACKETS),
        )
        pooled_subcarrier_count = math.ceil(subcarrier_count / self.strides[0])
        pooled_packet_count = math.ceil(packet_count / self.strides[1])
        self.patch_count = math.ceil(pooled_packet_count / _PACKETS_PER_PATCH)
        self.padding = -pooled_packet_count % _PACKETS_PER_PATCH
        self.patch_size = stream_count * pooled_subcarrier_count * _PACKETS_PER_PATCH
        self.embed = nn.Sequential(
            nn.LayerNorm(self.patch_size),
            nn.Linear(self.patch_size, _TOKEN_WIDTH),
            nn.LayerNorm(_TOKEN_WIDTH),
        )
        if positions == "learnable":
            self.positions = nn.Parameter(0.02 * torch.randn(self.patch_count, _TOKEN_WIDTH))
        else:
            self.register_buffer("positions", _build_sincos_embedding(self.patch_count))
        self.layers = nn.ModuleList(_EncoderLayer() for _ in range(_LAYER_COUNT))
        self.head = nn.Sequential(nn.LayerNorm(_TOKEN_WIDTH), nn.Linear(_TOKEN_WIDTH, classes))

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        inputs = normalized_windows
        if self.strides != (1, 1):
            inputs = functional.avg_pool2d(inputs, self.strides, ceil_mode=True)
        if self.padding:
            inputs = functional.pad(inputs, (0, self.padding, 0, 0), mode="replicate")
        patches = inputs.permute(0, 3, 1, 2).reshape(-1, self.patch_count, self.patch_size)
        tokens = self.embed(patches) + self.positions
        maps = []
        for layer in self.layers:
            maps.append(tokens.transpose(1, 2)[:, :, None])
            tokens = layer(tokens)
        features = tokens.mean(1)
        return ForwardOutput(self.head(features), features, tuple(maps))


class _EncoderLayer(nn.Module):
    """A pre-norm encoder layer. PyTorch's own does not allow a total head width above the token width."""

    def __init__(self) -> None:
        super().__init__()
        attention_width = _HEAD_COUNT * _HEAD_WIDTH
        self.project = nn.Sequential(
            nn.LayerNorm(_TOKEN_WIDTH), nn.Linear(_TOKEN_WIDTH, 3 * attention_width, bias=False)
        )
        self.merge = nn.Sequential(nn.Linear(attention_width, _TOKEN_WIDTH, bias=False), nn.Dropout(_DROPOUT))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_TOKEN_WIDTH),
            nn.Linear(_TOKEN_WIDTH, _FEED_FORWARD_WIDTH),
            nn.GELU(),
            nn.Linear(_FEED_FORWARD_WIDTH, _TOKEN_WIDTH),
            nn.Dropout(_DROPOUT),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        projections = self.project(tokens).reshape(-1, int(tokens.shape[1]), 3, _HEAD_COUNT, _HEAD_WIDTH)
        queries, keys, values = projections.permute(2, 0, 3, 1, 4).unbind()
        # Explicit attention: at this token count, the fused kernel's backward pass takes half of a CPU step.
        attended = (queries @ keys.transpose(2, 3) / _HEAD_WIDTH**0.5).softmax(3) @ values
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.feed_forward(tokens)


def _build_sincos_embedding(patch_count: int) -> Tensor:
    """Return the sinusoidal position embedding, with axes (patch, token width)."""
    frequencies = 10_000 ** -(torch.arange(0, _TOKEN_WIDTH, 2) / _TOKEN_WIDTH)
    angles = torch.outer(torch.arange(patch_count), frequencies)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


METHOD = SimpleViTFi
