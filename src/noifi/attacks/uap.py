"""A universal adversarial perturbation (Moosavi-Dezfooli et al. 2017), from ART."""

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import build_art_classifier
from noifi.compute.batches import sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import Scaling, scale


def uap(job: Job, *, windows: PositiveInt = 200, passes: PositiveInt = 5) -> np.ndarray:
    """Fit on `windows` training windows for at most `passes` epochs, with a one-step inner attack."""
    from art.attacks.evasion import UniversalPerturbation

    normalized_training, scaling = scale(to_tensor(sample_windows(job.training_windows, windows, job.rng)))
    # ART shuffles the windows, so all use the median scaling. The pipeline's models are scale-invariant.
    median_scaling = Scaling(scaling.low.median(), scaling.span.median())
    library_attack = UniversalPerturbation(
        build_art_classifier(job, median_scaling, uses_cross_entropy=True),
        attacker="fgsm",
        # L2-normalized steps accumulate better across windows than sign steps.
        attacker_params={"norm": 2, "eps": job.eps * float(np.sqrt(job.windows[0].size)) / 2},
        eps=job.eps,
        norm=np.inf,
        delta=0.05,
        max_iter=passes,
        verbose=False,
    )
    library_attack.generate(normalized_training.cpu().numpy())
    universal_perturbation = to_tensor(np.asarray(library_attack.noise, dtype=np.float32))

    def attack_batch(clean_windows: Tensor, labels: Tensor) -> Tensor:
        normalized_windows = scale(clean_windows)[0]
        return (normalized_windows + universal_perturbation).clamp(0, 1) - normalized_windows

    return job.in_batches(attack_batch)


METHOD = Attack(uap, access=("white", "black"))
