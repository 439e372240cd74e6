"""The gradient-free Square attack (Andriushchenko et al. 2020), from torchattacks."""

import numpy as np
from pydantic import PositiveInt

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import run_per_window, run_torchattacks


def compute_initial_square_fraction(job: Job) -> float:
    """Return `p_init`, the fraction of a window that the first square covers, such that the square fits."""
    short_side, long_side = sorted(job.windows.shape[-2:])
    return min(0.25, 0.8 * short_side / long_side)


def square(job: Job, *, queries: PositiveInt = 2500) -> np.ndarray:
    """Run an L-infinity random search with at most `queries` queries per window."""
    initial_fraction = compute_initial_square_fraction(job)

    def attack_window(window_job: Job) -> np.ndarray:
        seed = int(job.rng.integers(2**31))
        return run_torchattacks(
            window_job, "Square", eps=job.eps, n_queries=queries, p_init=initial_fraction, seed=seed
        )

    return run_per_window(job, attack_window)


METHOD = Attack(square, access=("black",), queries_target=True)
