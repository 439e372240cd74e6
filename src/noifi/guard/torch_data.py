"""Read windows and labels from a PyTorch `Dataset` or `DataLoader`. Imports torch only if given one."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from noifi.core.errors import NoifiError

_BATCH_SIZE = 256


class LoadedData(NamedTuple):
    windows: Any
    """One tensor, with the batch axis first."""
    labels: list[Any] | None
    """The second entry of each item, or None if the items have none."""


def is_torch_data(values: Any) -> bool:
    """Return whether `values` is a `Dataset` or a `DataLoader`."""
    data_module = sys.modules.get("torch.utils.data")
    return data_module is not None and isinstance(values, data_module.Dataset | data_module.DataLoader)


def read_torch_data(source: Any, argument_name: str) -> LoadedData:
    """Read all of `source`, whose items are windows or `(window, label, ...)` tuples.

    A loader's `shuffle` and `drop_last` are ignored, so that results align with the indices of its data
    set. `argument_name` prefixes error messages.
    """
    import torch

    try:
        # Iterating over a loader draws a seed from torch's global generator.
        with torch.random.fork_rng(devices=[]):
            batches = [_split_batch(batch) for batch in _create_ordered_loader(source)]
        if not batches:
            raise ValueError("it is empty")
        windows = torch.cat([torch.as_tensor(batch[0]) for batch in batches])
        if len(batches[0]) == 1:
            return LoadedData(windows, None)
        return LoadedData(windows, [label for batch in batches for label in batch[1]])
    except (RuntimeError, TypeError, ValueError) as error:
        cause = str(error).strip().splitlines()[-1][:200] if str(error) else type(error).__name__
        raise NoifiError(f"{argument_name}: cannot read the {type(source).__name__}: {cause}") from None


def _create_ordered_loader(source: Any) -> Any:
    from torch.utils import data

    if isinstance(source, data.Dataset):
        return data.DataLoader(source, _BATCH_SIZE)
    if isinstance(source.dataset, data.IterableDataset) and source.batch_sampler is not None:
        return data.DataLoader(source.dataset, source.batch_size, collate_fn=source.collate_fn)
    if source.batch_size is None:
        # A custom batch sampler, or a data set that forms the batches itself.
        return source
    indices = list(source.sampler)
    if isinstance(source.sampler, data.RandomSampler | data.SubsetRandomSampler | data.WeightedRandomSampler):
        indices = sorted(set(map(int, indices)))
    return data.DataLoader(source.dataset, source.batch_size, sampler=indices, collate_fn=source.collate_fn)


def _split_batch(batch: Any) -> tuple[Any, ...]:
    if isinstance(batch, Mapping):
        raise TypeError(f"expected windows or (window, label) tuples, got items with the keys {list(batch)}")
    return tuple(batch) if isinstance(batch, tuple | list) else (batch,)
