"""Contract tests for every model in src/noifi/models."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny import CLASSES, SHAPE, make_windows

from noifi.compute.device import autocast_bf16, to_tensor
from noifi.compute.scaling import scale
from noifi.core.methods import list_method_names
from noifi.data.dataset import Split
from noifi.detectors.contract import FitData, build_detector
from noifi.experiment.config import Schedule, TrainingConfig
from noifi.experiment.training import train_network
from noifi.guard.export import export_artifacts
from noifi.models.contract import build_network, load_network, save_network
from noifi.samplers.contract import build_sampler


@pytest.mark.parametrize("name", list_method_names("models"))
@pytest.mark.parametrize("shape", [(1, 9, 17), (3, 30, 50), (1, 125, 503)])
def test_model_accepts_any_shape_and_round_trips_through_save(name, shape, tmp_path):
    network = build_network(name, shape, 4)
    windows = to_tensor(torch.rand(3, *shape).numpy())
    network(windows)  # Updates batch norm's running statistics from their initial values.
    save_network(tmp_path / "model.safetensors", name, network.eval())

    restored = load_network(tmp_path / "model.safetensors")

    torch.testing.assert_close(restored(windows), network(windows), atol=1e-4, rtol=1e-4)
    output = restored.read(*scale(windows))
    torch.testing.assert_close(restored.head(output.features), output.logits)


@pytest.mark.parametrize("name", list_method_names("models"))
def test_model_is_differentiable_and_exportable(name):
    windows = make_windows(8, 0)[0]
    network = build_network(name, SHAPE, 3).eval().requires_grad_(False)
    network.optimize_for_inference()
    inputs = to_tensor(windows).requires_grad_()
    detector = build_detector("noifi", {}, network, build_sampler("unet", SHAPE, {}))
    detector.fit(FitData(windows, windows, np.random.default_rng(0)))

    with autocast_bf16():
        (gradient,) = torch.autograd.grad(network(inputs)[:, 0].sum(), inputs)

    assert gradient.isfinite().all() and gradient.abs().sum() > 0
    assert all(feature_map.ndim == 4 for feature_map in network.read(*scale(inputs)).maps)
    # The export raises if the ONNX scores or labels differ from PyTorch's.
    assert export_artifacts(detector, windows)["graph.onnx"]


def test_trained_network_records_validated_options_with_defaults():
    windows, labels = make_windows(4, 0)
    split = Split(windows, labels, np.arange(4), np.ones(4, bool))
    dataset = SimpleNamespace(shape=SHAPE, classes=CLASSES, split=lambda name: split)
    config = TrainingConfig(
        role="target",
        name="simplevitfi",
        options={"epochs": "1"},
        front_end="none",
        schedule=Schedule(epochs=1, batch=4, rate=0.01),
        robust_options=None,
        seed=0,
    )

    options = train_network(dataset, config).options

    assert options["epochs"] == 1 and options["positions"] == "learnable"
