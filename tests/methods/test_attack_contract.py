"""Contract tests for every method in src/noifi/attacks and src/noifi/adaptive."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import CLASSES, SHAPE, make_windows
from torch.nn.functional import cross_entropy

from noifi.adaptive.suite import AdaptiveAttackConfig, Defence, plan_adaptive_attacks, run_adaptive_attack
from noifi.attacks.contract import Attack
from noifi.attacks.libraries import from_library
from noifi.attacks.suite import plan_attacks, run_attack
from noifi.compute import device
from noifi.compute.batches import map_windows
from noifi.core.errors import NoifiError
from noifi.core.methods import list_method_names
from noifi.guard.layout import Layout
from noifi.guard.wrapping import WrappedModel
from noifi.models.contract import Classifier, build_network, compute_margin
from noifi.noise import apply_perturbation_numpy, make_matched_controls

FAST_OPTIONS = {
    "uap": {"windows": 30, "passes": 2},
    "square": {"queries": 60},
    "hopskipjump": {"iterations": 2, "queries": 30},
    "cw": {"steps": 20},
    "shifted-universal": {"steps": 60},
    "autoattack": {"steps": 10, "queries": 20},
}
# These have no effect on a model that normalizes its input.
AFFINE_ATTACKS = ("gain", "offset")
# `lookalike` requires a model that depends on the static channel response.
SEPARATELY_TESTED_ATTACKS = (*AFFINE_ATTACKS, "lookalike")


def make_plan(name, **options):
    (plan,) = plan_attacks({name: {**FAST_OPTIONS.get(name, {}), **options}})
    return plan


def run_named_attack(name, job, eps=0.05, window_count=6, **options):
    return next(run_attack(make_plan(name, **options), job, np.arange(window_count), None, [eps], seed=0))


def is_stronger_than_permuted_controls(job, perturbations):
    """Return whether `perturbations` cause a misclassification and lower the mean logit margin.

    The mean margin must be more than 3 standard deviations below that of 20 permuted controls.
    """
    windows = job.windows[: len(perturbations)]
    labels = torch.tensor(job.labels[: len(perturbations)])

    def compute_perturbed_margins(noise):
        return compute_margin(
            map_windows(job.classifier, apply_perturbation_numpy(windows, noise)).cpu(), labels
        ).numpy()

    rng = np.random.default_rng(0)
    attack_margins = compute_perturbed_margins(perturbations)
    controls = [make_matched_controls("permuted", perturbations, rng) for _ in range(20)]
    control_means = np.array([compute_perturbed_margins(control) for control in controls]).mean(1)
    threshold = control_means.mean() - 3 * control_means.std()
    return (attack_margins < 0).any() and attack_margins.mean() < threshold


@pytest.mark.parametrize(
    "name", [name for name in list_method_names("attacks") if name not in SEPARATELY_TESTED_ATTACKS]
)
def test_attack_outperforms_permuted_controls_and_is_deterministic(name, job, trained_classifier_data):
    if name == "shifted-universal":  # It fails on entire classes, so significance requires more windows.
        job = replace(job, windows=trained_classifier_data.windows, labels=trained_classifier_data.labels)
    # Weak attacks need eps=0.1, but at that budget even random noise affects this small model.
    for eps in 0.05, 0.1:
        _, perturbations = run_named_attack(name, job, eps=eps, window_count=len(job.windows))
        is_stronger = is_stronger_than_permuted_controls(job, perturbations)
        if is_stronger:
            break
    _, repeated_perturbations = run_named_attack(name, job, eps=eps, window_count=len(job.windows))

    assert is_stronger and perturbations.shape == job.windows.shape
    np.testing.assert_array_equal(repeated_perturbations, perturbations)


@pytest.mark.parametrize("eps", [0.01, 0.05])
@pytest.mark.parametrize("name", list_method_names("attacks"))
def test_raw_perturbation_is_within_budget(name, eps, job):
    plan = make_plan(name)

    # Call `perturb` directly: `Attack.run` would raise before the assertion, and it clips the result.
    perturbations = plan.attack.perturb(replace(job.take(slice(3)), eps=eps), **plan.options)

    assert perturbations.shape == job.windows[:3].shape
    if plan.attack.norm == "linf":
        assert np.abs(perturbations).max() <= eps + 1e-6
    else:
        assert np.sqrt(np.square(perturbations).mean((1, 2, 3))).max() <= eps + 1e-6


def test_random_signs_do_not_outperform_permuted_controls(job):
    for seed in range(10):
        noise = 0.1 * np.random.default_rng(seed).choice((-1, 1), job.windows[:9].shape)

        assert not is_stronger_than_permuted_controls(job, noise)


@pytest.mark.parametrize("name", AFFINE_ATTACKS)
def test_affine_attack_finds_minimum_mean_shift(name, job):
    class MeanAmplitudeClassifier(Classifier):
        def forward(self, windows):
            mean_shift = windows.mean((1, 2, 3)) - job.windows[0].mean()
            return torch.stack([torch.zeros_like(mean_shift), mean_shift - 0.4, -mean_shift - 0.2], 1)

    job = replace(job, classifier=MeanAmplitudeClassifier())

    outcomes, perturbations = run_named_attack(name, job, window_count=1)

    assert outcomes["predicted"].tolist() == [2]
    assert (
        apply_perturbation_numpy(job.windows[:1], perturbations) - job.windows[:1]
    ).mean() == pytest.approx(-0.21, abs=0.01)


@pytest.mark.parametrize(
    ("rank", "expected_label", "expected_shift"), [(1, 1, 0.03), (2, 2, -0.05), (3, 0, 0)]
)
def test_lookalike_selects_successful_class_shift_by_rank(job, rank, expected_label, expected_shift):
    class StaticResponseClassifier(Classifier):
        def forward(self, windows):
            return -(windows[:, 0, 2].mean(1, keepdim=True) - windows.new_tensor([0.5, 0.53, 0.42])).abs()

    # One window per class. Subcarriers 0 and 1 fix the range to [0, 1], and subcarrier 2 encodes the class.
    class_windows = np.full((3, *job.windows.shape[1:]), 0.5, np.float32)
    class_windows[:, :, 0] = 0
    class_windows[:, :, 1] = 1
    class_windows[1, :, 2] = 0.53
    class_windows[2, :, 2] = 0.42
    job = replace(
        job,
        classifier=StaticResponseClassifier(),
        windows=class_windows[:1],
        labels=job.labels[:1],
        training_windows=class_windows,
    )

    outcomes, perturbations = run_named_attack("lookalike", job, window_count=1, rank=rank)

    assert outcomes["predicted"].tolist() == [expected_label]
    np.testing.assert_allclose(perturbations[0, 0, 2], expected_shift, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"norm": "l2"}])
def test_minimum_norm_attack_succeeds_and_fails_when_scaled_down(job, options):
    outcomes, perturbations = run_named_attack("smallest", job, eps=0.2, window_count=12, **options)

    assert outcomes["fooled"].all() and outcomes["linf"].median() < 0.1
    assert (
        job.classifier.predict(apply_perturbation_numpy(job.windows, 0.9 * perturbations)) == job.labels
    ).all()


@pytest.mark.parametrize("name", ["fgsm", "smooth", "static", "masked", "shifted-universal", "smallest"])
def test_perturbed_amplitudes_are_non_negative(name, job):
    job = replace(job, windows=job.windows - job.windows.min((1, 2, 3), keepdims=True))

    assert (
        apply_perturbation_numpy(job.windows[:6], run_named_attack(name, job, eps=0.2).perturbations).min()
        >= 0
    )


@pytest.mark.parametrize("library", ["torchattacks", "art"])
def test_from_library_wraps_third_party_attack(job, library):
    import torchattacks
    from art.attacks.evasion import FastGradientMethod

    attack = {
        "torchattacks": from_library(lambda model, eps: torchattacks.MIFGSM(model, eps, alpha=eps / 4)),
        "art": from_library(lambda model, eps: FastGradientMethod(model.art, eps=eps)),
    }[library]

    assert is_stronger_than_permuted_controls(job, attack.run(library, job, {}))


def build_packet_major_model(windows):
    """Wrap a linear model whose input axes are (packet, subcarrier)."""
    _, subcarrier_count, packet_count = SHAPE
    model = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(packet_count * subcarrier_count, len(CLASSES))
    )
    # Small weights keep the softmax from saturating on unnormalized amplitudes.
    torch.nn.init.normal_(model[1].weight, std=1e-3)
    return WrappedModel(model, Layout(shape=(packet_count, subcarrier_count), order=(1, 0)), windows, None)


def build_motion_model(windows):
    return build_network("cnn-small", windows.shape[1:], len(CLASSES), front_end="motion").eval()


@pytest.mark.parametrize("build_model", [build_packet_major_model, build_motion_model])
@pytest.mark.parametrize("adapter", ["run_torchattacks", "from_library"])
def test_pgd_l2_supports_non_contiguous_input_gradients(job, build_model, adapter):
    import torchattacks

    torch.manual_seed(0)
    job = replace(job.take(slice(3)), classifier=build_model(job.windows))
    attack = {
        "run_torchattacks": make_plan("pgd-l2").attack,
        "from_library": from_library(lambda model, eps: torchattacks.PGDL2(model, eps, eps / 4), norm="l2"),
    }[adapter]

    perturbations = attack.run("pgd-l2", job, {})

    labels = torch.tensor(job.labels)
    clean_logits = map_windows(job.classifier, job.windows).cpu()
    attacked_logits = map_windows(job.classifier, apply_perturbation_numpy(job.windows, perturbations)).cpu()
    assert cross_entropy(attacked_logits, labels) > cross_entropy(clean_logits, labels)


def test_run_rejects_perturbation_above_budget(job):
    attack = Attack(lambda job: np.full_like(job.windows, 0.06))

    with pytest.raises(NoifiError, match=r"'oversized': perturbation linf norm 0\.06 exceeds eps=0\.05"):
        attack.run("oversized", job, {})


def test_radio_attacks_satisfy_their_constraints(job):
    static, masked, smooth, multiplicative, universal = (
        run_named_attack(name, job).perturbations
        for name in ("static", "masked", "smooth", "multiplicative", "shifted-universal")
    )
    gains = multiplicative / job.windows[:6]

    assert np.ptp(static, axis=3).max() < 1e-7
    assert (masked != 0).mean() <= 0.26
    assert np.abs(np.diff(smooth, axis=3)).max() <= 2 * 0.05 / 8 + 1e-6
    np.testing.assert_allclose(gains[:, :, :8], gains[:, :, 8:], atol=1e-8)
    assert any(np.array_equal(np.roll(universal[0], shift, -1), universal[1]) for shift in range(32))


def test_targeted_attack_maps_source_class_to_target_class(job):
    outcomes, _ = run_named_attack("pgd-targeted", job, window_count=12, source="fall", goal="walk", steps=40)

    assert outcomes["window"].tolist() == [0, 3, 6, 9]
    assert outcomes["success"].equals(outcomes["predicted"] == 1) and outcomes["success"].mean() >= 0.5
    with pytest.raises(NoifiError, match=r"unknown class 'run' \(classes: fall, walk, wave\)"):
        run_named_attack("pgd-targeted", job, goal="run")


def test_attacks_succeed_with_bf16_gradients(job, monkeypatch):
    monkeypatch.setattr(device, "has_native_bf16", lambda: True)

    for name in "pgd", "smooth":
        assert run_named_attack(name, job, eps=0.2, window_count=3, steps=5).outcomes["success"].mean() > 0.5


@pytest.mark.parametrize("name", list_method_names("adaptive"))
def test_adaptive_attack_succeeds_with_lower_score_than_pgd(name, job, get_fitted_detector):
    detector = get_fitted_detector("noifi")
    job = replace(job.take(slice(6)), eps=0.08)
    defence = Defence(detector, detector.calibrate({"clean": make_windows(40, 5)[0]}, 0.05, seed=0))
    pgd_windows = apply_perturbation_numpy(job.windows, run_named_attack("pgd", job, 0.08).perturbations)
    attack = plan_adaptive_attacks({name: {}})[name]

    perturbations, _ = run_adaptive_attack(
        name, attack, defence, job, AdaptiveAttackConfig(steps=15, draws=2, restarts=2)
    )

    adaptive_windows = apply_perturbation_numpy(job.windows, perturbations)
    is_misclassified = job.classifier.predict(adaptive_windows) != job.labels
    assert is_misclassified.mean() >= 0.5
    adaptive_scores = detector.compute_scores(adaptive_windows[is_misclassified], 0)
    assert np.median(adaptive_scores) < np.median(detector.compute_scores(pgd_windows, 0))
