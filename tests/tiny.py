"""Small synthetic windows, and the trained classifier and detectors that method and guard tests use."""

from types import SimpleNamespace

import numpy as np
import pytest

SHAPE = (1, 16, 32)
CLASSES = ["fall", "walk", "wave"]
FAST_SAMPLER_OPTIONS = {
    "unet": {"steps": 150},
    "bottleneck": {"epochs": 8},
    "probe": {"attacks": 36, "surrogates": 1, "examples": 900, "steps": 30},
}


def make_windows(count, seed):
    """Return (windows, labels): smooth amplitudes near 20 plus a weak sinusoid with a frequency per class."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % len(CLASSES)
    subcarriers = np.linspace(0, 1, SHAPE[1])[:, None]
    times = np.linspace(0, 1, SHAPE[2])
    static_phase, motion_phase = rng.uniform(0, 2 * np.pi, (2, count, 1, 1, 1))
    frequencies = labels.reshape(-1, 1, 1, 1) + 1
    motion = np.sin(2 * np.pi * frequencies * times + 5 * subcarriers + motion_phase)
    static_response = 20 + 8 * np.sin(4 * subcarriers + static_phase / 6)
    windows = static_response + 0.5 * motion + rng.normal(0, 0.04, (count, *SHAPE))
    return windows.astype(np.float32), labels


def train_user_model(architecture, windows, labels):
    """Return `architecture()` trained with plain PyTorch, as a user would without noifi."""
    import torch

    torch.manual_seed(0)
    model = architecture()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.tensor(windows)), torch.tensor(labels)).backward()
        optimizer.step()
    return model


@pytest.fixture(scope="session")
def trained_classifier_data():
    """A trained `cnn-small` (`classifier`), its `training` windows, and test `windows` with `labels`."""
    import torch

    from noifi.models.contract import build_network
    from noifi.models.training import train_classifier

    torch.manual_seed(0)
    training, training_labels = make_windows(240, 0)
    classifier = build_network("cnn-small", SHAPE, len(CLASSES))
    train_classifier(
        classifier,
        training,
        training_labels,
        np.random.default_rng(0),
        epochs=12,
        batch_size=16,
        learning_rate=3e-3,
    )
    windows, labels = make_windows(60, 1)
    return SimpleNamespace(classifier=classifier, training=training, windows=windows, labels=labels)


@pytest.fixture(scope="session")
def get_fitted_detector(trained_classifier_data):
    """A function that returns the fitted detector of a given name, cached for the session."""
    from functools import cache

    from noifi.detectors.fitting import fit_detector, resolve_sampler_name
    from noifi.samplers.contract import fit_sampler

    @cache
    def get_sampler(name):
        return fit_sampler(name, FAST_SAMPLER_OPTIONS.get(name, {}), trained_classifier_data.training, 0)

    @cache
    def get_detector(name):
        sampler_name = resolve_sampler_name(name, "unet")
        probe_options = FAST_SAMPLER_OPTIONS["probe"]
        options = {"noifi-plus": probe_options, "plain-cnn": {**probe_options, "steps": 600}}.get(name, {})
        sampler_kwargs = {"sampler": get_sampler(sampler_name)} if sampler_name else {}
        validation = make_windows(60, 2)[0]
        return fit_detector(
            name,
            trained_classifier_data.classifier,
            trained_classifier_data.training,
            0,
            options=options,
            validation=validation,
            **sampler_kwargs,
        )

    return get_detector


@pytest.fixture
def job(trained_classifier_data):
    """An attack job on 12 test windows at eps 0.05."""
    from noifi.attacks.contract import Job

    rng = np.random.default_rng(0)
    return Job(
        trained_classifier_data.classifier,
        trained_classifier_data.windows[:12],
        trained_classifier_data.labels[:12],
        0.05,
        rng,
        trained_classifier_data.training,
        CLASSES,
        2,
    )
