"""Orthogonal PGD (Bryniarski et al. 2022): Selective PGD with each gradient orthogonalized to the other."""

from noifi.adaptive.contract import Siege
from noifi.adaptive.selective import run_selective_pgd
from noifi.attacks.loop import Outcome, anywhere


def orthogonal(siege: Siege) -> Outcome:
    """Return, per window, the misclassified iterate with the lowest detector score."""
    return run_selective_pgd(siege, anywhere(siege.windows, siege.eps), orthogonalize=True)


METHOD = orthogonal
