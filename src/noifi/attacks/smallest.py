"""A minimum-norm attack based on DeepFool (Moosavi-Dezfooli et al. 2016), with entries bounded by eps."""

from typing import Literal

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.loop import CONSTRAINT_FACTORIES, Form
from noifi.attacks.minimum_norm import run_deepfool


def smallest(
    job: Job, *, steps: PositiveInt = 40, norm: Literal["linf", "l2"] = "linf", form: Form = "free"
) -> np.ndarray:
    """Minimize `norm` in at most `steps` steps, under the constraint that `form` names."""

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        return run_deepfool(
            job.classifier, windows, labels, CONSTRAINT_FACTORIES[form](windows, job.eps), steps, norm
        )

    return job.in_batches(attack_batch)


METHOD = Attack(smallest, minimal=True)
