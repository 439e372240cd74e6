"""Outlier scores of a feature vector relative to a few references (NoiFi paper, appendix D)."""

from typing import Literal

import numpy as np
from torch import Tensor

from noifi.detectors.statistics import compute_distance

Outlier = Literal["med", "knn", "kde", "ocsvm"]


def compute_outlier_score(method: Outlier, features: Tensor, references: Tensor) -> Tensor:
    """Return each window's outlier score of `features` relative to `references`.

    `features` is (window, feature) and `references` is (window, reference, feature). `method` is the mean
    Euclidean distance (`med`), k-nearest neighbours, kernel density estimation or a one-class SVM.
    """
    mean_distance = compute_distance(features[:, None], references).mean(1)
    if method == "med":
        return mean_distance
    points = features.detach().double().cpu().numpy()
    reference_sets = references.detach().double().cpu().numpy()
    scores = features.new_tensor(
        [
            _compute_pyod_score(method, point, reference_set)
            for point, reference_set in zip(points, reference_sets, strict=True)
        ]
    )
    # PyOD has no gradient. This term is exactly zero and supplies the mean distance's gradient.
    return scores + (mean_distance - mean_distance.detach())


def _compute_pyod_score(method: Outlier, point: np.ndarray, references: np.ndarray) -> float:
    from pyod.models.kde import KDE
    from pyod.models.knn import KNN
    from pyod.models.ocsvm import OCSVM

    reference_count, feature_count = references.shape
    offset = 0.0
    if method == "knn":
        # PyOD's fit requires k neighbours excluding the point itself, so k = 5 needs six references.
        model = KNN(n_neighbors=min(5, reference_count - 1), method="mean")
    elif method == "kde":
        # A single leaf keeps the density exact.
        model = KDE(bandwidth=1.0, leaf_size=reference_count)
        # Subtract the normalization constant, which would exhaust the score's float32 precision.
        offset = feature_count / 2 * np.log(2 * np.pi)
    else:
        # The paper's gamma of 1 / 512 gives every window one score when features are large.
        model = OCSVM(gamma="scale")
    return float(model.fit(references).decision_function(point[None])[0] - offset)
