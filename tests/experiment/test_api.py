"""`compare` and `audit` on a user-defined model."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from tiny import CLASSES, FAST_SAMPLER_OPTIONS, make_windows, train_user_model
from torch import nn

import noifi
from noifi import Guard, NoifiError
from noifi.attacks.suite import plan_attacks
from noifi.compute.scaling import WINDOW_AXES, scale
from noifi.detectors.contract import Detector
from noifi.experiment.in_memory import DEFAULT_ATTACKS
from noifi.experiment.scoring import score_sets
from noifi.experiment.window_sets import WindowSet
from noifi.models.contract import compute_log_odds
from noifi.samplers.contract import Sampler

pytestmark = pytest.mark.xdist_group("library")


def make_user_windows(count, seed):
    """Return windows with axes (packet, subcarrier) and amplitudes in the thousands, and their labels."""
    windows, labels = make_windows(count, seed)
    return 100 * windows[:, 0].transpose(0, 2, 1), labels


TRAINING = make_user_windows(240, 0)
CALIBRATION = make_user_windows(120, 1)[0]
HELD_OUT = make_user_windows(60, 2)
FAST_OPTIONS = {"attacked": 8, "audited": 4, "steps": 5}


class UserModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv1d(16, 16, 5), nn.ReLU(), nn.Conv1d(16, 16, 5), nn.ReLU())
        self.out = nn.Linear(16, 3)

    def forward(self, windows):
        # ONNX has no `cummax`, and `compare` must not need an export.
        windows = windows + 0 * windows.cummax(1).values if getattr(self, "unexportable", False) else windows
        return self.out(self.net(((windows - windows.mean(1, keepdim=True)) / 100).transpose(1, 2)).mean(2))


class Roughness(Detector):
    def score(self, windows, draws):
        return scale(windows)[0].diff(dim=3).abs().mean(WINDOW_AXES)


@pytest.fixture(scope="module")
def model():
    return train_user_model(UserModel, *TRAINING)


@pytest.fixture(scope="module")
def guard(model):
    options = {
        "sampler_options": FAST_SAMPLER_OPTIONS["probe"],
        "opinion_options": {"epochs": 20, "eps": 0.005},
    }
    return Guard.fit(model, TRAINING[0], CALIBRATION, classes=CLASSES, **options)


def test_compare_accepts_custom_detectors_attacks_and_examples(model, monkeypatch, tmp_path):
    monkeypatch.setattr(model, "unexportable", True, raising=False)
    windows = torch.tensor(HELD_OUT[0]).requires_grad_()
    (gradient,) = torch.autograd.grad(
        nn.functional.cross_entropy(model(windows), torch.tensor(HELD_OUT[1])), windows
    )
    saved = HELD_OUT[0] + 0.02 * np.ptp(HELD_OUT[0], axis=(1, 2), keepdims=True) * gradient.sign().numpy()

    report = noifi.compare(
        model,
        TRAINING[0],
        CALIBRATION,
        *HELD_OUT,
        detectors=["noisec", "artifacts", Roughness],
        attacks={"pgd": {"steps": 5}, "mine": lambda job: np.full_like(job.windows, job.eps)},
        adversarial={"saved": saved},
        eps=[0.02, 0.05],
        sampler="dct",
        **FAST_OPTIONS,
    )
    report.save(tmp_path / "report.html")

    attacks = report.tables["attacks"]
    budgets = report.tables["budgets"]
    assert attacks[["attack", "eps"]].to_numpy().tolist() == [
        *(["pgd", 0.02], ["pgd", 0.05], ["mine", 0.02], ["mine", 0.05], ["saved", 0.02])
    ]
    assert budgets["eps"].unique().tolist() == [0.005, 0.01, 0.02, 0.025, 0.05]
    assert budgets.groupby(["detector", "attacker"])["evasion"].is_monotonic_increasing.all()
    assert budgets.groupby("detector")["attacker"].nunique().to_dict() == {
        "noisec": 3,
        "artifacts": 3,
        "Roughness": 3,
    }
    indices = report.examples.rows("pgd")
    attacked = report.examples["pgd"]
    fooled = model(torch.tensor(attacked)).argmax(1).numpy() != HELD_OUT[1]
    assert fooled[indices].mean() == attacks["success"][1] > 0.5
    np.testing.assert_allclose(report.examples["saved, eps 0.02"][indices], saved[indices], rtol=1e-5)
    assert report.examples["selective against noisec"].shape == HELD_OUT[0].shape
    assert "add <code>smallest</code>" in (tmp_path / "report.html").read_text()


def test_evasion_is_high_if_detector_flags_only_large_perturbations(trained_classifier_data):
    clean = torch.tensor(np.concatenate([trained_classifier_data.windows, make_windows(120, 1)[0]]))

    labels = trained_classifier_data.classifier(clean).argmax(1)

    class LargePerturbationDetector(Detector):
        """An oracle with the clean windows, which scores only large perturbations by the label's log odds."""

        def score(self, windows, draws):
            nearest_indices = torch.cdist(windows.flatten(1), clean.flatten(1)).argmin(1)
            is_large = (windows - clean[nearest_indices]).flatten(1).std(1) > 0.008 * np.ptp(
                trained_classifier_data.windows[0]
            )
            return is_large * (50 - compute_log_odds(self.classifier(windows), labels[nearest_indices]))

    report = noifi.compare(
        trained_classifier_data.classifier,
        trained_classifier_data.training,
        make_windows(120, 1)[0],
        trained_classifier_data.windows,
        trained_classifier_data.labels,
        detectors=[LargePerturbationDetector],
        attacks={"fgsm": {}, "bim": {}, "pgd": {}, "smallest": {"norm": "l2"}},
        eps=0.02,  # at 0.05, any noise fools this small model
        attacked=30,
        audited=0,
    )

    assert report.tables["comparison"]["auroc"][0] > 0.9
    assert report.tables["budgets"].query("attacker == 'unaware'")["evasion"].max() > 0.8


def test_audit_reports_evasion_with_and_without_saved_guard(model, guard, tmp_path, capsys):
    guard.save(tmp_path / "guard")
    options = {**FAST_OPTIONS, "eps": 0.1, "attacks": {"pgd": {}, "smooth": {}}}
    capsys.readouterr()

    unguarded = noifi.audit(model, *HELD_OUT, **options)
    guarded = noifi.audit(model, *HELD_OUT, guard=Guard.load(tmp_path / "guard"), **options)

    assert capsys.readouterr().out.startswith("Clean accuracy: ")
    assert unguarded.accuracy > 0.9 and unguarded.tables["attacks"]["success"].max() == 1
    assert (
        "No detector was evaluated" in unguarded.render_html()
        and "No detector was evaluated" not in guarded.render_html()
    )
    assert guarded.tables["attacks"]["attack"].tolist() == ["pgd", "smooth"]
    assert guarded.tables["evasion"].query("attack == 'worst'")["n"].tolist() == [4]
    assert (
        "every benign noise type" not in guarded.render_html()
        and "No black-box attack was run" in guarded.render_html()
    )
    informed = guarded.tables["budgets"].query("detector == 'guard' and attacker == 'informed'")
    evaded = np.zeros(len(HELD_OUT[0]), bool)
    for key in (key for key in guarded.examples if "against noifi-plus" not in key):
        verdict = guard.check(guarded.examples[key])
        indices = guarded.examples.rows(key)
        evaded[indices] |= (verdict.trusted & (verdict.label != HELD_OUT[1]))[indices]
    assert evaded[guarded.examples.rows("joint against guard, eps 0.005")].mean() <= informed["evasion"].max()
    with pytest.raises(NoifiError, match="is a directory; name a file"):
        unguarded.save(tmp_path)
    with pytest.raises(NoifiError, match="another model"):
        noifi.audit(UserModel(), *HELD_OUT, guard=guard)


def test_audit_accepts_format_1_guard(trained_classifier_data):
    guard = Guard.load(Path(__file__).parents[1] / "fixtures/guard-v1")
    windows = trained_classifier_data.windows[
        guard.check(trained_classifier_data.windows).label
        == trained_classifier_data.classifier.predict(trained_classifier_data.windows)
    ]

    report = noifi.audit(
        trained_classifier_data.classifier,
        windows,
        trained_classifier_data.classifier.predict(windows),
        guard,
        attacks={"pgd": {}},
        **FAST_OPTIONS,
    )

    clean = report.tables["false_alarms"].set_index("noise").loc["clean", "rate"]
    assert clean == pytest.approx(guard.check(windows).adversarial.mean())
    assert report.tables["guard"]["disputed"].sum() == 0


def test_audit_restores_rng_and_torch_state(model, monkeypatch):
    def get_process_state():
        backends = torch.backends
        flags = backends.mkldnn.conv.fp32_precision, backends.cudnn.enabled, torch.get_num_threads()
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), flags

    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    initial_state = get_process_state()

    with torch.inference_mode():
        report = noifi.audit(
            model, *HELD_OUT, attacks={"uap": {"windows": 4, "passes": 1}}, attacked=2, device="cpu"
        )

    assert report.accuracy > 0.9 and get_process_state() == initial_state
    monkeypatch.undo()
    assert torch.backends.mkldnn.conv.fp32_precision == "none"


def test_audit_accepts_class_names_as_labels(model):
    names = np.array(CLASSES)[HELD_OUT[1]]
    options = {"attacked": 2, "attacks": {"fgsm": {}}}

    assert noifi.audit(model, HELD_OUT[0], names, classes=CLASSES, **options).accuracy > 0.9
    with pytest.raises(NoifiError, match=r"labels: 'fall' is not among the classes.*pass `classes`"):
        noifi.audit(model, HELD_OUT[0], names)
    with pytest.raises(NoifiError, match="labels: expected 60 class indices from 0 to 2"):
        noifi.audit(model, HELD_OUT[0], HELD_OUT[1] + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guard": "guard"}, "guard: .*Guard.load"),
        ({"attacks": ["pgd"]}, "attacks: expected names with their options"),
        ({"eps": [0.01, 2]}, "eps.1: Input should be less than 1"),
        ({"device": "gpu"}, "device: cannot use 'gpu'"),
        ({"adversarial": {"mine": HELD_OUT[0][:5]}}, "a finite copy of each of the 60 windows"),
    ],
)
def test_audit_rejects_invalid_options(model, options, message):
    with pytest.raises(NoifiError, match=message):
        noifi.audit(model, *HELD_OUT, **{"attacks": {"fgsm": {}}, **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detectors": ["noisek"]}, "detectors: unknown name 'noisek'"),
        ({"detectors": [Roughness, Roughness]}, "each with a unique name"),
        ({"detectors": ["os:system"]}, "subclass of Detector"),
        ({"detector_options": {"noisec": {}}}, "'noisec' is not among the detectors"),
        ({"detector_options": {"noifi": {"n_rand": 10**9}}}, "n_rand: .*1000"),
    ],
)
def test_compare_rejects_invalid_options(model, options, message):
    with pytest.raises(NoifiError, match=message):
        noifi.compare(model, TRAINING[0], CALIBRATION, *HELD_OUT, **options)


def test_default_attacks_match_params_file():
    groups = yaml.safe_load((Path(__file__).parents[2] / "params.yaml").read_text())["attacks"]

    assert plan_attacks(DEFAULT_ATTACKS) == [
        plan for group in groups.values() for plan in plan_attacks(group)
    ]


def test_audit_rejects_model_without_gradient(model):
    class Detached(nn.Module):
        def forward(self, windows):
            return model(windows.detach())

    with pytest.raises(NoifiError, match=r"^model: .*need its gradient"):
        noifi.audit(Detached(), *HELD_OUT)


def test_scoring_batch_size_accounts_for_detector_passes(trained_classifier_data):
    batch_sizes = []

    class ManyPasses(Roughness):
        passes = 200

        def score(self, windows, draws):
            batch_sizes.append(len(windows))
            return super().score(windows, draws)

    detector = ManyPasses(
        trained_classifier_data.classifier, Sampler(trained_classifier_data.windows.shape[1:])
    )
    window_set = WindowSet(
        pd.DataFrame({"window": range(len(trained_classifier_data.windows))}), trained_classifier_data.windows
    )

    scores = score_sets({"many": detector}, [window_set], seed=0)["many"]

    assert len(scores) == sum(batch_sizes) == 60
    assert max(batch_sizes) * 200 * trained_classifier_data.windows[0].size <= 300_000
