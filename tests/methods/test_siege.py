"""The gradient estimate that `Siege` provides to adaptive attacks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from noifi.adaptive.contract import Siege
from noifi.detectors.draws import DrawSpec


@pytest.mark.parametrize("values", [[-1.0, -2.0], [-1.0, 3.0]], ids=["all scores zero", "one score positive"])
def test_eot_gradient_preserves_hinge_value_and_gradient(values):
    latent = torch.tensor(values, requires_grad=True)
    detector = SimpleNamespace(draws=DrawSpec())
    siege = Siege(detector, latent, latent, 0.05, 1, 1, 1, 0.0, np.random.default_rng(0))

    scores, gradient = siege.compute_eot_gradient(lambda draws: (2 * latent).relu(), latent, is_hinge=True)

    assert scores.tolist() == [0, max(0, 2 * values[1])]
    assert gradient.tolist() == [0, 2 * (values[1] > 0)]
