"""Detectors that hold a fitted scikit-learn or PyOD estimator."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from noifi import NoifiError
from noifi.detectors.contract import Detector, deserialize_detector, serialize_detector
from noifi.detectors.fitting import fit_detector


class SupervisedForest(Detector):
    def __init__(self, classifier, sampler):
        super().__init__(classifier, sampler)
        self.forest = make_pipeline(StandardScaler(copy=False), RandomForestClassifier(3))

    def fit(self, data):
        self.fit_estimator("forest", data.training[:, 0, 0], data.rng.integers(2, size=len(data.training)))

    def score(self, windows, draws):
        return windows.new_tensor(self.forest.predict_proba(windows[:, 0, 0].cpu().numpy())[:, 1])


class DirectlyFittedForest(SupervisedForest):
    def fit(self, data):
        self.forest.fit(data.training[:, 0, 0].copy(), np.arange(len(data.training)) % 2)


class ForestCreatedInFit(Detector):
    def fit(self, data):
        self.forest = RandomForestClassifier(3)
        SupervisedForest.fit(self, data)


class ForestTunedInFit(SupervisedForest):
    def fit(self, data):
        self.forest.set_params(randomforestclassifier__max_depth=2)
        super().fit(data)


def fit_and_restore(method, job, **options):
    detector = fit_detector(method, job.classifier, job.training_windows, 0, options=options)
    return detector, deserialize_detector(serialize_detector(detector), job.classifier)


def test_documented_pyod_detector_detects_noise_and_survives_serialization(job, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    (source,) = re.findall(r"```python\n(from pyod.*?)```", page, re.DOTALL)
    (tmp_path / "feature_forest.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    noisy_windows = job.windows + job.rng.normal(0, 3, job.windows.shape).astype(np.float32)

    detector, restored = fit_and_restore("feature_forest:METHOD", job, trees=20)

    scores = detector.compute_scores(job.windows, 0)
    np.testing.assert_array_equal(restored.compute_scores(job.windows, 0), scores)
    assert (detector.compute_scores(noisy_windows, 0)[:, None] > scores).mean() > 0.8


def test_supervised_pipeline_survives_serialization(job):
    detector, restored = fit_and_restore(SupervisedForest, job)

    scores = detector.compute_scores(job.windows.copy(), 0)
    np.testing.assert_array_equal(restored.compute_scores(job.windows.copy(), 0), scores)
    assert len(set(scores)) > 1


def test_directly_fitted_estimator_is_rejected_on_serialization(job):
    with pytest.raises(NoifiError, match=r"'forest' cannot be saved.*fit_estimator"):
        fit_and_restore(DirectlyFittedForest, job)


def test_parameter_changed_in_fit_is_rejected(job):
    with pytest.raises(NoifiError, match="changed the parameter 'randomforestclassifier__max_depth'"):
        fit_and_restore(ForestTunedInFit, job)


def test_estimator_created_in_fit_is_rejected(job):
    with pytest.raises(NoifiError, match="create the estimator 'forest' in `__init__`"):
        fit_and_restore(ForestCreatedInFit, job)
