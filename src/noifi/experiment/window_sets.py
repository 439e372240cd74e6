"""The sets of benign and attacked windows that detectors score."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from noifi.attacks.loop import anywhere, fool
from noifi.attacks.suite import AttackedSet
from noifi.compute.batches import map_windows, sample_windows
from noifi.core.seeds import make_rng
from noifi.data.dataset import Split
from noifi.data.recipe import WindowTiming
from noifi.experiment.context import ExperimentContext
from noifi.noise import add_benign_noise, apply_perturbation_numpy, make_matched_controls

_SPECTRUM_COUNT = 16
_SPECTRUM_EPS = 0.05
_SPECTRUM_STEPS = 8
_ATTACK_COLUMNS = ["role", "name", "access", "eps", "window", "attacker", "fooled", "linf"]


class WindowSet(NamedTuple):
    records: pd.DataFrame
    """One record per window: `role`, `name` and `window` (its index in the split), and attack columns."""
    windows: np.ndarray
    timing: WindowTiming | None = None


def get_timing(split: Split) -> WindowTiming | None:
    """Return the timing of the windows of `split`, or None if they were not cut from captures."""
    if split.packet_counts is None or split.durations is None:
        return None
    return WindowTiming(split.packet_counts, split.durations)


def compute_reference_perturbations(
    context: ExperimentContext, noise_types: Sequence[str]
) -> np.ndarray | None:
    """Return the PGD perturbations whose spectra `coloured` noise copies, if that type is requested.

    They are computed on training windows, so that calibration sees no test data.
    """
    if "coloured" not in noise_types:
        return None
    classifier = context.classifier

    def attack_batch(batch: Tensor) -> Tensor:
        labels = classifier(batch).argmax(1)
        return fool(classifier, batch, labels, anywhere(batch, _SPECTRUM_EPS), _SPECTRUM_STEPS)

    windows = sample_windows(context.training.windows, _SPECTRUM_COUNT, make_rng(context.seed, "spectra"))
    return map_windows(attack_batch, windows).cpu().numpy()


def iter_benign_sets(
    context: ExperimentContext, role: str, noise_types: Sequence[str], count: int, false_alarm_rate: float
) -> Iterator[WindowSet]:
    """Yield `count` windows per noise type. `role` is `calibration`, or `benign` for the reported split."""
    if role == "calibration":
        indices = context.select_calibration_indices(count, false_alarm_rate)
        clean = context.calibration.take(indices)
    else:
        indices = context.select_benign_indices(count)
        clean = context.reported.take(indices)
    references = compute_reference_perturbations(context, noise_types)
    for noise_type in noise_types:
        records = pd.DataFrame({"role": role, "name": noise_type, "window": indices})
        rng = make_rng(context.seed, "noise", role, noise_type)
        noisy_windows = add_benign_noise(noise_type, clean.windows, rng, references, context.antennas)
        yield WindowSet(records, noisy_windows, get_timing(clean))


def iter_attacked_sets(
    context: ExperimentContext,
    attacked_sets: Iterable[AttackedSet],
    coloured_control_count: int | None,
    *,
    include_unperturbed: bool = False,
) -> Iterator[WindowSet]:
    """Yield the attacked windows of each set, followed by their matched controls.

    Every window gets a `permuted` control, and the first `coloured_control_count` a `coloured` one. With
    None, no control is made. Windows on which the attack gave up are skipped unless `include_unperturbed`.
    """
    for outcomes, all_perturbations in attacked_sets:
        is_included = (outcomes["linf"].to_numpy() > 0) | include_unperturbed
        if not is_included.any():
            continue
        records = outcomes[is_included].rename(columns={"attack": "name"}).reset_index(drop=True)
        records = records[_ATTACK_COLUMNS]
        clean_split = context.reported.take(records["window"].to_numpy())
        clean = clean_split.windows
        perturbations = all_perturbations[is_included]
        yield WindowSet(records, apply_perturbation_numpy(clean, perturbations), get_timing(clean_split))

        role, name, access, eps = records.iloc[0, :4]
        if role not in ("attack", "sweep") or coloured_control_count is None:
            continue
        control_counts = {
            "permuted": len(records),
            "coloured": coloured_control_count if role == "attack" else 0,
        }
        for control, count in control_counts.items():
            if count:
                rng = make_rng(context.seed, control, name, access, eps)
                noise = make_matched_controls(control, perturbations[:count], rng)
                control_role = control if role == "attack" else "sweep-control"
                control_records = records[:count].assign(role=control_role, fooled=False)
                yield WindowSet(control_records, apply_perturbation_numpy(clean[:count], noise))
