"""PGD restricted to the most salient entries of each window. A digital simulation.

Saliency is the absolute input gradient, averaged over 9 x 9 neighbourhoods. The CNN's last feature map is
too coarse for a class activation map.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from noifi.attacks.contract import Attack, Job
from noifi.attacks.loop import anywhere, compute_gradient, fool
from noifi.models.contract import compute_log_odds


def masked(
    job: Job, *, steps: PositiveInt = 20, share: Annotated[float, Field(gt=0, le=1)] = 0.25
) -> np.ndarray:
    """Run `steps` PGD steps on the fraction `share` of entries with the highest saliency."""

    def attack_batch(windows: Tensor, labels: Tensor) -> Tensor:
        inputs = windows.clone().requires_grad_()
        sensitivity = compute_gradient(compute_log_odds(job.classifier(inputs), labels), inputs).abs()
        saliency = functional.avg_pool2d(sensitivity, 9, stride=1, padding=4, count_include_pad=False)
        threshold = saliency.flatten(1).quantile(1 - share, dim=1).view(-1, 1, 1, 1)
        constraint = replace(anywhere(windows, job.eps), size=job.eps * (saliency >= threshold).float())
        return fool(job.classifier, windows, labels, constraint, steps)

    return job.in_batches(attack_batch)


METHOD = Attack(masked)
