"""Fit and serialize a guard's robust classifier (the second opinion)."""

from typing import Any

import numpy as np
import torch

from noifi.attacks.robust_training import train_robust_classifier
from noifi.compute.batches import map_windows
from noifi.compute.device import move_to_device, seed_torch
from noifi.compute.weights import deserialize_weights, serialize_weights
from noifi.core.seeds import make_rng
from noifi.models.contract import Classifier, Network
from noifi.models.second_opinion import SecondOpinion


@torch.enable_grad()
@torch.random.fork_rng()
def fit_robust_classifier(
    classifier: Classifier, training_windows: np.ndarray, seed: int, **options: Any
) -> Network:
    """Adversarially train and return a network on the labels that `classifier` predicts.

    `training_windows` has axes (window, stream, subcarrier, packet). `options` are the `opinion_options`.
    """
    logits = map_windows(classifier, training_windows)
    pseudo_labels = logits.argmax(1).cpu().numpy()
    rng = seed_torch(make_rng(seed, "second opinion"))
    network = move_to_device(SecondOpinion(training_windows.shape[1:], logits.shape[1]))
    network.losses = train_robust_classifier(network, training_windows, pseudo_labels, rng, **options)
    return network


def serialize_robust_classifier(network: Network) -> bytes:
    """Return the weights, window shape and class count of `network` in the safetensors format."""
    return serialize_weights(network.state_dict(), {"shape": network.shape, "classes": network.classes})


@torch.random.fork_rng()
def deserialize_robust_classifier(content: bytes) -> Network:
    """Rebuild a frozen network in evaluation mode from the output of `serialize_robust_classifier`."""
    tensors, metadata = deserialize_weights(content)
    network = SecondOpinion(tuple(metadata["shape"]), metadata["classes"])
    network.load_state_dict(tensors)
    return move_to_device(network).eval().requires_grad_(False)
