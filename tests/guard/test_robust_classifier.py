"""The robust classifier (second opinion), the dispute rule, and the joint attack on a guard."""

import numpy as np
import pytest
import torch
from tiny import SHAPE

from noifi.adaptive.combined_detector import CombinedDetector
from noifi.adaptive.contract import Siege
from noifi.adaptive.joint import joint
from noifi.attacks.loop import anywhere, fool
from noifi.attacks.robust_training import train_robust_classifier
from noifi.compute.batches import map_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import apply_perturbation, scale
from noifi.compute.weights import deserialize_weights, serialize_weights
from noifi.detectors.contract import Detector
from noifi.guard.disagreement import compute_disagreement_margins, compute_dispute_threshold
from noifi.guard.robust_classifier import (
    deserialize_robust_classifier,
    fit_robust_classifier,
    serialize_robust_classifier,
)
from noifi.models.contract import build_network
from noifi.samplers.contract import Sampler


class RoughnessDetector(Detector):
    def score(self, windows, draws):
        return 100 * scale(windows)[0].diff(n=2).abs().mean((1, 2, 3))


@pytest.fixture(scope="module")
def robust_classifier(trained_classifier_data):
    return fit_robust_classifier(
        trained_classifier_data.classifier, trained_classifier_data.training, 0, epochs=60, eps=0.01
    )


@pytest.fixture(scope="module")
def combined_detector(trained_classifier_data, robust_classifier):
    detector = RoughnessDetector(trained_classifier_data.classifier, Sampler(SHAPE))
    return CombinedDetector(
        detector,
        2 * float(detector.compute_scores(trained_classifier_data.windows, 0).max()),
        robust_classifier,
        0.0,
    )


def train_robust_network(windows, labels, class_count, **options):
    torch.manual_seed(0)
    network = build_network("second-opinion", windows.shape[1:], class_count)
    train_robust_classifier(network, windows, labels, np.random.default_rng(0), **options)
    return network


def attack_combined_detector(combined_detector, trained_classifier_data, eps):
    windows = to_tensor(trained_classifier_data.windows[:9])
    labels = to_tensor(trained_classifier_data.labels[:9])
    outcome = joint(Siege(combined_detector, windows, labels, eps, 30, 1, 1, -0.01, np.random.default_rng(0)))
    return apply_perturbation(windows, outcome.perturbation).cpu().numpy(), outcome.done_at.cpu().numpy()


def test_view_is_lipschitz_in_linf_norm():
    network = build_network("second-opinion", (3, 30, 50), 2)
    normalized_windows = to_tensor(np.random.default_rng(0).random((4, 3, 30, 50), np.float32)) / 100
    alternating_signs = to_tensor(np.float32([1, -1] * 25))

    for change in (0.1, 0.1 * alternating_signs):
        assert (
            0.09
            < (network.compute_view(normalized_windows + change) - network.compute_view(normalized_windows))
            .abs()
            .max()
            <= 0.1 + 1e-6
        )


def test_robust_training_ignores_non_robust_feature():
    rng = np.random.default_rng(0)
    labels = np.arange(192) % 2
    label_signs = (2 * labels - 1).reshape(-1, 1, 1, 1)
    windows = np.linspace(1, 2, 64)[:, None] + rng.normal(0, 0.002, (192, 1, 64, 16))
    windows[:, :, 1:-1] += 0.03 * label_signs * rng.choice((-1, 1), (62, 1))
    windows[:, :, 32:33] += 0.2 * label_signs
    windows = windows.astype(np.float32)
    clean = to_tensor(windows[:32])
    expected_labels = to_tensor(labels[:32])

    def compute_robust_accuracy(eps):
        network = train_robust_network(windows, labels, 2, epochs=40, eps=eps)
        attacked = apply_perturbation(clean, fool(network, clean, expected_labels, anywhere(clean, 0.06), 10))
        return (network(attacked).argmax(1) == expected_labels).float().mean()

    assert compute_robust_accuracy(1e-6) < 0.5 < 0.9 < compute_robust_accuracy(0.08)


def test_robust_training_learns_low_amplitude_high_frequency_label():
    rng = np.random.default_rng(0)
    labels = np.arange(288) % 3
    # Each period divides 16 packets, so no block mean depends on the label.
    periods = np.array([4, 8, 16])[labels].reshape(-1, 1, 1, 1)
    ripple = np.sin(2 * np.pi * (np.arange(256) / periods + rng.random((288, 1, 12, 1))))
    static_responses = rng.permuted(np.tile(np.linspace(10, 30, 12), (288, 1)), axis=1)[:, None, :, None]
    windows = (static_responses + 0.6 * ripple).astype(np.float32)

    network = train_robust_network(windows[:192], labels[:192], 3)

    assert not network.uses_prototypes
    assert (network.predict(windows[192:]) == labels[192:]).mean() > 0.9


def test_robust_classifier_matches_model_under_gain_and_offset(trained_classifier_data, robust_classifier):
    labels = trained_classifier_data.classifier.predict(trained_classifier_data.windows)

    for windows in (trained_classifier_data.windows, trained_classifier_data.windows / 1000 - 0.03):
        assert (robust_classifier.predict(windows) == labels).mean() > 0.9


def test_fit_is_deterministic_on_few_single_class_windows(trained_classifier_data):
    initial_rng_state = torch.get_rng_state()
    first, repeated, other_seed = (
        serialize_robust_classifier(
            fit_robust_classifier(
                trained_classifier_data.classifier, trained_classifier_data.training[:9:3], seed, epochs=2
            )
        )
        for seed in (0, 0, 1)
    )

    assert first == repeated != other_seed
    assert np.isfinite(
        map_windows(deserialize_robust_classifier(first), trained_classifier_data.windows).cpu().numpy()
    ).all()
    assert torch.equal(initial_rng_state, torch.get_rng_state())


def test_deserialization_round_trips_and_rejects_missing_tensor(trained_classifier_data, robust_classifier):
    content = serialize_robust_classifier(robust_classifier)
    tensors, metadata = deserialize_weights(content)
    del tensors["radii"]

    restored = deserialize_robust_classifier(content)

    assert torch.equal(
        map_windows(restored, trained_classifier_data.windows),
        map_windows(robust_classifier, trained_classifier_data.windows),
    )
    with pytest.raises(RuntimeError, match="radii"):
        deserialize_robust_classifier(serialize_weights(tensors, metadata))


def test_disagreement_margin_is_best_other_logit_minus_label_logit():
    assert compute_disagreement_margins(np.array([[3.0, 1, 0], [3, 1, 0]]), np.array([0, 2])).tolist() == [
        -2,
        3,
    ]


@pytest.mark.parametrize("calibration_count", [19, 300])
def test_random_classifier_disputes_ten_percent_of_held_out_windows(calibration_count):
    rng = np.random.default_rng(0)

    def sample_margins(count):
        return compute_disagreement_margins(rng.normal(size=(count, 16)), rng.integers(16, size=count))

    dispute_rates = []
    for _ in range(400):
        threshold = compute_dispute_threshold(sample_margins(calibration_count))
        dispute_rates.append((sample_margins(200) > threshold).mean())

    # The standard error is below 0.004. A fixed margin threshold would dispute over 95% of these windows.
    assert np.mean(dispute_rates) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("calibration_count", "expected"), [(1, 1), (5, 5), (19, 18), (300, 271)])
def test_dispute_threshold_has_split_conformal_rank(calibration_count, expected):
    margins = np.arange(calibration_count, 0, -1.0)

    assert compute_dispute_threshold(margins) == expected


def test_confident_classifier_threshold_disputes_only_small_margins():
    assert -5 < compute_dispute_threshold(np.linspace(-9, -5, 300)) < 0


def test_combined_score_is_maximum_of_detector_and_dispute_terms(trained_classifier_data, robust_classifier):
    logits = map_windows(robust_classifier, trained_classifier_data.windows).cpu().numpy()
    margins = compute_disagreement_margins(
        logits, trained_classifier_data.classifier.predict(trained_classifier_data.windows)
    )
    detector = RoughnessDetector(trained_classifier_data.classifier, Sampler(SHAPE))
    detector_scores = detector.compute_scores(trained_classifier_data.windows, 0)

    # A threshold of -50 makes its term the maximum for every window.
    dispute_dominated = CombinedDetector(detector, 50.0, robust_classifier, -50.0)
    detector_dominated = CombinedDetector(detector, -50.0, robust_classifier, 0.0)

    np.testing.assert_allclose(
        dispute_dominated.compute_scores(trained_classifier_data.windows, 0), margins + 50, 1e-5
    )
    np.testing.assert_allclose(
        detector_dominated.compute_scores(trained_classifier_data.windows, 0), detector_scores + 50, 1e-5
    )


def test_joint_attack_misclassifies_and_evades_detection(trained_classifier_data, combined_detector):
    attacked, success_steps = attack_combined_detector(combined_detector, trained_classifier_data, 0.05)
    evaded = (combined_detector.compute_scores(attacked, 0) <= 0) & (
        trained_classifier_data.classifier.predict(attacked) != trained_classifier_data.labels[:9]
    )

    assert evaded.mean() > 0.8
    assert evaded[success_steps >= 0].all()


def test_joint_attack_skips_classifier_when_robust_classifier_is_unbroken(
    trained_classifier_data, combined_detector
):
    forward_calls = []
    with trained_classifier_data.classifier.register_forward_hook(lambda *_: forward_calls.append(1)):
        _, success_steps = attack_combined_detector(combined_detector, trained_classifier_data, 0.0005)

    assert not forward_calls and (success_steps < 0).all()
