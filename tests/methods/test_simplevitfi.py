"""SimpleViTFi and its baselines, fine-tuning, and detector behaviour on a transformer."""

import numpy as np
import pytest
import torch
from tiny import SHAPE, make_windows

from noifi.attacks.loop import anywhere, fool
from noifi.compute.device import to_tensor
from noifi.core.errors import NoifiError
from noifi.data.dataset import Split
from noifi.detectors.contract import FitData, build_detector, deserialize_detector, serialize_detector
from noifi.detectors.plus.high_frequency import detect_patch_period
from noifi.models.contract import build_network, save_network
from noifi.models.fine_tuning import load_pretrained_weights, subsample_per_class
from noifi.models.training import fit_network
from noifi.samplers.contract import fit_sampler


def count_parameters(name, shape, classes, **options):
    return sum(tensor.numel() for tensor in build_network(name, shape, classes, options).parameters())


def make_split(count, seed):
    return Split(*make_windows(count, seed), np.arange(count), np.ones(count, bool))


def train_network(network, training, validation):
    return fit_network(network, training, validation, np.random.default_rng(0), epochs=2, batch=16, rate=1e-3)


@pytest.fixture(scope="module")
def transformer():
    torch.manual_seed(0)
    network = build_network("simplevitfi", SHAPE, 3, {"epochs": 2})
    train_network(network, make_split(64, 0), make_split(16, 1))
    return network


def test_parameter_count_matches_paper_with_eleven_classes_and_per_packet_positions():
    assert count_parameters("simplevitfi", (4, 242, 2000), 10) == 958_258
    assert count_parameters("simplevitfi", (4, 242, 2000), 11) + (2000 - 100) * 64 == 1_079_923
    assert count_parameters("simplevitfi", (4, 242, 2000), 10, positions="sincos") == 958_258 - 100 * 64


def test_resnet_parameter_counts_match_published_values():
    assert count_parameters("resnet-18", (3, 224, 224), 1000) == 11_689_512
    assert count_parameters("resnet-34", (3, 224, 224), 1000) == 21_797_672


def test_patch_spans_all_subcarriers_of_five_downsampled_packets():
    network = build_network("simplevitfi", (4, 242, 2000), 10).eval()
    patches = []
    network.embed.register_forward_pre_hook(lambda _, inputs: patches.append(inputs[0]))
    window = np.zeros((1, 4, 242, 2000), np.float32)
    window[..., 40:60] = 1

    network.predict(window)

    assert patches[0].shape == (1, 100, 4 * 121 * 5)
    assert patches[0][0].mean(1).tolist() == [0, 0, 1, *[0] * 97]


def test_early_stopping_respects_patience_and_restores_best_epoch():
    training = make_split(48, 0)
    # Class 1 is absent from training, so the validation loss rises and the first epoch stays the best.
    validation = Split(training.windows, np.ones(48, int), training.recordings, training.independent)
    training = training.take(np.flatnonzero(training.labels != 1))
    networks = []
    for epochs in 50, 1:
        torch.manual_seed(0)
        networks.append(build_network("simplevitfi", SHAPE, 3, {"patience": 2, "epochs": epochs}))
        networks[-1].losses = train_network(networks[-1], training, validation)

    assert len(networks[0].losses) == 3 and not networks[0].training
    torch.testing.assert_close(networks[0].state_dict(), networks[1].state_dict())


def test_fine_tuning_loads_all_weights_except_mismatched_output_layer(transformer, tmp_path):
    path = tmp_path / "old.safetensors"
    save_network(path, "simplevitfi", transformer)
    three_class_network = build_network("simplevitfi", SHAPE, 3)
    five_class_network = build_network("simplevitfi", SHAPE, 5)

    for network in three_class_network, five_class_network:
        load_pretrained_weights(network, path)

    torch.testing.assert_close(three_class_network.state_dict(), transformer.state_dict())
    torch.testing.assert_close(five_class_network.layers.state_dict(), transformer.layers.state_dict())
    with pytest.raises(NoifiError, match=r"start_from: .*old.safetensors is a SimpleViTFi .* is a LeNet"):
        load_pretrained_weights(build_network("lenet", SHAPE, 3), path)
    path.write_bytes(b"not a model")
    with pytest.raises(NoifiError, match="is not a classifier"):
        load_pretrained_weights(three_class_network, path)


def test_subsample_has_equal_count_per_class():
    subsample = subsample_per_class(make_split(30, 0), 4, np.random.default_rng(0))

    assert np.bincount(subsample.labels).tolist() == [4, 4, 4]


def test_noifi_dithers_only_when_classifier_is_scale_invariant(
    transformer, trained_classifier_data, get_fitted_detector
):
    sampler = fit_sampler("unet", {"steps": 20}, trained_classifier_data.training, 0)
    detector = build_detector("noifi", {}, transformer, sampler)

    detector.fit(
        FitData(trained_classifier_data.training, trained_classifier_data.windows, np.random.default_rng(0))
    )

    assert detector.dither.std() > 0 and get_fitted_detector("noifi").dither == 0
    restored = deserialize_detector(serialize_detector(detector), transformer)
    np.testing.assert_allclose(
        restored.compute_scores(trained_classifier_data.windows, 0),
        detector.compute_scores(trained_classifier_data.windows, 0),
        atol=1e-4,
    )


def test_perturbation_reveals_patch_period_of_transformer_but_not_cnn(transformer, trained_classifier_data):
    windows = to_tensor(trained_classifier_data.windows[:24])
    periods = [
        detect_patch_period(fool(model, windows, model(windows).argmax(1), anywhere(windows, 0.05), 1))
        for model in (transformer, trained_classifier_data.classifier)
    ]

    assert periods == [5, None]
