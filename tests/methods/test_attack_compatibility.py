"""Every default attack runs against every classifier, front end and axis order."""

from itertools import permutations, product
from typing import get_args

import numpy as np
import pytest
import torch
from tiny import CLASSES, SHAPE, make_windows
from torch import nn

from noifi.attacks.contract import Job
from noifi.attacks.suite import plan_attacks, run_attack
from noifi.compute.batches import map_windows
from noifi.core.methods import list_method_names
from noifi.experiment.in_memory import DEFAULT_ATTACKS
from noifi.guard.layout import Layout
from noifi.guard.wrapping import WrappedModel
from noifi.models.contract import build_network
from noifi.models.front_end import FrontEnd

EPS = 0.05
MINIMAL_EFFORT = {"steps": 2, "windows": 4, "passes": 1, "batch": 2}
# The other attacks return zero if no iterate improves on the clean window, as may happen in two steps.
ALWAYS_PERTURBING_METHODS = ("fgsm", "bim", "pgd", "pgd-targeted", "pgd-l2", "shifted-universal")
FAST_CASES = (("gru", "static"), (0, (2, 1)))
AXIS_ORDERS = [*permutations((1, 2)), *permutations((0, 1, 2))]
WINDOWS = make_windows(4, 0)[0]


def mark_slow_cases(cases):
    return [pytest.param(*case, marks=() if case in FAST_CASES else pytest.mark.slow) for case in cases]


def assert_default_attacks_run(classifier, windows):
    job = Job(
        classifier, windows, classifier.predict(windows), EPS, np.random.default_rng(0), windows, CLASSES
    )
    initial_logits = map_windows(classifier, windows)
    for plan in plan_attacks(DEFAULT_ATTACKS):
        plan.options.update({name: MINIMAL_EFFORT[name] for name in plan.options.keys() & MINIMAL_EFFORT})

        # `run_attack` raises if a perturbation has the wrong shape, is not finite or exceeds the budget.
        (attacked,) = run_attack(plan, job, np.arange(2), None, [EPS], seed=0)

        assert attacked.perturbations.shape == windows[:2].shape
        assert plan.method not in ALWAYS_PERTURBING_METHODS or attacked.outcomes["linf"].all(), plan.name
    assert torch.equal(map_windows(classifier, windows), initial_logits)


@pytest.mark.parametrize(
    ("name", "front_end"), mark_slow_cases(product(list_method_names("models"), get_args(FrontEnd)))
)
def test_default_attacks_run_on_network(name, front_end):
    torch.manual_seed(0)
    network = build_network(name, SHAPE, len(CLASSES), front_end=front_end).eval()
    network.optimize_for_inference()

    assert_default_attacks_run(network.requires_grad_(False), WINDOWS)


@pytest.mark.parametrize(
    ("extra_stream_count", "axis_order"), mark_slow_cases((int(0 in order), order) for order in AXIS_ORDERS)
)
def test_default_attacks_run_on_axis_order(extra_stream_count, axis_order):
    """`axis_order` permutes (stream, subcarrier, packet). An order of two axes omits the stream."""
    streams = np.concatenate([WINDOWS, WINDOWS[::-1]], 1)[:, : 1 + extra_stream_count]
    omitted_axes = () if 0 in axis_order else (1,)
    user_windows = streams.transpose(0, *omitted_axes, *(axis + 1 for axis in axis_order)).squeeze(
        omitted_axes
    )
    layout = Layout.infer(user_windows, time_axis=axis_order.index(2))
    windows = layout.to_canonical(user_windows)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(windows[0].size, len(CLASSES)))

    np.testing.assert_array_equal(windows, streams)
    assert_default_attacks_run(WrappedModel(model, layout, windows, None), windows)


@pytest.mark.slow
def test_default_attacks_run_on_model_with_non_finite_gradient():
    class SquareRootModel(nn.Linear):
        def forward(self, windows):
            entries = windows.flatten(1)
            return super().forward((entries - entries.detach().amin(1, keepdim=True)).sqrt())

    torch.manual_seed(0)
    model = SquareRootModel(WINDOWS[0].size, len(CLASSES))

    assert_default_attacks_run(WrappedModel(model, Layout.infer(WINDOWS, 2), WINDOWS, None), WINDOWS)
