"""`Guard.fit` on user models with unusual state, outputs or operators."""

import subprocess
import sys
from collections import namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest
import torch
from tiny import make_windows
from torch import nn

from noifi import Guard, NoifiError
from noifi.core.methods import list_method_names
from noifi.detectors.contract import Detector, resolve_detector_class
from noifi.detectors.fitting import resolve_sampler_name
from noifi.detectors.plus.examples import SelfTrainedDetector
from noifi.guard.layout import Layout
from noifi.guard.wrapping import WrappedModel

TRAINING_WINDOWS = make_windows(40, 0)[0]
CALIBRATION_WINDOWS = make_windows(20, 1)[0]


class Model(nn.Module):
    def __init__(self, forward_function=lambda net, windows: net(windows)):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(840, 3))
        self.forward_function = forward_function

    def forward(self, windows):
        return self.forward_function(self.net, windows - 20)


EXPECTED_LABELS = Model()(torch.tensor(CALIBRATION_WINDOWS)).argmax(1).numpy()


def fit_small_guard(model, **options):
    return Guard.fit(
        model,
        TRAINING_WINDOWS,
        CALIBRATION_WINDOWS,
        0.05,
        **{
            "detector": "noifi",
            "sampler": "dct",
            "opinion_options": {"epochs": 1},
            "time_axis": 2,
            **options,
        },
    )


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("state", ["compiled", "float64", "weight norm", "cached activation"])
def test_fit_accepts_model_state(state):
    model = Model()
    if state == "compiled":
        model = torch.compile(model, backend="eager")
    elif state == "float64":
        model.double()
    elif state == "weight norm":
        nn.utils.weight_norm(model.net[0])
    else:
        model.cached_activation = model(torch.tensor(TRAINING_WINDOWS))

    assert (
        fit_small_guard(model).check(CALIBRATION_WINDOWS.astype(np.float64)).label.tolist()
        == EXPECTED_LABELS.tolist()
    )


def wrap_model(model, output_key=None):
    return WrappedModel(model, Layout.infer(TRAINING_WINDOWS, 2), TRAINING_WINDOWS, None, output_key)


@pytest.mark.parametrize(
    ("pack_outputs", "output_key"),
    [
        (lambda features, logits: (features, logits), 1),
        (lambda features, logits: [features, logits], -1),
        (lambda features, logits: {"features": features, "logits": logits}, "logits"),
        (namedtuple("Output", ["features", "logits"]), "logits"),
        (namedtuple("Output", ["features", "logits"]), 1),
        (make_dataclass("Output", ["features", "logits"]), "logits"),
    ],
)
def test_output_key_is_required_for_several_outputs_and_selects_logits(pack_outputs, output_key):
    model = Model(lambda net, x: pack_outputs(x.mean((1, 3)), net(x)))

    assert wrap_model(model, output_key).predict(CALIBRATION_WINDOWS).tolist() == EXPECTED_LABELS.tolist()
    with pytest.raises(NoifiError, match=r"^output_key: .*several.*\(32, 16\).*\(32, 3\)"):
        wrap_model(model)
    with pytest.raises(NoifiError, match=r"^output_key: 2 selects no tensor"):
        wrap_model(model, 2)


@pytest.mark.parametrize(
    "forward_function",
    [lambda net, x: {"logits": net(x)}, lambda net, x: net(x)[:, :, None, None], lambda net, x: net(x)[None]],
)
def test_unambiguous_output_needs_no_output_key(forward_function):
    assert (
        wrap_model(Model(forward_function)).predict(CALIBRATION_WINDOWS).tolist() == EXPECTED_LABELS.tolist()
    )


def store_activations(net, windows):
    net.activations = [net[0](windows)]
    net.last_activation = net.activations[0]
    return net[1:](net.last_activation)


def apply_autocast(net, windows):
    with torch.autocast("cpu", torch.bfloat16):
        return net(windows)


def apply_fft(windows):
    return torch.fft.fft(windows).abs()


class TransformerModel(Model):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 8, batch_first=True), 1)

    def forward(self, windows):
        return self.net(self.encoder(windows[:, 0] - 20)[:, None])


MODEL_FACTORIES = {
    "transformer": TransformerModel,
    "stored activations": lambda: Model(store_activations),
    "autocast": lambda: Model(apply_autocast),
    "fft": lambda: Model(lambda net, x: net(apply_fft(x))),
    "uneven pooling": lambda: Model(
        lambda net, x: net(nn.functional.adaptive_avg_pool2d(x[..., 3:], (16, 32)))
    ),
    "fft and stored activations": lambda: Model(lambda net, x: store_activations(net, apply_fft(x))),
    "fft and autocast": lambda: Model(lambda net, x: apply_autocast(net, apply_fft(x))),
    "fft and softmax": lambda: Model(lambda net, x: net(apply_fft(x)).softmax(1)),
}
FAST_PLUS_OPTIONS = {"attacks": 12, "surrogates": 0, "examples": 60, "steps": 1}


def assert_guard_matches_model(guard, model):
    expected_labels = model.eval()(torch.tensor(CALIBRATION_WINDOWS)).argmax(1)
    assert guard.check(CALIBRATION_WINDOWS).label.tolist() == expected_labels.tolist()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if "fft" in name or "pooling" in name else ())
        for name in MODEL_FACTORIES
    ],
)
def test_fit_accepts_model_operators(name):
    model = MODEL_FACTORIES[name]()

    assert_guard_matches_model(fit_small_guard(model), model)
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.slow
@pytest.mark.parametrize(
    "detector", [name for name in list_method_names("detectors") if resolve_detector_class(name).exportable]
)
def test_every_exportable_detector_supports_dynamo_exporter(detector):
    model = MODEL_FACTORIES["fft"]()
    sampler_name = resolve_sampler_name(detector, "unet")
    sampler_options = {"unet": {"steps": 2}, "bottleneck": {"epochs": 1}}.get(sampler_name)
    is_self_trained = issubclass(resolve_detector_class(detector), SelfTrainedDetector)

    guard = fit_small_guard(
        model,
        detector=detector,
        sampler="unet",
        sampler_options=sampler_options,
        detector_options=FAST_PLUS_OPTIONS if is_self_trained else None,
    )

    assert_guard_matches_model(guard, model)


class UntrainableDetector(Detector):
    def fit(self, data):
        pytest.fail("training started")

    def score(self, windows, draws):
        return windows.mean((1, 2, 3))


def test_data_dependent_control_flow_is_rejected_before_training():
    model = Model(lambda net, x: net(torch.stack([w if w[0, 0, 0] > w[0, 0, 1] else -w for w in x])))

    with pytest.raises(NoifiError, match=r"^model: .*control flow"):
        fit_small_guard(model, detector=UntrainableDetector)


@pytest.mark.slow
def test_unexportable_detector_is_named_before_training():
    class DigammaDetector(UntrainableDetector):
        def score(self, windows, draws):
            return super().score(windows, draws).digamma()

    with pytest.raises(NoifiError, match=r"^detector: .*DigammaDetector.*although the model can.*digamma"):
        fit_small_guard(Model(), detector=DigammaDetector)


def test_fit_computes_gradients_under_inference_mode():
    model = Model()

    with torch.inference_mode():
        guard = fit_small_guard(model, detector="noifi-plus", sampler_options=FAST_PLUS_OPTIONS)

    assert guard.check(CALIBRATION_WINDOWS).label.tolist() == EXPECTED_LABELS.tolist()


@pytest.mark.parametrize(
    ("forward_function", "message"),
    [
        (lambda net, x: net(x).argmax(1), "remove the argmax"),
        (lambda net, x: net(x).numpy(), "return a tensor of logits, got ndarray"),
        (lambda net, x: net(x)[:, None].expand(-1, 5, -1), r"shape \(32, 5, 3\)"),
        (lambda net, x: net(x).repeat(5, 1), r"shape \(160, 3\)"),
        (lambda net, x: net(x).T, r"shape \(3, 32\)"),
        (lambda net, x: net(x.log()), "contains NaN"),
        (lambda net, x: net(x.transpose(1, 2)), "model's axis order"),
        (lambda net, x: net(x / torch.tensor(np.ones(32))), "runs in float32"),
        (lambda net, x: torch._assert(False, "56 rows"), "fails on windows.*56 rows"),
        (lambda net, x: net(torch.from_numpy(x.numpy())), "need its gradient"),
        (lambda net, x: net(x.detach()), "need its gradient"),
    ],
)
def test_fit_rejects_unsupported_model_with_cause(forward_function, message):
    with pytest.raises(NoifiError, match=f"^model: .*{message}"):
        fit_small_guard(Model(forward_function), detector="noifi-plus")


@pytest.mark.parametrize(
    ("forward_function", "message"),
    [
        (lambda net, x: net(nn.functional.dropout(x)), "nondeterministic"),
        (lambda net, x: net(x.squeeze()[:, None]), "batch size 1"),
        (lambda net, x: net(x - x.mean(0)), "other windows in the batch"),
    ],
)
def test_fit_warns_about_inconsistent_outputs(forward_function, message):
    with pytest.warns(UserWarning, match=message), pytest.raises(NoifiError, match="ONNX"):
        fit_small_guard(Model(forward_function))


@pytest.mark.slow
def test_dynamo_fallback_is_silent_and_omits_file_paths(capfd):
    model = Model()
    model.net = nn.Sequential(
        nn.Flatten(1, 2), nn.Conv1d(16, 4, 3), nn.AdaptiveAvgPool1d(4), nn.Flatten(), nn.Linear(16, 3)
    )

    guard = fit_small_guard(model, detector="noisec")

    assert (
        guard.check(CALIBRATION_WINDOWS).label.tolist()
        == model(torch.tensor(CALIBRATION_WINDOWS)).argmax(1).tolist()
    )
    assert b".py" not in guard.artifacts["graph.onnx"]
    assert "".join(capfd.readouterr()).count("\n") == 1


def test_failed_export_prints_nothing(capfd):
    with pytest.raises(NoifiError, match=r"cannot be exported.*digamma"):
        fit_small_guard(Model(lambda net, x: net(x.square().add(1).digamma())))

    assert capfd.readouterr() == ("", "")


def test_fit_without_torch_names_missing_package():
    program = "import sys, noifi; sys.modules['torch'] = None; noifi.Guard.fit(None, None, None)"

    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert result.stderr.endswith("`Guard.fit` needs the full install; torch is missing\n")
