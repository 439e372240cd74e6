"""Serialize a module's tensors, and the metadata needed to rebuild it, in safetensors format."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from noifi.core.files import write_bytes


def serialize_weights(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> bytes:
    """Return `tensors` and the JSON-serializable `metadata` as safetensors bytes."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # Use a single key, because safetensors writes multiple metadata keys in nondeterministic order.
    return safetensors.torch.save(cpu_tensors, metadata={"facts": json.dumps(metadata)})


def deserialize_weights(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and metadata in `content`, the output of `serialize_weights`."""
    # safetensors reads metadata only from files, so parse the header: an 8-byte length, then JSON.
    header_length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + header_length])
    return safetensors.torch.load(content), json.loads(header["__metadata__"]["facts"])


def save_weights(path: Path, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
    """Write `tensors` and `metadata` atomically to the safetensors file `path`."""
    write_bytes(path, serialize_weights(tensors, metadata))


def load_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and metadata that `save_weights` wrote to `path`."""
    return deserialize_weights(path.read_bytes())
