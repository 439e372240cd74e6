"""Contract tests, parametrized over every module in src/noifi/detectors, including newly added ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import make_windows

from noifi.attacks.pgd import pgd
from noifi.attacks.smallest import smallest
from noifi.compute.device import to_tensor
from noifi.core.methods import list_method_names
from noifi.detectors.contract import deserialize_detector, serialize_detector
from noifi.guard.export import export_artifacts
from noifi.noise import apply_perturbation_numpy, make_matched_controls

MIN_AUROC = 0.7
parametrize_detectors = pytest.mark.parametrize("name", list_method_names("detectors"))


@parametrize_detectors
def test_score_is_finite_and_batch_independent(name, get_fitted_detector, trained_classifier_data):
    detector = get_fitted_detector(name)
    windows = trained_classifier_data.windows[:6]
    initial_state = {key: value.clone() for key, value in detector.state_dict().items()}

    batch_scores = detector.compute_scores(windows, seed=3)
    individual_scores = [detector.compute_scores(window[None], seed=3)[0] for window in windows]

    assert batch_scores.shape == (6,) and np.isfinite(batch_scores).all()
    np.testing.assert_allclose(individual_scores, batch_scores, rtol=2e-3, atol=2e-3)
    assert all(torch.equal(value, initial_state[key]) for key, value in detector.state_dict().items())


@parametrize_detectors
def test_score_has_finite_nonzero_gradient(name, get_fitted_detector, trained_classifier_data):
    detector = get_fitted_detector(name)
    if not detector.differentiable:
        pytest.skip("the detector sets differentiable = False")
    windows = to_tensor(trained_classifier_data.windows[:4]).requires_grad_()
    draws = to_tensor(detector.draws.sample_values(np.random.default_rng(0), 4))

    scores = detector.score(windows, draws)
    assert scores.requires_grad, "keep `score` differentiable, or set `differentiable = False`"
    (gradient,) = torch.autograd.grad(scores.sum(), windows)

    assert gradient.isfinite().all() and gradient.abs().sum() > 0


@parametrize_detectors
def test_false_alarm_rate_matches_target_on_exchangeable_windows(name, get_fitted_detector):
    detector = get_fitted_detector(name)
    calibration = detector.calibrate({"clean": make_windows(400, 10)[0]}, false_alarm_rate=0.1, seed=0)

    false_alarm_rate = calibration.flag_scores(
        detector.compute_scores(make_windows(600, 11)[0], seed=0)
    ).mean()

    # Three standard errors of the calibration and test samples combined.
    assert 0.04 <= false_alarm_rate <= 0.16


@parametrize_detectors
def test_serialization_preserves_scores(name, get_fitted_detector, trained_classifier_data):
    """Fails if `fit` stores state in a plain attribute: only parameters and buffers are serialized."""
    restored = deserialize_detector(
        serialize_detector(get_fitted_detector(name)), trained_classifier_data.classifier
    )

    np.testing.assert_allclose(
        restored.compute_scores(trained_classifier_data.windows, 0),
        get_fitted_detector(name).compute_scores(trained_classifier_data.windows, 0),
        atol=1e-4,
    )


@parametrize_detectors
def test_export_succeeds_only_if_exportable(name, get_fitted_detector, trained_classifier_data):
    if not get_fitted_detector(name).exportable:
        with pytest.raises(ValueError, match=f"{name}.*pipeline only"):
            export_artifacts(get_fitted_detector(name), trained_classifier_data.windows[:4])
    else:
        # The export compares its scores and labels with PyTorch's, and raises if they differ.
        assert export_artifacts(get_fitted_detector(name), trained_classifier_data.windows[:4])["graph.onnx"]


@pytest.mark.parametrize("name", ["noifi", "noifi-plus", "noisec"])
def test_pgd_scores_higher_than_permuted_control(name, get_fitted_detector, job, trained_classifier_data):
    job = replace(job, windows=trained_classifier_data.windows, labels=trained_classifier_data.labels)
    perturbations = pgd(job)
    permuted_controls = make_matched_controls("permuted", perturbations, job.rng)

    attacked_scores, control_scores = (
        get_fitted_detector(name).compute_scores(apply_perturbation_numpy(job.windows, noise), 0)
        for noise in (perturbations, permuted_controls)
    )

    assert (attacked_scores > control_scores).mean() >= 2 / 3


@parametrize_detectors
def test_at_least_one_attack_reaches_min_auroc(name, get_fitted_detector, job, trained_classifier_data):
    """Fails for a score that has the wrong sign or is independent of the window."""
    job = replace(job, windows=trained_classifier_data.windows, labels=trained_classifier_data.labels)
    clean_scores = get_fitted_detector(name).compute_scores(job.windows, 0)

    scores_by_attack = (
        get_fitted_detector(name).compute_scores(apply_perturbation_numpy(job.windows, attack(job)), 0)
        for attack in (pgd, smallest)
    )

    assert max((scores[:, None] > clean_scores).mean() for scores in scores_by_attack) >= MIN_AUROC
