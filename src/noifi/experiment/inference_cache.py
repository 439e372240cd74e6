"""Compute once, in memory, the forward passes that several detectors need for one batch."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from noifi.compute.weights import serialize_weights
from noifi.detectors.contract import Detector


class ForwardCache:
    def __init__(self, detectors: Iterable[Detector]) -> None:
        # Modules with equal weights form a group, and share their outputs.
        self._groups: dict[tuple[str, int], set[nn.Module]] = {}
        for detector in detectors:
            self._groups.setdefault(("read", id(detector.classifier)), set()).add(detector.classifier)
            if detector.sampler_name:
                weights_hash = hash(serialize_weights(detector.sampler.state_dict(), detector.sampler.config))
                self._groups.setdefault(("forward", weights_hash), set()).add(detector.sampler)

    @contextmanager
    def share_passes(self) -> Iterator[None]:
        """Within this context, a classifier or sampler runs once on each distinct input."""
        for (method, _), modules in self._groups.items():
            outputs: dict[bytes, Any] = {}
            for module in modules:
                setattr(module, method, _cache_outputs(getattr(module, method), outputs))
        try:
            yield
        finally:
            for (method, _), modules in self._groups.items():
                for module in modules:
                    delattr(module, method)


def _cache_outputs(function: Callable[..., Any], outputs: dict[bytes, Any]) -> Callable[..., Any]:
    def call_cached(inputs: Tensor, *scalings: Iterable[Tensor]) -> Any:
        if inputs.requires_grad:
            return function(inputs, *scalings)
        digest = hashlib.sha256()
        # A user's model sees windows in their original scale, so the scaling is part of the input.
        for tensor in inputs, *(bound for scaling in scalings for bound in scaling):
            digest.update(tensor.contiguous().cpu().numpy().data)
        key = digest.digest()
        if key not in outputs:
            outputs[key] = function(inputs, *scalings)
        # Copied, since a detector may modify its result in place. Feature maps are too large to copy.
        output = outputs[key]
        if isinstance(output, Tensor):
            return output.clone()
        return output._replace(logits=output.logits.clone(), features=output.features.clone())

    return call_cached
