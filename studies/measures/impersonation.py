"""Impersonation rates per pair of people, under white-box attacks that do not adapt to the guard."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt
from torch import Tensor

from noifi.attacks.contract import validate_perturbation
from noifi.attacks.lookalike import compute_class_shifts
from noifi.attacks.smallest import smallest
from noifi.attacks.smooth import smooth
from noifi.attacks.static import static
from noifi.core.constants import GUARD
from noifi.models.contract import Classifier
from noifi.noise import apply_perturbation_numpy
from stages.common.context import ContextSpec, load_context
from stages.detectors import load_guard
from studies.grid.graph import CellGraph
from studies.measures.contract import Measure, Tables


class _OneVsRestClassifier(Classifier):
    """Class 1 is `target_label` and class 0 the rest, so an untargeted attack on class 0 is targeted."""

    def __init__(self, classifier: Classifier, target_label: int) -> None:
        super().__init__()
        self.classifier = classifier
        self.target_label = target_label

    def forward(self, windows: Tensor) -> Tensor:
        logits = self.classifier(windows)
        other_logits = torch.cat([logits[:, : self.target_label], logits[:, self.target_label + 1 :]], 1)
        return torch.stack([other_logits.amax(1), logits[:, self.target_label]], 1)


def measure_impersonation(
    context: ContextSpec, guard_directory: Path, eps: float, *, windows: PositiveInt = 2
) -> Tables:
    """Attack `windows` windows of each person, with each other person as the target.

    `passes` is the fraction of attempts in which any attack reaches the target and evades the defence.
    `cells` has one row per defence, and `matrix` one per defence, person and target.
    """
    guard = load_guard(guard_directory)
    loaded = load_context(context)
    correct_indices = loaded.select_correct_indices()
    labels = loaded.reported.labels
    class_names = np.array(loaded.classes)
    selected_indices = np.concatenate(
        [correct_indices[labels[correct_indices] == label][:windows] for label in range(len(class_names))]
    )
    shifts = compute_class_shifts(loaded.make_job(eps, "impersonate").take(selected_indices))[0].cpu().numpy()
    tables = []
    for target_label in range(len(class_names)):
        is_impostor = labels[selected_indices] != target_label
        indices = selected_indices[is_impostor]
        job = loaded.make_job(eps, "impersonate", target_label).take(indices)
        one_vs_rest = _OneVsRestClassifier(loaded.classifier, target_label)
        job = replace(job, classifier=one_vs_rest, labels=np.zeros_like(job.labels))
        minimum_norm = [smallest(job, norm="l2", form=form) for form in ("free", "smooth", "static")]
        class_shift = validate_perturbation(
            "lookalike", np.broadcast_to(shifts[is_impostor, target_label], job.windows.shape), job
        )
        verdicts = [
            guard.check_canonical_windows(apply_perturbation_numpy(job.windows, perturbations), loaded.seed)
            for perturbations in (*minimum_norm, smooth(job), static(job), class_shift)
        ]
        successes_by_defence = {
            "no guard": [verdict.label == target_label for verdict in verdicts],
            "detector alone": [
                (verdict.label == target_label) & (verdict.score <= guard.calibration.threshold)
                for verdict in verdicts
            ],
            "guard": [(verdict.label == target_label) & verdict.trusted for verdict in verdicts],
        }
        keys = {"window": indices, "person": class_names[labels[indices]], "as": class_names[target_label]}
        tables += [
            pd.DataFrame({"defence": defence, **keys, "passes": np.any(successes, 0)})
            for defence, successes in successes_by_defence.items()
        ]
    attempts = pd.concat(tables)
    cells = attempts.groupby("defence", sort=False)["passes"].agg(attempts="size", passes="mean")
    cells["passes_as_anyone"] = (
        attempts.groupby(["defence", "window"])["passes"].any().groupby("defence").mean()
    )
    return {
        "cells": cells.reset_index(),
        "matrix": attempts.groupby(["defence", "person", "as"], sort=False)["passes"].mean().reset_index(),
    }


def list_inputs(graph: CellGraph, _: object) -> dict[str, Any]:
    return {
        "context": graph.context,
        "guard_directory": graph.build_defence(GUARD),
        "eps": max(graph.params.eps),
    }


METHOD = Measure(measure_impersonation, list_inputs)
