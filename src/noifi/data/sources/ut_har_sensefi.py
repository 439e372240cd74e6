"""UT-HAR as distributed with the SenseFi benchmark: windows of 90 x 250 (Yang et al., 2023)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.fetching.digests import Digest
from noifi.data.fetching.published import download_file
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors
from noifi.data.windowing.overlaps import recover_recordings

CLASSES = ("lie down", "fall", "walk", "pickup", "run", "sit down", "stand up")


def download(
    raw: Path,
    recordings: Path,
    *,
    url: str = "https://drive.usercontent.google.com/download"
    "?id=1fEiI3nAoOsddR5qcJQXqz4ocM3aMAcwz&export=download&confirm=t",
    digest: Digest | None = "sha256:5a0adaf244f5fa656e32250c5ac8fd53a4d1fdae8005739b4bbd336dcf1aae94",
) -> None:
    patterns = ["UT_HAR/data/X_*.csv", "UT_HAR/label/y_*.csv"]
    download_file("ut-har-sensefi", raw, recordings, url, "UT_HAR.zip", patterns, digest)


def preprocess(raw: Path, recordings: Path) -> Collection:
    """Group the published windows (1, 90, 250) by source recording, so that they can be split again.

    The published split leaks: nearly all its test windows come from recordings that are also in training.
    """
    windows: list[np.ndarray] = []
    labels: list[str] = []
    for split in ("train", "val", "test"):
        # These are .npy files despite the .csv suffix.
        windows_path = raw / f"UT_HAR/data/X_{split}.csv"
        labels_path = raw / f"UT_HAR/label/y_{split}.csv"
        with add_path_to_errors(windows_path):
            windows += list(np.load(windows_path, mmap_mode="r"))
        with add_path_to_errors(labels_path):
            labels += [CLASSES[int(label)] for label in np.load(labels_path).ravel()]
            if len(labels) != len(windows):
                raise NoifiError(f"expected one label per window, got {len(labels)} for {len(windows)}")

    def iter_recordings() -> Iterator[Recording]:
        for recording_index, (indices, starts) in enumerate(recover_recordings(windows)):
            transposed = [windows[index].T[None] for index in indices]
            yield Recording(
                f"recording {recording_index}", [labels[index] for index in indices], transposed, starts
            )

    return Collection(CLASSES, iter_recordings(), antennas=3)


METHOD = Source(download, preprocess)
