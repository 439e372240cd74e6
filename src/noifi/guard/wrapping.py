"""Adapt an arbitrary PyTorch classifier to the `Classifier` interface."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from noifi.compute.device import disable_cudnn, get_device, to_tensor
from noifi.compute.scaling import Scaling
from noifi.core.errors import NoifiError
from noifi.guard.function_modes import AutocastBlocker, CallRecorder, copy_module
from noifi.guard.layout import Layout
from noifi.guard.model_output import OutputKey, select_output, validate_output
from noifi.models.contract import Classifier, ForwardOutput


class WrappedModel(Classifier):
    """A frozen copy of `model` that accepts canonical windows and returns logits.

    The copy receives windows in their original scale and in the axis order of `layout`. The benign `windows`
    (window, stream, subcarrier, packet) are used to validate it. Features are the output of `feature_layer`
    or, if that is None, the input of the last layer with parameters. `output_key` selects the logits if the
    model has several outputs.
    """

    def __init__(
        self,
        model: nn.Module,
        layout: Layout,
        windows: np.ndarray,
        feature_layer: str | None,
        output_key: OutputKey = None,
    ) -> None:
        super().__init__()
        self.model = _make_frozen_copy(model)
        self.layout = layout
        self.output_key = output_key
        self.uses_autocast = False
        self.uses_layer_output = feature_layer is not None
        self.eval()
        layers = dict(self.model.named_modules())
        batch = _select_probe_batch(windows)
        with CallRecorder() as recorder:
            executed_layers, outputs = self._trace_layers(batch)
        validate_output(outputs, len(batch))
        # ONNX Runtime has no bfloat16 kernels on the CPU, so such a model runs in float32 like any other.
        self.uses_autocast = recorder.uses_autocast
        if feature_layer is None:
            parametric_layers = [
                name for name in executed_layers if list(layers[name].parameters(recurse=False))
            ]
            feature_layer = (parametric_layers or executed_layers)[-1]
        elif feature_layer not in executed_layers:
            raise NoifiError(
                f"feature_layer: no layer {feature_layer!r} is executed by `forward` "
                f"(layers: {', '.join(filter(None, executed_layers))})"
            )
        self.feature_layer = feature_layer
        with CallRecorder() as recorder:
            outputs = self._run_model(batch)
        self.class_count = max(2, outputs.shape[1])
        sums_to_one = outputs.shape[1] == 1 or torch.allclose(outputs.sum(1), outputs.new_ones(1), atol=1e-3)
        self.returns_probabilities = bool(sums_to_one and ((outputs >= 0) & (outputs <= 1)).all())
        self.ends_in_softmax = self.returns_probabilities and torch.equal(
            recorder.probabilities.flatten().to(outputs), outputs.flatten()
        )
        if cause := self._detect_inconsistent_outputs(windows):
            warnings.warn(f"model: {cause}", stacklevel=1)

    def resolve_class_names(self, classes: Sequence[str] | None) -> list[str]:
        """Return `classes` as one string per model output. None gives "0", "1" and so on."""
        if isinstance(classes, Mapping | set):
            raise NoifiError("classes: expected a list of names, in the order of the model's outputs")
        names = [str(name) for name in (range(self.class_count) if classes is None else classes)]
        if len(names) != self.class_count:
            raise NoifiError(f"classes: {len(names)} names for a model with {self.class_count} classes")
        return names

    def require_gradient(self, windows: np.ndarray) -> None:
        """Raise `NoifiError` if the logits are not differentiable with respect to the canonical `windows`."""
        batch = _select_probe_batch(windows).requires_grad_()
        try:
            torch.autograd.grad(self(batch).sum(), batch)
        except RuntimeError as error:
            raise NoifiError(
                "model: attacks need its gradient, so `forward` must not use NumPy, detach or no_grad "
                f"({error})"
            ) from None

    def _detect_inconsistent_outputs(self, windows: np.ndarray) -> str | None:
        """Return a diagnosis if a window's output is not a function of that window alone, otherwise None."""
        batch = _select_probe_batch(windows)
        batch_outputs = self._run_model(batch)
        tolerance = 0.01 * float(batch_outputs.detach().nan_to_num(0, 0, 0).abs().max()) + 1e-5
        if not torch.allclose(self._run_model(batch), batch_outputs, rtol=0, atol=tolerance):
            return (
                "output is nondeterministic in evaluation mode; check for a dropout call without "
                "`training=self.training`"
            )
        try:
            single_outputs = torch.cat([self._run_model(window) for window in batch[:8, None]])
        except Exception as error:  # User code may raise any exception.
            return f"`forward` fails with batch size 1; check for `squeeze()` without an axis ({error})"
        expected = batch_outputs[:8]
        if single_outputs.shape != expected.shape or not torch.allclose(
            single_outputs, expected, rtol=0, atol=tolerance
        ):
            return "output depends on other windows in the batch; check for normalization over the batch axis"
        return None

    def read(self, normalized_windows: Tensor, scaling: Scaling) -> ForwardOutput:
        """Return logits and features for `normalized_windows`, after inverting `scaling`."""
        grouped_windows = normalized_windows.reshape(-1, scaling.low.shape[0], *normalized_windows.shape[1:])
        windows = scaling.denormalize(grouped_windows).flatten(0, 1)
        activations = []

        def record_activation(_: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
            activations.append(_get_first_tensor(output if self.uses_layer_output else inputs).clone())

        with self.model.get_submodule(self.feature_layer).register_forward_hook(record_activation):
            logits = self(windows)
        return ForwardOutput(logits, activations[-1].reshape(normalized_windows.shape[0], -1))

    def head(self, features: Tensor) -> Tensor:  # type: ignore[override]
        """Map `features` (window, feature) to logits with the model's final linear layer."""
        layer = self.model.get_submodule(self.feature_layer)
        if (
            not self.uses_layer_output
            and isinstance(layer, nn.Linear)
            and layer.in_features == features.shape[-1]
        ):
            return _expand_binary_logits(layer(features))
        raise NoifiError("model: this detector requires that the last layer is linear and feature_layer=None")

    def forward(self, windows: Tensor) -> Tensor:
        """Return logits (window, class). A single output is expanded to two classes."""
        if self.ends_in_softmax:
            # The logarithm of a saturated probability has no gradient, so use the softmax's input.
            with CallRecorder() as recorder:
                self._run_model(windows)
            return _expand_binary_logits(recorder.logits.reshape(windows.shape[0], -1)).log_softmax(1)
        outputs = self._run_model(windows)
        if not self.returns_probabilities:
            return _expand_binary_logits(outputs)
        if outputs.shape[1] == 1:
            outputs = torch.cat([1 - outputs, outputs], 1)
        return (outputs + 1e-30).log()

    def _run_model(self, windows: Tensor) -> Tensor:
        return self._call_forward(windows).reshape(windows.shape[0], -1)

    def _call_forward(self, windows: Tensor) -> Tensor:
        ordered = windows.reshape(-1, *self.layout.ordered_shape)
        permuted_windows = ordered.permute(0, *(np.argsort(self.layout.order) + 1).tolist())
        # A contiguous copy, because the model may call `view` on its input or modify it in place.
        model_inputs = permuted_windows.clone(memory_format=torch.contiguous_format)
        if model_inputs.requires_grad:
            # An operation such as `sqrt` at zero gives a gradient that would make a perturbation NaN.
            permuted_windows.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
        with (
            disable_cudnn(any(isinstance(layer, nn.RNNBase) for layer in self.model.modules())),
            AutocastBlocker() if self.uses_autocast else nullcontext(),
        ):
            return select_output(self.model(model_inputs), self.output_key)

    def _trace_layers(self, windows: Tensor) -> tuple[list[str], Tensor]:
        """Run the model; return the layer names in order of completion, and the model's output."""
        executed_layers: list[str] = []
        with ExitStack() as hooks:
            for name, layer in self.model.named_modules():
                hook = layer.register_forward_hook(lambda *_, name=name: executed_layers.append(name))
                hooks.enter_context(hook)
            try:
                return executed_layers, self._call_forward(windows)
            except NoifiError:
                raise
            except Exception as error:  # User code may raise any exception.
                hint = (
                    "The model runs in float32, so tensors that are not parameters or buffers must be float32"
                    if re.search("double|half|float16", str(error), re.IGNORECASE)
                    else "Pass windows in the model's axis order, with the batch axis first"
                )
                raise NoifiError(
                    f"model: `forward` fails on windows of shape {self.layout.shape}: {error}. {hint}"
                ) from None


def _make_frozen_copy(model: nn.Module) -> nn.Module:
    """Return a float32 deep copy of `model` in evaluation mode, with parameter gradients disabled."""
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise NoifiError(f"model: expected a plain torch.nn.Module, got {type(model).__name__}")
    # The wrapper that `torch.compile` returns cannot be traced, but it references the original module.
    model = getattr(model, "_orig_mod", model)
    try:
        model_copy = copy_module(model)
    except (RuntimeError, TypeError) as error:
        raise NoifiError(f"model: deepcopy failed: {str(error)[:200]}") from None
    return model_copy.to(get_device(), torch.float32).requires_grad_(False).eval()


def _expand_binary_logits(logits: Tensor) -> Tensor:
    """Prepend a zero for the negative class if the last axis of `logits` has length 1."""
    return functional.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


def _select_probe_batch(windows: np.ndarray) -> Tensor:
    """Return at most 32 evenly spaced `windows` as a tensor."""
    return to_tensor(windows[:: max(1, len(windows) // 32)][:32])


def _get_first_tensor(value: Tensor | Sequence[Tensor]) -> Tensor:
    return value[0] if isinstance(value, tuple | list) else value  # type: ignore[return-value]
