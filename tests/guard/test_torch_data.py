"""A `Dataset` or a `DataLoader` in place of an array of windows."""

import numpy as np
import pytest
import torch
from tiny import make_windows
from torch.utils import data

from noifi import NoifiError
from noifi.guard.layout import as_array
from noifi.guard.torch_data import read_torch_data

WINDOWS, LABELS = make_windows(10, 0)
DATASET = data.TensorDataset(torch.tensor(WINDOWS), torch.tensor(LABELS))


class ListDataset(data.Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class StreamDataset(data.IterableDataset):
    def __iter__(self):
        return zip(WINDOWS, LABELS, strict=True)


@pytest.mark.parametrize(
    ("source", "indices"),
    [
        (DATASET, range(10)),
        (StreamDataset(), range(10)),
        (data.DataLoader(StreamDataset(), 4, drop_last=True), range(10)),
        (data.DataLoader(DATASET, 4, shuffle=True, drop_last=True), range(10)),
        (data.DataLoader(DATASET, 2, sampler=data.SubsetRandomSampler([7, 2, 5])), [2, 5, 7]),
        (data.DataLoader(DATASET, 2, sampler=[7, 2, 5]), [7, 2, 5]),
        (data.DataLoader(DATASET, batch_sampler=[[3, 1], [4]]), [3, 1, 4]),
        (data.Subset(DATASET, [4, 1]), [4, 1]),
    ],
)
def test_windows_and_labels_are_read_in_order_without_changing_rng_state(source, indices):
    rng_state = torch.get_rng_state()

    windows, labels = read_torch_data(source, "windows")

    np.testing.assert_array_equal(windows, WINDOWS[list(indices)])
    np.testing.assert_array_equal(labels, LABELS[list(indices)])
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_unlabelled_float64_dataset_becomes_float32_array():
    array = as_array(ListDataset(WINDOWS.astype(np.float64)), "windows")

    np.testing.assert_array_equal(array, WINDOWS, strict=True)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "it is empty"),
        ([{"csi": WINDOWS[0], "label": 0}], r"keys \['csi', 'label'\]"),
        ([WINDOWS[0], WINDOWS[1, :, :8]], "equal size"),
        ([("a.csv", 0)], "str"),
    ],
)
def test_invalid_dataset_is_rejected_with_cause(items, message):
    with pytest.raises(NoifiError, match=f"^train_windows: cannot read the ListDataset: .*{message}"):
        as_array(ListDataset(items), "train_windows")
