import numpy as np
import pytest
import torch

from noifi.compute.scaling import apply_perturbation
from noifi.core.errors import NoifiError
from noifi.noise import (
    NOISE_FUNCTIONS,
    add_benign_noise,
    apply_perturbation_numpy,
    make_coloured_control,
    make_permuted_control,
    resolve_noise_types,
)

WINDOW = np.random.default_rng(0).uniform(10, 30, (1, 1, 100, 200)).astype(np.float32)


def make_noisy_window(noise_type):
    return add_benign_noise(noise_type, WINDOW, np.random.default_rng(1))[0, 0]


def test_noise_types_have_documented_strength():
    clean = WINDOW[0, 0]

    assert (make_noisy_window("gaussian-0.05") - clean).std() == pytest.approx(0.05 * 20, rel=0.03)
    assert (make_noisy_window("impulse") != clean).mean() == pytest.approx(0.01, abs=0.003)
    assert (make_noisy_window("burst") != clean).mean() == pytest.approx(0.01, abs=0.002)
    assert np.abs(make_noisy_window("burst") - clean).max() <= 10
    assert (np.diff(make_noisy_window("lost-packets")) == 0).all(0).sum() in (9, 10)
    assert (make_noisy_window("dead-subcarriers") == 0).all(1).sum() == 5
    for noise_type in "gain-step", "gain-drift":
        decibels = np.abs(20 * np.log10(make_noisy_window(noise_type) / clean))
        assert (decibels[0, 0], decibels[0, -1]) == pytest.approx((0, 3), abs=1e-4)


def test_radio_noise_types_have_documented_strength():
    clean = WINDOW[0, 0]
    weak_antenna = add_benign_noise("antenna-gain", WINDOW, np.random.default_rng(1), antennas=4)[0, 0]

    step_decibels = np.abs(20 * np.log10(make_noisy_window("gain-step-6db") / clean))
    antenna_decibels = 20 * np.log10(weak_antenna / clean).reshape(4, -1).mean(1)

    assert (step_decibels[0, 0], step_decibels[0, -1]) == pytest.approx((0, 6), abs=1e-4)
    assert sorted(antenna_decibels) == pytest.approx([-3, 0, 0, 0], abs=1e-4)
    assert (np.diff(make_noisy_window("repeated-packets")) == 0).all(0).mean() == pytest.approx(0.2, abs=0.07)


@pytest.mark.parametrize("noise_type", NOISE_FUNCTIONS)
def test_benign_noise_keeps_amplitudes_non_negative(noise_type):
    assert add_benign_noise(noise_type, WINDOW - WINDOW.min(), np.random.default_rng(1)).min() >= 0


@pytest.mark.parametrize("offset", [0, -15])
def test_controls_obey_the_same_lower_bound_as_attacks(offset):
    windows = WINDOW - WINDOW.min() + offset
    perturbations = np.random.default_rng(2).uniform(-0.1, 0.1, WINDOW.shape).astype(np.float32)

    attacked = apply_perturbation(torch.tensor(windows), torch.tensor(perturbations))

    np.testing.assert_allclose(apply_perturbation_numpy(windows, perturbations), attacked, atol=1e-5)


def test_matched_controls_preserve_histogram_or_spectrum():
    rng = np.random.default_rng(0)
    perturbation = np.sign(rng.standard_normal((1, 10, 21)).cumsum(2)).astype(np.float32)

    permuted_control = make_permuted_control(perturbation, rng)
    coloured_control = make_coloured_control(perturbation, rng)

    np.testing.assert_array_equal(np.sort(permuted_control, None), np.sort(perturbation, None))
    np.testing.assert_allclose(
        np.abs(np.fft.fft2(coloured_control)), np.abs(np.fft.fft2(perturbation)), atol=1e-3
    )
    assert (permuted_control != perturbation).any() and np.abs(coloured_control - perturbation).mean() > 0.3


def test_noise_type_groups_are_resolved():
    assert resolve_noise_types(["gaussian", "clean"]) == ["clean", "gaussian-0.02", "gaussian-0.05"]
    assert len(resolve_noise_types("all")) == 13
    with pytest.raises(NoifiError, match=r"calibrate_on.*pink.*allowed: all"):
        resolve_noise_types(["pink"])
