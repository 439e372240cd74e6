"""The robust classifier ("second opinion"): a small network on a pooled view of the window.

Its size makes long adversarial training affordable. For each of 16 time segments, the view holds the mean
amplitudes of the rows (stream and subcarrier pairs) and their speeds, the mean of |x[t] - x[t - lag]| / 2.
Every entry is a mean, so a perturbation with Linf norm at most eps changes it by at most eps: robustness to
eps in the view implies robustness to eps in the window.

Each logit is the sum of two branches: the view's similarity to the class's learned prototypes, and the
output of three strided convolutions over the view's time-varying component.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.scaling import Scaling
from noifi.models.contract import ForwardOutput, Network, Shape

_SEGMENT_COUNT = 16
_MAX_MEAN_CHANNELS = 64
_ROW_GROUP_COUNT = 6
_LAGS = (1, 4)
_WIDTH = 48
_MOTION_GAIN = 4
_SPEED_GAIN = 2
_TOTAL_PROTOTYPES = 384
_MAX_PROTOTYPES_PER_CLASS = 24
# Decrease of a logit per unit of distance from a prototype.
_DISTANCE_SCALE = 30.0


class SecondOpinion(Network):
    """Attributes named `moving` process the time-varying component, and `still*` the temporal mean."""

    row_pooling: Tensor
    group_pooling: Tensor
    time_pooling: Tensor
    uses_prototypes: Tensor
    still_centre: Tensor
    still_spread: Tensor

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__(shape, classes)
        row_count = shape[0] * shape[1]
        packet_count = shape[2]
        rows_per_channel = math.ceil(row_count / _MAX_MEAN_CHANNELS)
        self.mean_channel_count = math.ceil(row_count / rows_per_channel)
        pooling_matrices = {
            "row_pooling": _build_pooling_matrix(self.mean_channel_count, row_count),
            "group_pooling": _build_pooling_matrix(_ROW_GROUP_COUNT, row_count),
            "time_pooling": _build_pooling_matrix(_SEGMENT_COUNT, packet_count).T,
        }
        for name, matrix in pooling_matrices.items():
            self.register_buffer(name, matrix, persistent=False)
        self.register_buffer("uses_prototypes", torch.tensor(True))
        channel_count = self.mean_channel_count + _ROW_GROUP_COUNT * len(_LAGS)
        self.register_buffer("still_centre", torch.zeros(channel_count))
        self.register_buffer("still_spread", torch.ones(channel_count))
        # Convolutions with kernel size and stride 2 as matrix products: several times faster at this size.
        self.moving = nn.ModuleList(
            nn.Linear(2 * in_channels, _WIDTH) for in_channels in (channel_count, _WIDTH, _WIDTH)
        )
        self.still = nn.Linear(channel_count, _WIDTH // 3)
        self.hidden = nn.Linear(2 * _WIDTH + self.still.out_features, 64)
        self.vote = nn.Linear(self.hidden.out_features, classes)
        self.prototypes_per_class = min(_MAX_PROTOTYPES_PER_CLASS, math.ceil(_TOTAL_PROTOTYPES / classes))
        prototype_count = classes * self.prototypes_per_class
        self.prototypes = nn.Parameter(torch.randn(prototype_count, channel_count * _SEGMENT_COUNT) / 10)
        self.log_weights = nn.Parameter(torch.zeros_like(self.prototypes))
        self.radii = nn.Parameter(torch.zeros(prototype_count))
        self.head = nn.Identity()

    def compute_view(self, normalized_windows: Tensor) -> Tensor:
        """Pool (window, stream, subcarrier, packet) to (window, segment, channel).

        The first `mean_channel_count` channels are mean amplitudes, and the others are speeds.
        """
        amplitudes = normalized_windows.flatten(1, 2)
        speeds = []
        for lag in _LAGS:
            delayed = torch.cat([amplitudes[..., :lag], amplitudes[..., :-lag]], 2)
            speeds.append(self.group_pooling @ (amplitudes - delayed).abs() / 2)
        means = self.row_pooling @ (amplitudes @ self.time_pooling)
        return torch.cat([means, torch.cat(speeds, 1) @ self.time_pooling], 1).transpose(1, 2)

    def standardize_view(self, view: Tensor) -> Tensor:
        """Centre the mean channels of `view`, and divide all channels by their standard deviation.

        The statistics use every mean entry. The window's range would depend on only two entries, which an
        attacker can control.
        """
        means = view[..., : self.mean_channel_count]
        speeds = view[..., self.mean_channel_count :]
        means = means - means.mean((1, 2), keepdim=True)
        channels = torch.cat([means, _SPEED_GAIN * speeds], 2)
        variance = means.square().mean((1, 2), keepdim=True)
        return channels * (variance + 1e-4).rsqrt()

    def compute_logits(self, view: Tensor) -> Tensor:
        """Map an unstandardized `view` (window, segment, channel) to logits (window, class)."""
        view = self.standardize_view(view)
        static = view.mean(1)
        dynamic = _MOTION_GAIN * (view - static[:, None])
        for layer in self.moving:
            dynamic = layer(dynamic.reshape(dynamic.shape[0], -1, 2 * dynamic.shape[2])).relu()
        static = self.still((static - self.still_centre) / self.still_spread).relu()
        hidden = self.hidden(torch.cat([dynamic.flatten(1), static], 1)).relu()
        # Skip the prototype branch only in training, because ONNX export cannot branch on a tensor.
        if self.training and not self.uses_prototypes:
            return self.vote(hidden).float()
        # The expanded squared distance subtracts large terms, which bf16 cannot do accurately.
        with torch.autocast(view.device.type, enabled=False):
            prototype_logits = self._compute_prototype_logits(view.flatten(1))
        return self.vote(hidden) + self.uses_prototypes * prototype_logits

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        with torch.autocast(normalized_windows.device.type, enabled=False):
            view = self.compute_view(normalized_windows.float())
        logits = self.compute_logits(view)
        # The two branches merge only in the logits, so no earlier layer can serve as the features.
        return ForwardOutput(logits, logits)

    def _compute_prototype_logits(self, points: Tensor) -> Tensor:
        """Return (window, class): the logsumexp of radius minus scaled distance over a class's prototypes.

        Each prototype has its own diagonal metric. The factor 3 on `log_weights` and `radii` raises their
        effective learning rate.
        """
        weights = (3 * self.log_weights).exp() / self.prototypes.shape[1]
        weighted_prototypes = weights * self.prototypes
        squared_distances = (
            points.square() @ weights.T
            - 2 * points @ weighted_prototypes.T
            + (weighted_prototypes * self.prototypes).sum(1)
        )
        similarities = 3 * self.radii - _DISTANCE_SCALE * squared_distances.clamp_min(1e-4).sqrt()
        return similarities.reshape(-1, self.classes, self.prototypes_per_class).logsumexp(2)


def _build_pooling_matrix(output_size: int, input_size: int) -> Tensor:
    """Return the (output_size, input_size) matrix of adaptive average pooling."""
    return functional.adaptive_avg_pool1d(torch.eye(input_size), output_size).T.contiguous()


METHOD = SecondOpinion
