"""`Guard.fit`, `check` and `recalibrate` on a user-defined model."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from tiny import CLASSES, FAST_SAMPLER_OPTIONS, make_windows, train_user_model
from torch import nn

from noifi import Guard, NoifiError, Recipe
from noifi.detectors.contract import Detector


class UserModel(nn.Module):
    """Takes (window, packet, subcarrier) amplitudes around 2000 and normalizes them in `forward`."""

    def __init__(self, output_count=3):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(16, 16, 5), nn.BatchNorm1d(16), nn.ReLU(), nn.Conv1d(16, 16, 5), nn.ReLU()
        )
        self.out = nn.Sequential(nn.Dropout(0.1), nn.Linear(16, output_count))

    def forward(self, windows):
        windows = (windows - windows.mean(1, keepdim=True)) / 100
        return self.out(self.body(windows.transpose(1, 2)).mean(2))


class ConstantDetector(Detector):
    """Scores every window 0 and records the argument of `fit`."""

    def fit(self, data):
        ConstantDetector.fit_data = data

    def score(self, windows, draws):
        return 0 * windows.mean((1, 2, 3))


def make_user_windows(count, seed):
    windows, labels = make_windows(count, seed)
    return 100 * windows[:, 0].transpose(0, 2, 1), labels


TRAINING_WINDOWS, TRAINING_LABELS = make_user_windows(240, 0)
CALIBRATION_WINDOWS = make_user_windows(120, 1)[0]
TEST_WINDOWS, TEST_LABELS = make_user_windows(60, 2)


def fit_small_guard(model, training=TRAINING_WINDOWS, calibration=CALIBRATION_WINDOWS, **options):
    return Guard.fit(
        model,
        training,
        calibration,
        **{
            "detector": "noifi",
            "sampler": "dct",
            "opinion_options": {"epochs": 1},
            "time_axis": 0,
            **options,
        },
    )


@pytest.fixture(scope="module")
def model():
    return train_user_model(UserModel, TRAINING_WINDOWS, TRAINING_LABELS)


@pytest.fixture(scope="module")
def guard(model):
    recipe = Recipe(layout=(2, 8), mode="sliding", length=32)
    options = FAST_SAMPLER_OPTIONS["probe"]
    return Guard.fit(
        model,
        torch.tensor(TRAINING_WINDOWS),
        CALIBRATION_WINDOWS,
        classes=CLASSES,
        recipe=recipe,
        sampler_options=options,
        opinion_options={"epochs": 20, "eps": 0.005},
    )


def test_check_preserves_labels_accepts_benign_windows_and_flags_attacks(model, guard):
    windows = torch.tensor(TEST_WINDOWS).requires_grad_()
    labels = torch.tensor(TEST_LABELS)
    logits = copy.deepcopy(model).eval()(windows)
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(logits, labels), windows)
    attacked = windows + 0.05 * np.ptp(TEST_WINDOWS[0]) * gradient.sign()

    benign = guard.check(windows)

    assert benign.label.tolist() == logits.argmax(1).tolist()
    assert benign.adversarial.mean() <= 0.05
    assert guard.check(attacked).adversarial.mean() >= 0.8
    assert (benign.adversarial == (benign.p_value <= 0.01)).all()
    assert guard.check(TEST_WINDOWS[3]).score == pytest.approx(benign.score[3:4])
    assert guard.check(list(windows)).score == pytest.approx(benign.score)


def test_fit_does_not_modify_model(model):
    initial_state = copy.deepcopy(model.state_dict())

    fit_small_guard(model, feature_layer="body.2")

    assert model.training and all(parameter.requires_grad for parameter in model.parameters())
    assert all(torch.equal(value, initial_state[key]) for key, value in model.state_dict().items())
    assert not any(layer._forward_hooks for layer in model.modules())


def test_check_packets_matches_check(guard):
    packets = TEST_WINDOWS[:3].reshape(96, 2, 8)

    starts, verdict = guard.check_packets(packets)

    assert starts.tolist() == [0, 32, 64]
    np.testing.assert_array_equal(verdict.score, guard.check(TEST_WINDOWS[:3]).score)


def test_unusable_windows_are_adversarial(guard):
    windows = TEST_WINDOWS[:4].copy()
    windows[0, 0, 0] = np.nan
    windows[1, 0, 0] = np.inf
    windows[2] = 7

    verdict = guard.check(windows)

    assert set(verdict.status[:3]) == {"unusable"} and verdict.adversarial[:3].all()
    assert verdict.label.tolist()[:3] == [-1] * 3 and verdict.label[3] >= 0
    assert len(guard.check(windows[:0]).score) == 0
    with pytest.raises(NoifiError, match=r"shape \(32, 16\).*got \(4, 16, 32\); transpose"):
        guard.check(windows.transpose(0, 2, 1))
    with pytest.raises(NoifiError, match="amplitude of complex"):
        guard.check(windows.astype(complex))


def test_scores_are_random_without_seed_and_reproducible_across_threads(model):
    guard = fit_small_guard(model)

    with ThreadPoolExecutor(8) as pool:
        scores = list(pool.map(lambda window: guard.check(window, seed=1).score[0], TEST_WINDOWS))

    np.testing.assert_array_equal(scores, guard.check(TEST_WINDOWS, seed=1).score)
    assert (guard.check(TEST_WINDOWS).score != guard.check(TEST_WINDOWS).score).any()


def test_recalibrate_adapts_threshold_to_noisier_windows(model):
    opinion_options = {"epochs": 20, "eps": 0.005}
    guard = fit_small_guard(model, calibrate_on=["clean"], detector="noisec", opinion_options=opinion_options)
    noisy_windows = make_user_windows(300, 3)[0] + np.random.default_rng(0).normal(0, 50, (300, 32, 16))
    assert guard.check(noisy_windows[200:]).adversarial.mean() > 0.15

    with pytest.warns(UserWarning, match="threshold rises"):
        guard.recalibrate(noisy_windows[:200])

    assert guard.check(noisy_windows[200:]).adversarial.mean() <= 0.05


def test_fit_warns_when_calibration_overlaps_training(model):
    overlapping_windows = CALIBRATION_WINDOWS[:10].reshape(-1, 16)[16:-16].reshape(-1, 32, 16)

    with pytest.warns(UserWarning, match="10 of 120 share packets with train_windows"):
        fit_small_guard(model, np.concatenate([TRAINING_WINDOWS, overlapping_windows]))


def test_scale_change_warns_and_recalibrate_adapts(model, guard, tmp_path):
    guard.save(tmp_path)
    loaded = Guard.load(tmp_path)
    assert set(loaded.check(TEST_WINDOWS * 4).status) == {"foreign"}

    # At this scale the model predicts one class only.
    with pytest.warns(UserWarning, match="by -48 dB"), pytest.raises(NoifiError, match="retrain"):
        loaded.recalibrate(CALIBRATION_WINDOWS / 255, calibrate_on="clean")
    with pytest.warns(UserWarning, match=r"power differs from the previous windows by \+12 dB"):
        loaded.recalibrate(CALIBRATION_WINDOWS * 4)

    assert loaded.check(TEST_WINDOWS * 4).adversarial.mean() <= 0.05
    assert loaded.check(TEST_WINDOWS).adversarial.all()
    with pytest.warns(UserWarning, match="^calibration_windows: power differs from the training windows"):
        fit_small_guard(model, calibration=CALIBRATION_WINDOWS / 255)


def test_robust_classifier_disputes_attack_missed_by_detector(model, capsys):
    options = {"detector": ConstantDetector, "opinion_options": {"epochs": 20, "eps": 0.005}}
    windows = torch.tensor(TEST_WINDOWS).requires_grad_()
    labels = torch.tensor(TEST_LABELS)
    guard = fit_small_guard(model, **options)
    eval_model = copy.deepcopy(model).eval()
    attacked = windows
    for _ in range(10):
        (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(eval_model(attacked), labels), attacked)
        attacked = attacked + 1.6 * gradient.sign()

    benign = guard.check(windows)
    verdict = guard.check(attacked)

    misclassified = verdict.label != TEST_LABELS
    assert benign.trusted.mean() >= 0.85 and misclassified.mean() > 0.5
    assert (verdict.status[misclassified] == "disputed").mean() > 0.8 and not verdict.trusted[
        misclassified
    ].any()
    assert not verdict.adversarial[verdict.status == "disputed"].any()
    assert f"agrees with the model on {guard.thresholds.disputes.agreement:.1%}" in capsys.readouterr().out


def test_detector_validation_windows_are_disjoint_from_training(model):
    fit_small_guard(model, detector=ConstantDetector)
    assert len(ConstantDetector.fit_data.held_out) + len(ConstantDetector.fit_data.training) == 240
    assert not set(ConstantDetector.fit_data.held_out[:, 0, 0, 0]) & set(
        ConstantDetector.fit_data.training[:, 0, 0, 0]
    )

    fit_small_guard(model, detector=ConstantDetector, validation_windows=TEST_WINDOWS)
    assert (len(ConstantDetector.fit_data.training), len(ConstantDetector.fit_data.held_out)) == (240, 60)


def test_fit_restores_precision_flags_and_rng_state(model, monkeypatch):
    def get_global_state():
        flags = torch.backends.cudnn.conv.fp32_precision, torch.are_deterministic_algorithms_enabled()
        return *flags, random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    initial_state = get_global_state()

    fit_small_guard(model, device="cpu")

    assert get_global_state() == initial_state


class RecurrentModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(16, 8, batch_first=True)
        self.out = nn.Linear(8, 3)

    def forward(self, windows):
        return self.out(self.gru(windows.view(len(windows), 32, 16) / 1000 - 2)[0][:, -1])


@pytest.mark.parametrize("model_type", ["one logit", "one probability", "softmax", "recurrent"])
def test_fit_supports_model_type(model_type, model):
    single_output_model = copy.deepcopy(model)
    single_output_model.out[1].weight.data = model.out[1].weight.data[:1]
    single_output_model.out[1].bias.data = model.out[1].bias.data[:1]
    variant, decision_threshold = {
        "one logit": (nn.Sequential(single_output_model, nn.Flatten(0)), 0),
        "one probability": (nn.Sequential(single_output_model, nn.Sigmoid()), 0.5),
        "softmax": (nn.Sequential(copy.deepcopy(model), nn.Softmax(1)), None),
        "recurrent": (RecurrentModel(), None),
    }[model_type]
    outputs = variant.eval()(torch.tensor(TEST_WINDOWS))

    labels = fit_small_guard(variant).check(TEST_WINDOWS).label

    expected = (
        outputs.argmax(1) if decision_threshold is None else (outputs.flatten() > decision_threshold).long()
    )
    assert labels.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": CALIBRATION_WINDOWS[:98]}, "at least 99 calibration windows.*got 98"),
        (
            {
                "calibration": np.lib.stride_tricks.sliding_window_view(
                    CALIBRATION_WINDOWS[:60].reshape(-1, 16), (32, 16)
                )[::8, 0]
            },
            "got 60",
        ),
        ({"calibration": CALIBRATION_WINDOWS[:77]}, "got 77 of 77.*false_alarm_rate=0.0129$"),
        ({"calibration": TRAINING_WINDOWS}, "calibration_windows: all windows are in train_windows"),
        ({"training": np.zeros((5, 32, 16))}, "train_windows: window 0 is constant"),
        (
            {"training": TRAINING_WINDOWS[:, :, :8], "calibration": CALIBRATION_WINDOWS[:, :, :8]},
            "model: `forward` fails on windows",
        ),
        ({"training": (TRAINING_WINDOWS, TRAINING_LABELS)}, "train_windows: .*paired with labels"),
        ({"classes": dict(enumerate(CLASSES))}, "classes: expected a list"),
        ({"sampler": "svd"}, "sampler svd cannot be exported"),
        ({"detector_options": {"outlier": "kde"}}, "kde.*pipeline only"),
        ({"detector": "manda"}, "manda cannot be exported"),
        ({"feature_layer": "nowhere"}, "feature_layer: no layer 'nowhere'.*body.0"),
        ({"classes": ["one"]}, "1 names for a model with 3 classes"),
        ({"detector_options": {"n_rand": 10**9}}, "detector_options.n_rand: .*less than"),
        ({"opinion_options": {"epoch": 1}}, "opinion_options.epoch: unknown"),
        ({"device": "abacus"}, "device: cannot use"),
        ({"recipe": Recipe(layout=(2, 16), mode="sliding", length=16)}, "recipe: .*with time on axis 0"),
        ({"false_alarm_rate": 1.5}, "false_alarm_rate must lie between"),
    ],
)
def test_fit_rejects_invalid_argument(model, options, message):
    with pytest.raises(NoifiError, match=message):
        fit_small_guard(model, **options)
