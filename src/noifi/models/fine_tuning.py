"""Fine-tune a pretrained model on a small amount of new data (SimpleViTFi paper, section 4.6)."""

from pathlib import Path

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.dataset import Split
from noifi.models.contract import Network, load_network


def load_pretrained_weights(network: Network, path: Path) -> None:
    """Copy the weights saved at `path` into `network`.

    If the class counts differ, the output layer keeps its initialization. Any other difference in
    architecture, window shape or tensor shapes raises `NoifiError`.
    """
    try:
        pretrained = load_network(path, trainable=True)
    except OSError:
        raise
    except Exception:  # `path` is an arbitrary user file, so loading can raise any exception type.
        raise NoifiError(f"start_from: {path} is not a classifier that the train stage wrote") from None
    if type(pretrained) is not type(network) or pretrained.shape != network.shape:
        raise NoifiError(
            f"start_from: {path} is a {type(pretrained).__name__} for window shape {pretrained.shape}, "
            f"but the target is a {type(network).__name__} for window shape {network.shape}"
        )
    initial_state = network.state_dict()
    pretrained_state = pretrained.state_dict()
    compatible_state = {
        name: pretrained_state[name]
        for name, tensor in initial_state.items()
        if name in pretrained_state and pretrained_state[name].shape == tensor.shape
    }
    mismatched_names = initial_state.keys() - compatible_state.keys()
    if any(not name.startswith("head.") for name in mismatched_names):
        raise NoifiError(
            f"start_from: {path} was built with options {pretrained.options}, "
            "and its tensors do not match the target's"
        )
    network.load_state_dict({**initial_state, **compatible_state})


def subsample_per_class(split: Split, per_class_count: int | None, rng: np.random.Generator) -> Split:
    """Return at most `per_class_count` random windows per class in their original order, or all if None."""
    if per_class_count is None:
        return split
    permutation = rng.permutation(len(split))
    permuted_labels = split.labels[permutation]
    class_indices = [
        permutation[permuted_labels == label][:per_class_count] for label in np.unique(split.labels)
    ]
    return split.take(np.sort(np.concatenate(class_indices)))
