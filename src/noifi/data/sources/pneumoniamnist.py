"""PneumoniaMNIST: chest X-rays of 64 x 64 pixels (Yang et al., 2023)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from noifi.data.fetching.digests import Digest
from noifi.data.fetching.published import download_file
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors

CLASSES = ("normal", "pneumonia")
_FILE_NAME = "pneumoniamnist_64.npz"
# Held-out splits come first, so that deduplication removes the training copy of an image.
_PUBLISHED_SPLITS = {"test": "test", "val": "validation", "train": "train"}


def download(
    raw: Path,
    recordings: Path,
    *,
    url: str = f"https://zenodo.org/records/10519652/files/{_FILE_NAME}?download=1",
    digest: Digest | None = "md5:8f4eceb4ccffa70c672198ea285246c6",
) -> None:
    download_file("pneumoniamnist", raw, recordings, url, _FILE_NAME, [_FILE_NAME], digest)


def preprocess(raw: Path, recordings: Path) -> Collection:
    """Load each image as one window (1, height, width), keeping the published splits."""

    def iter_recordings() -> Iterator[Recording]:
        with add_path_to_errors(raw / _FILE_NAME), np.load(raw / _FILE_NAME) as arrays:
            for key, split in _PUBLISHED_SPLITS.items():
                examples = zip(arrays[f"{key}_images"], arrays[f"{key}_labels"].ravel(), strict=True)
                for index, (image, label) in enumerate(examples):
                    yield Recording(f"{key}/{index}", CLASSES[label], [image[None]], split=split)

    return Collection(CLASSES, iter_recordings())


METHOD = Source(download, preprocess)
