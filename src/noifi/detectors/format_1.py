"""Migrate a detector that was saved in a format 1 guard to the current tensor names and options."""

from typing import Any

import torch
from torch import Tensor

SavedDetector = tuple[dict[str, Tensor], dict[str, Any]]


def from_format_1(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> SavedDetector:
    """Return `tensors` and `metadata` in format 2. The arguments may be modified in place."""
    sampler = metadata["sampler"]
    if sampler.get("name") == "bottleneck":
        sampler["options"]["rectify_code"] = True
    if metadata["name"] in ("noifi", "noifi-paper"):
        tensors.setdefault("dither", torch.tensor(0.0))
    if sampler.get("name") != "probe":
        return tensors, metadata
    tensors = {key.removeprefix("sampler."): value for key, value in tensors.items()}
    tensors.setdefault("texture.period", torch.tensor(4))
    stream_count, subcarrier_count, _ = metadata["shape"]
    for name in tensors.keys() & {"texture.residual_filter", "texture.grain_filter"}:
        # The earliest files share one filter between streams, which equals a block-diagonal filter.
        if len(tensors[name]) == subcarrier_count:
            tensors[name] = torch.block_diag(*[tensors[name]] * stream_count)
    return tensors, {**metadata, "options": sampler["options"], "sampler": {}}
