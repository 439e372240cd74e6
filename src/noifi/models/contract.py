"""The classifier interface that attacks and detectors use, and network construction and serialization."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from noifi.compute.batches import map_windows
from noifi.compute.device import move_to_device
from noifi.compute.scaling import Scaling, scale
from noifi.compute.weights import load_weights, save_weights
from noifi.core.methods import find_method
from noifi.models.front_end import FrontEnd, get_front_end_class

Shape = tuple[int, int, int]
"""The shape of one window: (stream, subcarrier, packet)."""

_SAVED_ATTRIBUTES = ("shape", "classes", "options", "front_end", "losses")


class ForwardOutput(NamedTuple):
    """The outputs of one forward pass."""

    logits: Tensor
    """Axes (window, class)."""
    features: Tensor
    """The penultimate layer's output (window, feature): F in the NoiFi paper."""
    maps: Sequence[Tensor] = ()
    """Intermediate feature maps with channels on axis 1. Empty if the model exposes none."""


class Classifier(nn.Module):
    """Maps unnormalized windows (window, stream, subcarrier, packet) to logits (window, class)."""

    head: nn.Module
    """Maps features to logits."""

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        """Run a forward pass on input that is expressed as a fraction of each window's range.

        The input is not normalized again, so a noise residual keeps its small magnitude. `scaling` holds
        the offset and range of each window of a batch. `normalized_windows` may concatenate several
        variants of that batch along axis 0.
        """
        raise NotImplementedError

    def forward(self, windows: Tensor) -> Tensor:
        return self.read(*scale(windows)).logits

    def predict(self, windows: np.ndarray) -> np.ndarray:
        """Return the predicted class index of each window."""
        return map_windows(self, windows).argmax(1).cpu().numpy()


class EarlyStopping(NamedTuple):
    """Adam at a constant learning rate, until the validation loss has not improved for `patience` epochs."""

    learning_rate: float
    weight_decay: float
    decoupled_weight_decay: bool
    """Selects AdamW instead of Adam."""
    patience: int
    max_epochs: int


class Network(Classifier):
    """A classifier that the pipeline trains, constructed as `Network(shape, classes, **options)`.

    `shape` is the window shape and `classes` the number of classes.
    """

    early_stopping: EarlyStopping | None = None
    """The training procedure that the model's authors specify. If None, the dataset's `train` applies."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.shape = shape
        self.classes = classes
        self.options: dict[str, Any] = {}
        self.front_end: FrontEnd = "none"
        self.losses: list[float] = []
        """Mean training loss per epoch."""

    def optimize_for_inference(self) -> None:
        """Convert the trained network in place to a faster equivalent that supports only inference."""


def build_network(
    name: str, shape: Shape, classes: int, options: dict[str, Any] | None = None, front_end: FrontEnd = "none"
) -> Network:
    """Return an untrained model `name` on the current device. `options` go to its constructor."""
    options = options or {}
    network_class = _add_front_end(front_end, find_method("models", name))
    network = network_class(shape, classes, **options)
    network.options = options
    network.front_end = front_end
    return move_to_device(network)


@cache
def _add_front_end(front_end: FrontEnd, network_class: type[Network]) -> type[Network]:
    """Return a subclass of `network_class` whose first layer is `front_end`.

    Unlike a wrapper module, a subclass preserves the head, the parameter names and the training procedure.
    """
    if front_end == "none":
        return network_class
    layer_class = get_front_end_class(front_end)

    class NetworkWithFrontEnd(network_class):  # type: ignore[valid-type,misc]
        def __init__(self, shape: Shape, classes: int, **options: Any) -> None:
            layer = layer_class(shape)
            super().__init__(layer.output_shape, classes, **options)
            self.shape = shape
            self.first_layer = layer

        def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
            identity_scaling = Scaling(torch.zeros_like(scaling.low), torch.ones_like(scaling.span))
            return super().read(self.first_layer(normalized_windows, scaling), identity_scaling)

    NetworkWithFrontEnd.__name__ = f"{network_class.__name__} with the {front_end} front end"
    return NetworkWithFrontEnd


def save_network(path: Path, name: str, network: Network) -> None:
    """Write the weights to `path`, with the model `name` and the metadata that `load_network` needs."""
    metadata = {attribute: getattr(network, attribute) for attribute in _SAVED_ATTRIBUTES}
    save_weights(path, network.state_dict(), {"name": name, **metadata})


def load_network(path: Path, *, trainable: bool = False) -> Network:
    """Load a network in evaluation mode. Unless `trainable`, it is frozen and optimized for inference."""
    state_dict, metadata = load_weights(path)
    network = build_network(
        metadata["name"],
        tuple(metadata["shape"]),
        metadata["classes"],
        metadata.get("options"),
        metadata.get("front_end", "none"),
    )
    network.losses = metadata.get("losses", [])
    network.load_state_dict(state_dict)
    network.eval()
    if not trainable:
        network.optimize_for_inference()
    return move_to_device(network).requires_grad_(trainable)


def compute_margin(logits: Tensor, labels: Tensor) -> Tensor:
    """Return, per window, the label's logit minus the largest other logit: negative if misclassified."""
    label_mask = nn.functional.one_hot(labels, logits.shape[1]).bool()
    return logits[label_mask] - logits.masked_fill(label_mask, -torch.inf).amax(1)


def compute_log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """Return, per window, log(p / (1 - p)) for the softmax probability p of the label.

    Unlike the cross-entropy's, its gradient does not vanish at p = 1.
    """
    label_mask = nn.functional.one_hot(labels, logits.shape[1]).bool()
    return logits[label_mask] - logits.masked_fill(label_mask, -torch.inf).logsumexp(1)
