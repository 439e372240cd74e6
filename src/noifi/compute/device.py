"""Device selection, isolation of global torch state, and hardware-specific fast paths."""

import ctypes
import os
import platform
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import torch

from noifi.core.errors import NoifiError

# `mallopt` parameter numbers from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
ModuleT = TypeVar("ModuleT", bound=torch.nn.Module)
_selected_device: ContextVar[torch.device | None] = ContextVar("device", default=None)


def get_device() -> torch.device:
    """Return the device set by `isolate_torch_state`, or else CUDA if available, or else the CPU."""
    return _selected_device.get() or torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def isolate_torch_state(requested_device: str | torch.device | None = None) -> Iterator[None]:
    """Run the block deterministically, with gradients enabled and in full fp32, on `requested_device`.

    `None` keeps the current device. The Python, NumPy and torch RNG states and the torch backend settings are
    restored on exit.
    """
    with ExitStack() as exit_stack:
        active_device = get_device() if requested_device is None else _validate_device(requested_device)
        exit_stack.callback(_selected_device.reset, _selected_device.set(active_device))
        exit_stack.callback(random.setstate, random.getstate())
        exit_stack.callback(np.random.set_state, np.random.get_state())
        backends: Any = torch.backends
        kernels = backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul
        if get_device().type == "cuda":
            kernels = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
            _enable_deterministic_cuda(exit_stack)
        for kernel in kernels:
            if kernel.fp32_precision not in ("none", "ieee"):
                exit_stack.callback(_restore_precision, kernel, kernel.fp32_precision)
                kernel.fp32_precision = "ieee"
        with (
            torch.random.fork_rng(range(torch.cuda.device_count())),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(get_device().type, enabled=False),
            _enable_heap_reuse(),
        ):
            yield


def _validate_device(requested_device: str | torch.device) -> torch.device:
    try:
        resolved_device = torch.zeros(1, device=requested_device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise NoifiError(f"device: cannot use {requested_device!r}: {str(error).splitlines()[0]}") from None
    if resolved_device.type not in ("cpu", "cuda"):
        raise NoifiError(f"device: expected cpu or cuda, got {requested_device!r}")
    return resolved_device


def _enable_deterministic_cuda(exit_stack: ExitStack) -> None:
    # cuBLAS reads this variable at initialization.
    if "CUBLAS_WORKSPACE_CONFIG" not in os.environ:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        exit_stack.callback(os.environ.pop, "CUBLAS_WORKSPACE_CONFIG")
    exit_stack.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)


def _restore_precision(kernel: Any, precision: str) -> None:
    # `none` inherits the parent backend's precision. Prefer it, so that inheritance is preserved.
    kernel.fp32_precision = "none"
    if kernel.fp32_precision != precision:
        kernel.fp32_precision = precision


@contextmanager
def disable_cudnn(condition: bool = True) -> Iterator[None]:
    """Disable cuDNN within the block if `condition` is true.

    cuDNN's recurrent layers do not support a backward pass in evaluation mode, which attacks require.
    """
    # `cudnn.flags` is not usable here: it raises once any `fp32_precision` setting has been used.
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = was_enabled and not condition
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


def seed_torch(rng: np.random.Generator) -> np.random.Generator:
    """Seed torch's global generator, which layers and attack libraries use, from `rng`. Return `rng`."""
    torch.manual_seed(int(rng.integers(2**31)))
    return rng


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """Return a copy of `array` as a tensor on the current device."""
    # Copy, because stored windows are read-only memory maps.
    return torch.from_numpy(np.array(array)).to(get_device())


def move_to_device(module: ModuleT) -> ModuleT:
    """Move `module` to the current device in channels-last format, the fastest for convolutions."""
    return module.to(get_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def has_native_bf16() -> bool:
    """Return whether the current device supports bfloat16 without emulation."""
    if get_device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def autocast_bf16() -> AbstractContextManager[object]:
    """Return a bf16 autocast context, disabled without native support because emulated bf16 is slower.

    Use it only for training and attack gradients.
    """
    # The autocast weight cache would serve stale weights until the outermost autocast context exits.
    return torch.autocast(get_device().type, torch.bfloat16, enabled=has_native_bf16(), cache_enabled=False)


@contextmanager
def _enable_heap_reuse() -> Iterator[None]:
    """Configure glibc malloc to keep freed activation buffers in the heap.

    By default glibc returns every large block to the kernel, so each forward pass incurs its page faults
    again. On a virtual machine they cost as much time as the convolutions.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
