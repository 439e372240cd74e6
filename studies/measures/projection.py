"""2-D embeddings of attacks and their permuted controls, with metrics of their separability."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from noifi.compute.batches import iter_batch_slices, map_windows
from noifi.compute.device import to_tensor
from noifi.compute.scaling import scale
from noifi.core.errors import NoifiError
from noifi.core.seeds import make_rng
from noifi.data.dataset import Dataset
from noifi.detectors.noifi import NoiFi
from noifi.detectors.outliers import compute_outlier_score
from noifi.models.contract import load_network
from noifi.noise import apply_perturbation_numpy, make_matched_controls
from noifi.samplers.contract import load_sampler
from stages.common.context import ContextSpec, load_attack
from studies.grid.graph import CellGraph
from studies.measures.contract import Measure, Tables

_FOLD_COUNT = 5
_View = tuple[str, dict[str, float], pd.DataFrame]
"""The name, metrics and points of one embedding."""


def measure_projection(
    context: ContextSpec,
    sampler: Path,
    noifi_options: dict[str, Any],
    attacks: list[Path],
    *,
    method: Literal["pca", "tsne"],
) -> Tables:
    """Return the metrics (`cells`) and coordinates (`points`) of each attack's embeddings by `method`."""
    detector = NoiFi(load_network(context.classifier), load_sampler(sampler), **noifi_options)
    windows = Dataset.open(context.windows).split(context.report_on).windows
    seed = context.seed
    attacked_sets = (attacked for directory in attacks for attacked in load_attack(directory))
    records = []
    point_tables = []
    for outcomes, perturbations in attacked_sets:
        if outcomes["role"][0] != "attack":
            continue
        if len(outcomes) < _FOLD_COUNT:
            raise NoifiError(
                f"needs {_FOLD_COUNT} correctly classified windows to attack, and has {len(outcomes)}"
            )
        attack = "{attack}, {access}-box".format(**outcomes.iloc[0])
        controls = make_matched_controls("permuted", perturbations, make_rng(seed, "twins"))
        true_noise = np.concatenate([perturbations, controls])
        noisy_windows = apply_perturbation_numpy(windows[np.tile(outcomes["window"], 2)], true_noise)
        residuals = map_windows(lambda batch: detector.sampler(scale(batch)[0]), noisy_windows).cpu().numpy()
        labels = np.repeat(["adversarial", "benign"], len(outcomes))
        features = _extract_features(detector, noisy_windows, residuals, seed)
        if method == "pca":
            true_features = _extract_features(detector, noisy_windows, true_noise, seed)
            views = _project_with_pca({"true noise": true_features, "sampled noise": features}, labels)
        else:
            views = _project_with_tsne(residuals, features, labels)
        for view, metrics, points in views:
            records.append({"attack": attack, "view": view, **metrics})
            point_tables.append(points.assign(attack=attack, view=view))
    return {"cells": pd.DataFrame(records), "points": pd.concat(point_tables)}


@torch.no_grad()
def _extract_features(detector: NoiFi, windows: np.ndarray, noise: np.ndarray, seed: int) -> np.ndarray:
    """Return (window, version, feature), where version 0 is `noise` and the others are its permutations."""
    batches = []
    for batch_slice in iter_batch_slices(noise, detector.passes):
        draws = to_tensor(detector.draws.sample_for_windows(noise[batch_slice], seed))
        versions = detector.append_permutations(to_tensor(noise[batch_slice]), draws)
        batches.append(detector.extract_features(versions, scale(to_tensor(windows[batch_slice]))[1]))
    return torch.cat(batches).cpu().numpy()


def _project_with_pca(features_by_view: dict[str, np.ndarray], labels: np.ndarray) -> Iterator[_View]:
    """Embed each noise and its first permutation. `auroc` ranks by the distance to all permutations."""
    for view, features in features_by_view.items():
        pca = PCA(2, random_state=0).fit(np.concatenate([features[:, 0], features[:, 1]]))
        embedding = pca.transform(features.reshape(-1, features.shape[2])).reshape(len(features), -1, 2)
        metrics = {}
        for name, vectors in ("auroc", torch.tensor(features)), ("auroc_in_plane", torch.tensor(embedding)):
            scores = compute_outlier_score("med", vectors[:, 0], vectors[:, 1:])
            metrics[name] = roc_auc_score(labels == "adversarial", scores)
        original_points = _build_point_table(embedding[:, 0], labels)
        permuted_points = _build_point_table(embedding[:, 1], labels + ", permuted")
        yield view, metrics, pd.concat([original_points, permuted_points])


def _project_with_tsne(residuals: np.ndarray, features: np.ndarray, labels: np.ndarray) -> Iterator[_View]:
    for view, vectors in ("raw noise", residuals.reshape(len(residuals), -1)), ("features", features[:, 0]):
        embedding = TSNE(perplexity=min(30, len(vectors) / 4), random_state=0).fit_transform(vectors)
        metrics = {
            "separable": _compute_knn_accuracy(vectors, labels),
            "separable_in_plane": _compute_knn_accuracy(embedding, labels),
        }
        yield view, metrics, _build_point_table(embedding, labels)


def _compute_knn_accuracy(vectors: np.ndarray, labels: np.ndarray) -> float:
    """Return the cross-validated 5-NN accuracy, with each attack in the same fold as its control."""
    pair_ids = np.arange(len(vectors)) % (len(vectors) // 2)
    folds = GroupKFold(_FOLD_COUNT)
    return cross_val_score(KNeighborsClassifier(), vectors, labels, groups=pair_ids, cv=folds).mean()


def _build_point_table(embedding: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"kind": labels, "x": embedding[:, 0], "y": embedding[:, 1]})


def list_inputs(graph: CellGraph, _: object) -> dict[str, Any]:
    return {
        "context": graph.context,
        "sampler": graph.build_sampler(graph.params.sampler),
        "noifi_options": graph.params.get_detector_options("noifi"),
        "attacks": graph.attacks,
    }


METHOD = Measure(measure_projection, list_inputs)
