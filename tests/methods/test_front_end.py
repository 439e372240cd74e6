import numpy as np
import pytest
import torch
from tiny import SHAPE, make_windows

from noifi.compute.device import to_tensor
from noifi.compute.scaling import scale
from noifi.core.errors import NoifiError
from noifi.core.methods import list_method_names
from noifi.detectors.fitting import fit_detector
from noifi.guard.export import export_artifacts
from noifi.models.contract import build_network, load_network, save_network
from noifi.models.fine_tuning import load_pretrained_weights
from noifi.models.front_end import Motion, Static
from noifi.models.training import train_classifier
from noifi.samplers.contract import build_sampler

FRONT_ENDS = ("motion", "static")


def apply_motion(windows):
    return Motion(windows.shape[1:]).eval()(*scale(windows))


def test_motion_matches_worked_example():
    # The gain doubles while the subcarriers swap, (0.5, 1.5) to (1.5, 0.5): a mean squared difference of 1.
    window = torch.tensor([[[[1.0] * 4 + [6] * 4, [3] * 4 + [2] * 4]]])
    straddles_swap = torch.tensor([[0, 0, 0, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 0, 0, 0]])
    torch.testing.assert_close(apply_motion(window)[0, 0, :2], straddles_swap * np.log1p(1e4).item() / 4)


def test_motion_is_invariant_to_packet_gain_and_static_channel():
    generator = torch.Generator().manual_seed(0)

    def draw_zero_mean(packet_count):
        values = torch.randn(4, 2, 8, packet_count, generator=generator)
        return values - values.mean(2, keepdim=True)

    dynamic = draw_zero_mean(40)
    first_static = draw_zero_mean(1)
    second_static = draw_zero_mean(1)
    gains = 0.5 + torch.rand(4, 2, 1, 40, generator=generator)

    expected = apply_motion(20 + 3 * first_static + dynamic)

    assert expected.std() > 0.1
    torch.testing.assert_close(
        apply_motion(gains * (20 + 3 * second_static + dynamic)), expected, atol=1e-4, rtol=0
    )


def test_motion_front_end_generalizes_to_new_environment():
    def add_static_channel(windows, labels, seed):
        """Add a static response per class, which predicts the label only within one `seed`."""
        responses = np.random.default_rng(seed).standard_normal((3, *SHAPE[:2], 1), np.float32)
        return windows + 2 * responses[labels]

    train_windows, train_labels = make_windows(96, 0)
    test_windows, test_labels = make_windows(60, 1)
    train_windows = add_static_channel(train_windows, train_labels, 0)
    test_windows = add_static_channel(test_windows, test_labels, 1)

    def measure_accuracy(front_end):
        torch.manual_seed(0)
        network = build_network("cnn-small", SHAPE, 3, front_end=front_end)
        rng = np.random.default_rng(0)
        train_classifier(
            network, train_windows, train_labels, rng, epochs=10, batch_size=16, learning_rate=3e-3
        )
        return np.mean(network.predict(test_windows) == test_labels)

    assert measure_accuracy("none") < 0.7 < 0.9 < measure_accuracy("motion")


def test_static_whitens_over_all_training_batches_and_freezes_in_eval_mode():
    generator = torch.Generator().manual_seed(0)
    mixing = torch.eye(6) + 0.9
    windows = 20 + mixing @ torch.randn(200, 1, 6, 8, generator=generator)
    layer = Static((1, 6, 8))
    for batch in windows.split(16):
        layer(*scale(batch))
    layer.eval()(*scale(5 * windows))

    whitened = 4 * layer(*scale(windows)).flatten(1)

    torch.testing.assert_close(whitened.T @ whitened / 200, torch.eye(6), atol=1e-3, rtol=0)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize("name", [name for name in list_method_names("models") if name != "resnet-34"])
def test_model_with_front_end_round_trips_through_save(name, front_end, tmp_path):
    torch.manual_seed(0)
    network = build_network(name, (2, 5, 67), 4, front_end=front_end)
    windows = to_tensor(np.random.default_rng(0).random((16, 2, 5, 67), np.float32))
    network(windows)
    save_network(tmp_path / "model", name, network.eval())

    restored = load_network(tmp_path / "model")

    assert restored.shape == (2, 5, 67)
    torch.testing.assert_close(restored(windows), network(windows), atol=1e-4, rtol=1e-4)
    normalized_windows, scaling = scale(windows)
    output = restored.read(torch.cat([normalized_windows, normalized_windows]), scaling)
    torch.testing.assert_close(restored.head(output.features)[16:], restored(windows), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_front_end_is_differentiable_and_exportable(front_end):
    windows = make_windows(40, 0)[0]
    network = build_network("cnn-small", SHAPE, 3, front_end=front_end)
    network(to_tensor(windows))
    network.eval().requires_grad_(False).optimize_for_inference()
    zero_packet_windows = to_tensor(windows * (np.arange(SHAPE[2]) != 5)).requires_grad_()

    (gradient,) = torch.autograd.grad(network(zero_packet_windows)[:, 0].sum(), zero_packet_windows)

    assert gradient.isfinite().all() and gradient.abs().sum() > 0
    detector = fit_detector("noifi", network, windows, 0, sampler=build_sampler("unet", SHAPE, {}))
    # The export raises if the ONNX scores or labels differ from PyTorch's.
    assert export_artifacts(detector, windows[:8])["graph.onnx"]


def test_fine_tuning_requires_same_front_end(tmp_path):
    pretrained = build_network("lenet", SHAPE, 3, front_end="motion")
    save_network(tmp_path / "model", "lenet", pretrained)
    network = build_network("lenet", SHAPE, 5, front_end="motion")

    load_pretrained_weights(network, tmp_path / "model")

    assert torch.equal(network.hidden[1].weight, pretrained.hidden[1].weight)
    with pytest.raises(NoifiError, match="is a LeNet with the motion front end"):
        load_pretrained_weights(build_network("lenet", SHAPE, 3), tmp_path / "model")
    with pytest.raises(
        NoifiError, match=r"front_end: unknown name 'moton' \(allowed: none, motion, static\)"
    ):
        build_network("lenet", SHAPE, 3, front_end="moton")
