"""Context managers that observe or alter the torch calls of a user's model, without modifying its code."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from noifi.compute.device import ModuleT

_PROBABILITY_FUNCTION_NAMES = ("softmax", "sigmoid")


class _CallInterceptor(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.call_function(function, args, kwargs or {})

    def call_function(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class CallRecorder(_CallInterceptor):
    """Records the input and the output of the last softmax or sigmoid, and whether a call used autocast."""

    def __init__(self) -> None:
        super().__init__()
        self.logits = torch.empty(0)
        self.probabilities = torch.empty(0)
        self.uses_autocast = False

    def call_function(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        self.uses_autocast |= bool(_list_autocast_devices())
        result = function(*args, **kwargs)
        if args and getattr(function, "__name__", "") in _PROBABILITY_FUNCTION_NAMES:
            self.logits, self.probabilities = args[0], result
        return result


class AutocastBlocker(_CallInterceptor):
    """Runs every call without autocast, even inside a nested `torch.autocast` block."""

    def call_function(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with ExitStack() as autocast_blocks:
            for device_type in _list_autocast_devices():
                autocast_blocks.enter_context(torch.autocast(device_type, enabled=False))
            return function(*args, **kwargs)


def _list_autocast_devices() -> list[str]:
    return [device_type for device_type in ("cpu", "cuda") if torch.is_autocast_enabled(device_type)]


class _DetachedCopies(_CallInterceptor):
    def call_function(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **kwargs)


def copy_module(module: ModuleT) -> ModuleT:
    """Return a deep copy of `module`.

    Non-leaf tensors, such as `weight_norm` weights and stored activations, are detached, because
    `copy.deepcopy` rejects them.
    """
    with _DetachedCopies():
        return copy.deepcopy(module)
