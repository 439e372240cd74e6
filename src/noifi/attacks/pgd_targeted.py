"""Targeted PGD, which minimizes the cross-entropy of a target class, from torchattacks."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import run_torchattacks
from noifi.core.errors import NoifiError


def select_target_labels(job: Job, *, source: str | int, goal: str | int, **_: object) -> np.ndarray:
    """Return each window's target label, or -1 if its class is not `source` or already equals the target."""

    def get_class_index(option: str, class_name: str | int) -> int:
        if str(class_name) not in job.classes:
            raise NoifiError(
                f"pgd-targeted.{option}: unknown class {class_name!r} (classes: {', '.join(job.classes)})"
            )
        return job.classes.index(str(class_name))

    if goal == "next":
        target_labels = (job.labels + 1) % len(job.classes)
    else:
        target_labels = np.full_like(job.labels, get_class_index("goal", goal))
    is_source = True if source == "any" else job.labels == get_class_index("source", source)
    return np.where(is_source & (target_labels != job.labels), target_labels, -1)


def pgd_targeted(
    job: Job, *, steps: PositiveInt = 20, source: str | int = "any", goal: str | int = "next"
) -> np.ndarray:
    """Run `steps` iterations from the class `source` (or `any`) towards the class `goal`.

    `goal="next"` targets the class that follows each window's label in `job.classes`, cyclically.
    """
    targeted_job = replace(job, labels=select_target_labels(job, source=source, goal=goal))
    return run_torchattacks(
        targeted_job, "PGD", targeted=True, eps=job.eps, alpha=2.5 * job.eps / steps, steps=steps
    )


METHOD = Attack(pgd_targeted, goals=select_target_labels)
