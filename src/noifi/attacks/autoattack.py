"""The standard AutoAttack ensemble (Croce and Hein 2020), from torchattacks: APGD, APGD-T, FAB-T, Square."""

from typing import Any

import numpy as np
from pydantic import PositiveInt

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import from_library
from noifi.attacks.square import compute_initial_square_fraction

# The APGD-T loss uses the four largest logits.
_MIN_APGDT_CLASSES = 4
# The authors target the nine most likely incorrect classes.
_MAX_CLASSES = 10


def autoattack(job: Job, *, steps: PositiveInt = 100, queries: PositiveInt = 5000) -> np.ndarray:
    """Run APGD, APGD-T and FAB-T for `steps` iterations each, and Square with `queries` queries."""
    import torchattacks

    class_count = min(len(job.classes), _MAX_CLASSES)

    # torchattacks.AutoAttack runs only 10 APGD steps, and its initial square is wider than a CSI window.
    def build_ensemble(model: Any, eps: float) -> Any:
        shared_options = {"eps": eps, "seed": int(job.rng.integers(2**31))}
        attacks = [torchattacks.APGD(model, steps=steps, **shared_options)]
        if class_count >= _MIN_APGDT_CLASSES:
            attacks.append(torchattacks.APGDT(model, steps=steps, n_classes=class_count, **shared_options))
        attacks.append(
            torchattacks.FAB(model, steps=steps, multi_targeted=True, n_classes=class_count, **shared_options)
        )
        initial_fraction = compute_initial_square_fraction(job)
        attacks.append(
            torchattacks.Square(
                model, n_queries=queries, p_init=initial_fraction, resc_schedule=False, **shared_options
            )
        )
        return torchattacks.MultiAttack(attacks)

    return from_library(build_ensemble).perturb(job)


METHOD = Attack(autoattack)
