"""Classifier training: for a fixed number of epochs, optionally adversarial, or with early stopping."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from noifi.compute.batches import map_windows
from noifi.compute.device import autocast_bf16, to_tensor
from noifi.compute.optimise import train_module
from noifi.core.progress import track_progress
from noifi.data.dataset import Split
from noifi.models.contract import EarlyStopping, Network

Augmentation = Callable[[Tensor, Tensor, float], Tensor]
"""Maps (windows, labels, fraction of the training steps completed) to the windows to train on."""


def fit_network(
    network: Network,
    training: Split,
    validation: Split,
    rng: np.random.Generator,
    *,
    epochs: int,
    batch: int,
    rate: float,
) -> list[float]:
    """Train a new or pretrained `network` in place, and return the mean training loss per epoch.

    `epochs`, `batch` (batch size) and `rate` (peak learning rate) are the dataset's `train` parameters.
    If `network.early_stopping` is set, it overrides `epochs` and `rate` and monitors `validation`.
    """
    if network.early_stopping:
        return _train_with_early_stopping(network, training, validation, rng, batch, network.early_stopping)
    return train_classifier(
        network, training.windows, training.labels, rng, epochs=epochs, batch_size=batch, learning_rate=rate
    )


def train_classifier(
    network: Network,
    windows: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    augment: Augmentation | None = None,
) -> list[float]:
    """Minimize the cross-entropy for `epochs` epochs, and return the mean training loss per epoch.

    `windows` has axes (window, stream, subcarrier, packet), and `learning_rate` is the peak of a one-cycle
    schedule. If `augment` is given, it transforms each batch before the forward pass.
    """
    batches = []
    for _ in range(epochs):
        batches += _make_epoch_batches(len(windows), batch_size, rng)
    step_losses = []

    def compute_loss(step: int) -> Tensor:
        inputs = to_tensor(windows[batches[step]])
        targets = to_tensor(labels[batches[step]])
        if augment:
            inputs = augment(inputs, targets, step / len(batches))
        loss = nn.functional.cross_entropy(network(inputs), targets)
        step_losses.append(loss.item())
        return loss

    torch.manual_seed(int(rng.integers(2**31)))
    train_module(network, compute_loss, steps=len(batches), learning_rate=learning_rate, description="train")
    return np.reshape(step_losses, (epochs, -1)).mean(1).tolist()


def _train_with_early_stopping(
    network: Network,
    training: Split,
    validation: Split,
    rng: np.random.Generator,
    batch_size: int,
    config: EarlyStopping,
) -> list[float]:
    """Restore the weights with the lowest validation loss, and return the mean training loss per epoch."""
    torch.manual_seed(int(rng.integers(2**31)))
    network.requires_grad_(True)
    optimizer_class = torch.optim.AdamW if config.decoupled_weight_decay else torch.optim.Adam
    optimizer = optimizer_class(
        network.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    epoch_losses = []
    best_loss = np.inf
    best_epoch = 0
    best_state = network.state_dict()
    for epoch in track_progress(range(config.max_epochs), "train"):
        network.train()
        step_losses = []
        for indices in _make_epoch_batches(len(training), batch_size, rng):
            with autocast_bf16():
                logits = network(to_tensor(training.windows[indices]))
                loss = nn.functional.cross_entropy(logits, to_tensor(training.labels[indices]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step_losses.append(loss.item())
        epoch_losses.append(float(np.mean(step_losses)))
        logits = map_windows(network.eval(), validation.windows)
        validation_loss = nn.functional.cross_entropy(logits, to_tensor(validation.labels)).item()
        if validation_loss < best_loss:
            best_loss = validation_loss
            best_epoch = epoch
            best_state = copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= config.patience:
            break
    optimizer.zero_grad()
    network.load_state_dict(best_state)
    network.requires_grad_(False)
    return epoch_losses


def _make_epoch_batches(window_count: int, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    # Near-equal batch sizes, because batch norm cannot train on a final batch of one window.
    return np.array_split(rng.permutation(window_count), max(1, window_count // batch_size))
