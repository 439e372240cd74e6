"""Selective PGD restricted to low-frequency perturbations, which a denoiser mostly preserves as signal."""

from noifi.adaptive.contract import Siege
from noifi.adaptive.selective import run_selective_pgd
from noifi.attacks.loop import Outcome, make_smooth_constraint


def selective_smooth(siege: Siege) -> Outcome:
    """Return, per window, the misclassified iterate with the lowest detector score."""
    return run_selective_pgd(siege, make_smooth_constraint(siege.windows, siege.eps), orthogonalize=False)


METHOD = selective_smooth
