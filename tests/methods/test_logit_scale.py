"""Attack success does not depend on the scale of the logits, and gradient masking is reported."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional

import noifi
from noifi.adaptive.suite import AdaptiveAttackConfig, Defence, plan_adaptive_attacks, run_adaptive_attack
from noifi.attacks.logit_scale import TemperatureScaledClassifier, limit_margin, normalize_logit_scale
from noifi.attacks.suite import evaluate_attack, plan_attacks
from noifi.core.methods import list_method_names
from noifi.detectors.calibration import build_calibration
from noifi.detectors.fitting import fit_detector
from noifi.guard.layout import Layout
from noifi.guard.wrapping import WrappedModel

LOGIT_FACTORS = (1e-3, 30, 1000)
GRADIENT_ATTACKS = {
    **{name: {"steps": 5} for name in ("pgd", "pgd-l2", "smallest", "bim", "smooth", "masked", "ladder")},
    "fgsm": {},
    "uap": {"windows": 12, "passes": 1},
    "cw": {"steps": 20},
    "autoattack": {"steps": 5, "queries": 5},
}


class LinearModel(nn.Module):
    def __init__(self, forward_function, class_count=3):
        super().__init__()
        torch.manual_seed(0)
        self.linear = nn.Linear(512, class_count)
        self.forward_function = forward_function

    def forward(self, windows):
        return self.forward_function(self.linear, windows.flatten(1) - 20)


def select_fast_cases(names, fast_names):
    return [pytest.param(name, marks=() if name in fast_names else pytest.mark.slow) for name in names]


def multiply_logits(job, factor):
    classifier = TemperatureScaledClassifier(job.classifier, 1 / factor)
    return replace(job, classifier=classifier, rng=np.random.default_rng(0))


def count_misclassified(job, perturbations):
    return evaluate_attack(job, np.arange(len(job.windows)), perturbations)["fooled"].sum()


@pytest.mark.parametrize("name", select_fast_cases(GRADIENT_ATTACKS, ("pgd", "pgd-l2", "smallest")))
def test_attack_success_is_independent_of_logit_scale(name, job):
    (plan,) = plan_attacks({name: GRADIENT_ATTACKS[name]})
    jobs = [multiply_logits(job, factor) for factor in (1, *LOGIT_FACTORS)]

    counts = [count_misclassified(job, plan.attack.run(name, scaled, plan.options)) for scaled in jobs]

    assert min(counts) >= max(counts[0] - 1, 4)


@pytest.mark.parametrize("name", select_fast_cases(list_method_names("adaptive"), ("joint",)))
def test_adaptive_attack_succeeds_at_every_logit_scale(name, job):
    attack = plan_adaptive_attacks({name: {}})[name]
    for factor in LOGIT_FACTORS:
        scaled = multiply_logits(job, factor)
        detector = fit_detector(
            "noifi", scaled.classifier, job.windows, 0, sampler="dct", options={"n_rand": 2}
        )
        scores = detector.compute_scores(job.training_windows[:20], 0)
        table = pd.DataFrame({"role": "calibration", "name": "clean", "score": scores})
        defence = Defence(detector, build_calibration(table, ["clean"], 0.05))

        perturbations, _ = run_adaptive_attack(name, attack, defence, scaled, AdaptiveAttackConfig(steps=6))

        assert count_misclassified(job, perturbations) >= 8


def test_ordinary_classifier_is_not_rescaled(job):
    assert normalize_logit_scale(job.classifier, job.windows) is job.classifier


def test_limit_margin_preserves_direction_of_float64_cross_entropy_gradient():
    logits = torch.tensor([[25.0, 1.0, 0.0], [2.0, 1.0, 0.0]], dtype=torch.float64, requires_grad=True)
    labels = torch.tensor([0, 0])

    (expected,) = torch.autograd.grad(functional.cross_entropy(logits, labels), logits)
    (actual,) = torch.autograd.grad(functional.cross_entropy(limit_margin(logits.float()), labels), logits)

    assert torch.allclose(actual / actual[:, :1], expected / expected[:, :1], atol=1e-3)


@pytest.mark.parametrize(
    ("forward_function", "class_count"),
    [
        (lambda linear, x: (1e4 * linear(x)).softmax(1), 3),
        (lambda linear, x: nn.Softmax(1)(1e4 * linear(x)), 3),
        (lambda linear, x: torch.sigmoid(1e4 * linear(x)).squeeze(1), 1),
    ],
)
def test_pgd_succeeds_on_saturated_probabilities(forward_function, class_count, job):
    model = LinearModel(forward_function, class_count)
    classifier = WrappedModel(model, Layout.infer(job.windows, 2), job.windows, None)
    job = replace(job, classifier=classifier, labels=classifier.predict(job.windows))
    (plan,) = plan_attacks({"pgd": {"steps": 5}})

    assert count_misclassified(job, plan.attack.run("pgd", job, plan.options)) == len(job.windows)


@pytest.mark.parametrize(
    ("forward_function", "first_words"),
    [
        (lambda linear, x: linear(x.round()), "The classifier's gradient appears to be masked: it is zero"),
        pytest.param(lambda linear, x: 1000 * linear(x), "The classifier's accuracy", marks=pytest.mark.slow),
    ],
)
def test_report_starts_with_warning_only_if_gradient_is_masked(forward_function, first_words, job):
    model = LinearModel(forward_function)
    labels = model(torch.tensor(job.windows)).argmax(1)

    report = noifi.audit(model, job.windows, labels, attacks={"fgsm": {}}, time_axis=2)

    assert str(report).startswith(first_words)
