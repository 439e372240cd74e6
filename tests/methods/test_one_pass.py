"""`noifi-one-pass`, beyond the contract that every detector fulfils."""

import numpy as np
import pytest
import torch

from noifi.detectors.fitting import fit_detector
from noifi.detectors.noifi_one_pass import _draw_white_noise
from noifi.noise import add_benign_noise


def test_score_is_deterministic_and_takes_one_classifier_pass(get_fitted_detector, trained_classifier_data):
    detector = get_fitted_detector("noifi-one-pass")
    windows = trained_classifier_data.windows[:6]
    batch_sizes = []

    with detector.classifier.head.register_forward_hook(
        lambda _, inputs, __: batch_sizes.append(len(inputs[0]))
    ):
        scores = detector.compute_scores(windows, None)

    assert batch_sizes == [6]
    np.testing.assert_array_equal(scores, detector.compute_scores(windows, None))


def test_moments_predict_permuted_features_of_held_out_windows(get_fitted_detector, trained_classifier_data):
    detector = get_fitted_detector("noifi-one-pass")

    with torch.no_grad():
        moments, _, features = detector._simulate_batch(
            trained_classifier_data.windows, np.random.default_rng(1)
        )
        errors = features - detector._expand_moments(moments) @ detector.coefficients

    assert errors.var(0).sum() < 0.7 * features.var(0).sum()


def test_clipping_suppresses_impulses(get_fitted_detector, trained_classifier_data):
    clipped = get_fitted_detector("noifi-one-pass")
    data = trained_classifier_data
    options = {"clip": None}
    unclipped = fit_detector(
        "noifi-one-pass", data.classifier, data.training, 0, options=options, sampler=clipped.sampler
    )
    impulses = add_benign_noise("impulse", data.windows, np.random.default_rng(0))

    assert (
        np.median(clipped.compute_scores(impulses, None))
        < np.median(unclipped.compute_scores(impulses, None)) / 2
    )


@pytest.mark.parametrize("name", ["noifi", "noifi-paper"])
def test_scaled_residual_makes_score_independent_of_noise_strength(
    get_fitted_detector, trained_classifier_data, name
):
    data = trained_classifier_data
    options = {"scale_residual": True, "noise_floor": 0}
    detector = fit_detector(
        name, data.classifier, data.training, 0, options=options, sampler=get_fitted_detector(name).sampler
    )
    windows = torch.tensor(data.windows[:4])
    noise = torch.randn(windows.shape, generator=torch.Generator().manual_seed(0))
    draws = torch.tensor(detector.draws.sample_for_windows(data.windows[:4], 0))

    weak, strong = (detector.score_perturbation(windows, strength * noise, draws) for strength in (0.01, 0.1))

    torch.testing.assert_close(weak, strong, rtol=1e-3, atol=1e-3)


def test_fitting_noise_covers_sparse_and_skewed_distributions():
    """An attack on zero-padded rows is clamped there, so its permuted control is sparse and skewed."""
    rng = np.random.default_rng(0)
    samples = np.stack([_draw_white_noise((4000,), rng) for _ in range(200)])
    samples = samples[samples.any(1)]

    assert ((samples == 0).mean(1) > 0.3).any()
    assert (np.sign(samples).mean(1) > 0.2).any()
