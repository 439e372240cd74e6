"""The decision-based (label-only) HopSkipJump attack (Chen et al. 2020), from ART."""

import numpy as np
from pydantic import PositiveInt

from noifi.attacks.contract import Attack, Job
from noifi.attacks.libraries import build_art_classifier, run_per_window
from noifi.compute.batches import sample_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import scale


def hopskipjump(job: Job, *, iterations: PositiveInt = 20, queries: PositiveInt = 400) -> np.ndarray:
    """Run `iterations` L-infinity iterations of at most `queries` queries each, then clip to `job.eps`."""
    from art.attacks.evasion import HopSkipJump

    # ART's random initialization is unseeded, so each window starts from a training window of another class.
    initial_points = scale(to_tensor(sample_windows(job.training_windows, 64, job.rng)))[0].cpu().numpy()

    def attack_window(window_job: Job) -> np.ndarray:
        normalized_window, scaling = scale(to_tensor(window_job.windows))
        clean_window = normalized_window.cpu().numpy()
        classifier = build_art_classifier(window_job, scaling)
        candidates = initial_points[classifier.predict(initial_points).argmax(1) != window_job.labels[0]]
        if not len(candidates):
            return np.zeros_like(clean_window)
        distances = np.abs(candidates - clean_window).reshape(len(candidates), -1).max(1)
        initial_point = candidates[distances.argmin()]
        library_attack = HopSkipJump(
            classifier,
            norm=np.inf,
            max_iter=iterations,
            max_eval=queries,
            init_eval=min(100, queries),
            verbose=False,
        )
        adversarial_window = library_attack.generate(clean_window, x_adv_init=initial_point[None])
        return np.clip(adversarial_window - clean_window, -job.eps, job.eps)

    return run_per_window(job, attack_window)


METHOD = Attack(hopskipjump, access=("black",), queries_target=True)
