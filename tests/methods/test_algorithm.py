"""Worked examples for Algorithm 1, its outlier scores, the samplers and the models."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import fft, ndimage
from tiny import SHAPE, make_windows

from noifi.attacks.hardening import harden_classifier
from noifi.attacks.pgd import pgd
from noifi.attacks.suite import evaluate_attack
from noifi.compute import device
from noifi.compute.scaling import scale
from noifi.detectors.contract import build_detector
from noifi.detectors.outliers import compute_outlier_score
from noifi.detectors.plus.channel import split_motion
from noifi.detectors.squeezing import apply_median_filter
from noifi.models.contract import load_network, save_network
from noifi.samplers.contract import build_sampler, fit_sampler

REFERENCES = torch.tensor([[[3.0, 4.0], [0.0, 1.0], [0.0, 2.0], [3.0, 0.0], [0.0, 4.0]]])


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("med", (5 + 1 + 2 + 3 + 4) / 5),
        ("knn", (1 + 2 + 3 + 4) / 4),
        ("kde", -math.log(sum(math.exp(-(distance**2) / 2) for distance in (5, 1, 2, 3, 4)) / 5)),
    ],
)
def test_outlier_scores_match_worked_examples(method, expected):
    assert compute_outlier_score(method, torch.zeros(1, 2), REFERENCES).item() == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("method", ["med", "knn", "kde", "ocsvm"])
@pytest.mark.parametrize("magnitude", [0.01, 10])
def test_outlier_score_increases_with_distance_at_any_scale(method, magnitude):
    generator = torch.Generator().manual_seed(0)
    references = magnitude * torch.randn(1, 5, 512, generator=generator).expand(2, -1, -1)
    points = (
        magnitude * torch.randn(1, 512, generator=generator) * torch.tensor([[1.0], [1.5]])
    ).requires_grad_()

    near_score, far_score = compute_outlier_score(method, points, references)

    assert far_score > near_score
    assert torch.autograd.grad(far_score, points)[0][1].abs().sum() > 0


@pytest.mark.parametrize("permute", ["entries", "packets"])
def test_noifi_follows_algorithm_1(permute, trained_classifier_data):
    sampler = build_sampler("dct", SHAPE, {"share": 0.5}).cpu()
    detector = build_detector(
        "noifi", {"n_rand": 3, "permute": permute}, trained_classifier_data.classifier, sampler
    )
    normalized_windows, scaling = scale(torch.tensor(trained_classifier_data.windows[:1]))
    noise = sampler(normalized_windows)
    permutations = detector.draws.sample_for_windows(trained_classifier_data.windows[:1], 7)[0]
    permuted = [
        noise.flatten()[permutation].view_as(noise) if permute == "entries" else noise[..., permutation]
        for permutation in permutations
    ]

    features, *permuted_features = (
        trained_classifier_data.classifier.read(variant, scaling).features for variant in (noise, *permuted)
    )

    expected = np.mean([(features - reference).norm().item() for reference in permuted_features])
    assert detector.compute_scores(trained_classifier_data.windows[:1], 7)[0] == pytest.approx(
        expected, rel=1e-3
    )


def test_fixed_samplers_match_reference_implementations():
    window = np.random.default_rng(0).random((12, 20)).astype(np.float32)

    def compute_residual(name, **options):
        return build_sampler(name, (1, 12, 20), options).cpu()(torch.tensor(window)[None, None])[0, 0].numpy()

    radius = np.hypot(np.fft.fftfreq(12)[:, None], np.fft.fftfreq(20))
    expected_residual = np.fft.ifft2(np.fft.fft2(window) * (radius >= np.quantile(radius, 0.9))).real
    np.testing.assert_allclose(compute_residual("lpf", share=0.1), expected_residual, atol=1e-5)
    spectrum = fft.dctn(compute_residual("dct", share=0.1), norm="ortho")
    assert (np.abs(spectrum) > 1e-5).sum() == 24
    assert spectrum[-1, -1] == pytest.approx(fft.dctn(window, norm="ortho")[-1, -1], abs=1e-5)
    left, values, right = np.linalg.svd(window, full_matrices=False)
    np.testing.assert_allclose(
        compute_residual("svd", rank=3), left[:, 3:] * values[3:] @ right[3:], atol=1e-5
    )


@pytest.mark.parametrize("bf16", [False, True])
def test_trained_unet_predicts_noise(trained_classifier_data, bf16, monkeypatch):
    monkeypatch.setattr(device, "has_native_bf16", lambda: bf16)
    with device.isolate_torch_state():
        sampler = fit_sampler("unet", {"steps": 100}, trained_classifier_data.training, 0).cpu()
    noise = 0.05 * torch.randn(60, *SHAPE)

    error = sampler(scale(torch.tensor(trained_classifier_data.windows))[0] + noise) - noise

    assert error.std() < 0.8 * noise.std()


def test_median_filter_matches_scipy():
    image = torch.rand(1, 1, 7, 9)

    np.testing.assert_array_equal(
        apply_median_filter(image)[0, 0], ndimage.median_filter(image[0, 0], 3, mode="nearest")
    )


def test_split_motion_removes_gain_changes():
    profile = torch.rand(1, 1, 16, 1)
    gain = 0.5 + torch.rand(1, 1, 1, 32)

    assert split_motion(profile * gain)[1].abs().max() < 1e-4


def test_adversarial_training_reduces_pgd_success_rate(trained_classifier_data, job, tmp_path):
    save_network(tmp_path / "model.safetensors", "cnn-small", trained_classifier_data.classifier)
    network = load_network(tmp_path / "model.safetensors", trainable=True)
    harden_classifier(
        network, *make_windows(240, 0), job.rng, eps=0.015, epochs=8, steps=2, batch=16, rate=3e-3
    )
    baseline_job = replace(
        job, windows=trained_classifier_data.windows, labels=trained_classifier_data.labels, eps=0.015
    )
    hardened_job = replace(baseline_job, classifier=network)

    hardened_success_rate, baseline_success_rate = (
        evaluate_attack(attack_job, np.arange(60), pgd(attack_job))["fooled"].mean()
        for attack_job in (hardened_job, baseline_job)
    )
    assert hardened_success_rate < baseline_success_rate - 0.1
