"""Export a classifier, its detector and its robust classifier from PyTorch to one ONNX graph."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr

import numpy as np
import torch
from torch import Tensor, nn

from noifi.compute.batches import map_windows
from noifi.compute.scaling import scale
from noifi.core.errors import NoifiError
from noifi.detectors.contract import Detector, serialize_detector
from noifi.detectors.draws import DrawSpec
from noifi.guard.function_modes import copy_module
from noifi.guard.ood import subsample_evenly
from noifi.guard.robust_classifier import serialize_robust_classifier
from noifi.guard.runtime import Runtime
from noifi.models.contract import Classifier, Network

_OPSET_VERSION = 18
_INPUT_NAMES = ["window", "draws"]
_VALIDATION_WINDOW_COUNT = 8
_RELATIVE_TOLERANCE = 0.02


class _GuardModule(nn.Module):
    """The module that is exported. `opinion` is the robust classifier."""

    def __init__(
        self, classifier: Classifier, detector: Detector | None = None, opinion: Network | None = None
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self.detector = detector
        self.opinion = opinion
        self.draw_spec = DrawSpec() if detector is None else detector.draws

    def compute_outputs(self, window: Tensor, draws: Tensor) -> dict[str, Tensor]:
        # ONNX Runtime eliminates the subexpressions that these outputs share.
        outputs = {"logits": self.classifier(window)}
        if self.opinion is not None:
            outputs["opinion"] = self.opinion(window)
        if self.detector is not None:
            outputs["score"] = self.detector.score(window, draws)
            residual = self.detector.compute_residual(scale(window)[0])
            if residual is not None:
                outputs["residual"] = residual
        return outputs

    def forward(self, window: Tensor, draws: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute_outputs(window, draws).values())


def require_exportable(method: object, name: str) -> None:
    """Raise `NoifiError` if `method.exportable` is false. `name` identifies the method in the message."""
    if not getattr(method, "exportable", True):
        raise NoifiError(
            f"{name} cannot be exported to ONNX; it is supported in the pipeline only, not in a guard"
        )


def validate_export(untrained_detector: Detector, windows: np.ndarray) -> None:
    """Fail before training if the guard's graph cannot be exported, or its logits differ on `windows`.

    `windows` has axes (window, stream, subcarrier, packet). A detector that cannot score before `fit` is
    left out of the graph.
    """
    _require_exportable_detector(untrained_detector)
    classifier = untrained_detector.classifier
    windows = subsample_evenly(windows, _VALIDATION_WINDOW_COUNT)
    try:
        untrained_detector.compute_scores(windows[:1], 0)
        module = _GuardModule(classifier, untrained_detector)
    except Exception:  # `score` may use any value that `fit` sets.
        module = _GuardModule(classifier)
    _export_graph(module, windows, {})


def _require_exportable_detector(detector: Detector) -> None:
    require_exportable(detector.sampler, f"the sampler {detector.sampler.config.get('name')}")
    require_exportable(type(detector), f"the detector {detector.config['name']}")
    require_exportable(detector, f"the detector {detector.config['name']} with {detector.config['options']}")


def export_artifacts(
    detector: Detector, windows: np.ndarray, robust_classifier: Network | None = None
) -> dict[str, bytes]:
    """Return the ONNX graph and the weights that `audit` needs, keyed by file name.

    The graph's outputs are verified against PyTorch on `windows` (window, stream, subcarrier, packet).
    """
    _require_exportable_detector(detector)
    artifacts = {"detector.safetensors": serialize_detector(detector)}
    expected = {"score": detector.compute_scores(windows, 0)}
    if robust_classifier is not None:
        artifacts["opinion.safetensors"] = serialize_robust_classifier(robust_classifier)
        expected["opinion"] = map_windows(robust_classifier, windows).cpu().numpy()
    module = _GuardModule(detector.classifier, detector, robust_classifier)
    return {"graph.onnx": _export_graph(module, windows, expected), **artifacts}


def _export_graph(module: _GuardModule, windows: np.ndarray, expected: dict[str, np.ndarray]) -> bytes:
    """Return a graph that reproduces the logits and the `expected` outputs on `windows`.

    An error names the model only if the model alone cannot be exported.
    """
    try:
        graph, outputs = _export_and_run(module, windows)
        _verify_outputs(
            outputs, {"logits": map_windows(module.classifier, windows).cpu().numpy(), **expected}
        )
        return graph
    except Exception as error:  # Exporting runs user code, which may raise any exception.
        while error.__cause__ is not None and isinstance(error, torch.onnx.OnnxExporterError):
            error = error.__cause__  # type: ignore[assignment]
        cause = str(error).partition("\n")[0][:300]
    if module.detector is None:
        raise NoifiError(f"model: cannot be exported to ONNX with batch size 1: {cause}")
    _export_graph(_GuardModule(module.classifier), windows, {})
    name = module.detector.config["name"]
    raise NoifiError(f"detector: {name} cannot be exported to ONNX, although the model can: {cause}")


def _export_and_run(module: _GuardModule, windows: np.ndarray) -> tuple[bytes, dict[str, np.ndarray]]:
    """Export with batch size 1: larger batches are no faster on a CPU, and static shapes suit all models."""
    inputs = (torch.tensor(windows[:1]), torch.tensor(module.draw_spec.sample_for_windows(windows[:1], 0)))

    def run_exporter(exporter: Callable[..., bytes]) -> tuple[bytes, dict[str, np.ndarray]]:
        module_copy = copy_module(module).cpu().eval()
        with _suppress_exporter_output(), _disable_fused_attention(), torch.no_grad():
            graph = exporter(module_copy, inputs, list(module_copy.compute_outputs(*inputs)))
        return graph, Runtime(graph, module.draw_spec).run(windows, 0)

    try:
        return run_exporter(_export_with_tracing)
    except Exception:
        # The dynamo exporter supports more operators, but takes seconds even for a small model.
        return run_exporter(_export_with_dynamo)


def _verify_outputs(outputs: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> None:
    for name, values in expected.items():
        tolerance = _RELATIVE_TOLERANCE * np.abs(values).max() + 1e-5
        has_other_labels = name == "logits" and (outputs[name].argmax(1) != values.argmax(1)).any()
        if has_other_labels or not np.allclose(outputs[name], values, _RELATIVE_TOLERANCE, tolerance):
            raise NoifiError(
                f"the graph's output {name!r} differs from PyTorch's; check for data-dependent control flow "
                "or random operations"
            )


def _export_with_tracing(module: nn.Module, inputs: tuple[Tensor, ...], output_names: list[str]) -> bytes:
    buffer = io.BytesIO()
    torch.onnx.export(
        module,
        inputs,
        buffer,  # type: ignore[arg-type]
        input_names=_INPUT_NAMES,
        output_names=output_names,
        opset_version=_OPSET_VERSION,
        dynamo=False,
    )
    return buffer.getvalue()


def _export_with_dynamo(module: nn.Module, inputs: tuple[Tensor, ...], output_names: list[str]) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    program = torch.onnx.export(
        module,
        inputs,
        input_names=_INPUT_NAMES,
        output_names=output_names,
        opset_version=_OPSET_VERSION,
        verbose=False,
    )
    assert program is not None
    # Node metadata contains stack traces, which include the user's file paths.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto.SerializeToString()


@contextmanager
def _disable_fused_attention() -> Iterator[None]:
    """Disable the inference kernels of transformer layers, which have no ONNX equivalent."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


@contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    """Silence both exporters: `_verify_outputs` checks what they warn of, and failures dump the graph."""
    with ExitStack() as cleanup, warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
        cleanup.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        # The tracer logs from C++ and enables that log regardless of `verbose`.
        cleanup.callback(setattr, torch._C, "_jit_onnx_log", torch._C._jit_onnx_log)
        torch._C._jit_onnx_log = lambda *_: None
        yield
