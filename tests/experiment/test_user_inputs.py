"""`Guard.fit`, `audit` and `compare` with data loaders, several model outputs and ineffective attacks."""

import numpy as np
import pytest
import torch
from tiny import make_windows
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import noifi
from noifi.evaluation.report import Report


class TwoOutputModel(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(512, 3)

    def forward(self, windows):
        features = windows.flatten(1) - 20
        return features, self.head(features)


MODEL = TwoOutputModel()
OPTIONS = {"output_key": 1, "time_axis": 2}


def make_loader(window_count, seed):
    """Return a shuffling loader of windows with the labels that `MODEL` predicts."""
    windows = torch.tensor(make_windows(window_count, seed)[0])
    return DataLoader(TensorDataset(windows, MODEL(windows)[1].argmax(1)), 7, shuffle=True)


def return_zero_perturbation(job):
    return np.zeros_like(job.windows)


def test_compare_reports_attack_that_perturbs_no_window(tmp_path):
    report = noifi.compare(
        MODEL,
        make_loader(30, 0),
        make_loader(20, 1).dataset,
        make_loader(10, 2),
        detectors=["noifi"],
        sampler="dct",
        attacks={"zero": return_zero_perturbation},
        audited=0,
        false_alarm_rate=0.05,
        **OPTIONS,
    )
    report.save_tables(tmp_path)

    assert report.accuracy == 1
    assert report.tables["attacks"]["success"].tolist() == [0]
    assert "causes misclassification of 0% of 10" in Report.from_directories(tmp_path).render_html()


@pytest.mark.slow
def test_guard_and_audit_accept_loaders_and_output_key():
    guard = noifi.Guard.fit(
        MODEL,
        make_loader(30, 0),
        make_loader(20, 1),
        0.05,
        validation_windows=make_loader(10, 3),
        detector="noifi",
        sampler="dct",
        opinion_options={"epochs": 1},
        **OPTIONS,
    )
    loader = make_loader(10, 2)
    guard.recalibrate(make_loader(20, 4))

    report = noifi.audit(
        MODEL, loader, guard=guard, attacks={"zero": return_zero_perturbation}, audited=0, **OPTIONS
    )

    assert guard.check(loader).label.tolist() == loader.dataset.tensors[1].tolist()
    assert report.accuracy == 1 and report.tables["budgets"]["evasion"].max() == 0
    assert "trusted by the guard" in report.render_html()


def test_audit_requires_labels_for_array():
    with pytest.raises(noifi.NoifiError, match=r"^labels: required"):
        noifi.audit(MODEL, make_windows(10, 0)[0], **OPTIONS)
