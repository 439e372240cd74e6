"""UT-HAR as the NoiFi authors' code loads it: precomputed windows of 500 packets x 90 channels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from noifi.core.errors import NoifiError
from noifi.data.fetching.local_files import list_visible_files, write_inventory
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors
from noifi.data.windowing.overlaps import recover_recordings

# The arrays contain no class names. This is the order of ludlows/CSI-Activity-Recognition, their stated
# source; it differs from the order of `ut-har`.
CLASSES = ("bed", "fall", "pickup", "run", "sitdown", "standup", "walk")
_DATASET_URL = "https://zenodo.org/records/16995272"
_FILE_NAMES = ("X_all.npy", "Y_all.npy")
_WINDOW_SHAPE = (500, 90)


def download(raw: Path, recordings: Path) -> None:
    write_inventory(raw, recordings, _find_array_files(recordings))


def preprocess(raw: Path, recordings: Path) -> Collection:
    """Group the windows (1, 90, 500) by source recording, so that overlapping windows share a split."""
    windows_path, labels_path = _find_array_files(recordings)
    # `open_memmap` reads only the .npy format and rejects object arrays, so nothing is unpickled.
    with add_path_to_errors(windows_path):
        windows = open_memmap(windows_path, mode="r")
        if windows.shape[1:] != _WINDOW_SHAPE or not len(windows):
            raise NoifiError(f"expected shape (window_count, 500, 90), got {windows.shape}")
    with add_path_to_errors(labels_path):
        labels = _decode_labels(open_memmap(labels_path, mode="r"), len(windows))
    recovered_recordings = list(recover_recordings(list(windows)))
    if len(recovered_recordings) == len(windows):
        print(
            f"warning: {windows_path}: no two windows share packets, so recordings cannot be recovered, "
            "and windows of one recording may be assigned to different splits"
        )

    def iter_recordings() -> Iterator[Recording]:
        for recording_index, (indices, starts) in enumerate(recovered_recordings):
            transposed = [windows[index].T[None] for index in indices]
            yield Recording(
                f"recording {recording_index}", [labels[index] for index in indices], transposed, starts
            )

    return Collection(CLASSES, iter_recordings(), antennas=3)


def _find_array_files(directory: Path) -> list[Path]:
    """Return the paths of `_FILE_NAMES`, each of which must occur exactly once under `directory`."""
    files = list_visible_files(directory)
    paths = []
    for name in _FILE_NAMES:
        matches = [file for file in files if file.name == name]
        if not matches:
            raise NoifiError(
                f"{directory} contains no {name}. Download ut-har-noifi from {_DATASET_URL}, and save "
                f"{' and '.join(_FILE_NAMES)} in {directory} or set `recordings` to their location"
            )
        if len(matches) > 1:
            raise NoifiError(f"expected one {name} in {directory}, got {', '.join(map(str, matches))}")
        paths += matches
    return paths


def _decode_labels(one_hot: np.ndarray, window_count: int) -> list[str]:
    """Return the class name of each row of `one_hot` (window, class)."""
    if one_hot.shape != (window_count, len(CLASSES)):
        raise NoifiError(f"expected shape {(window_count, len(CLASSES))}, got {one_hot.shape}")
    indices = one_hot.argmax(axis=1)
    if (is_invalid := (one_hot != np.eye(len(CLASSES))[indices]).any(axis=1)).any():
        raise NoifiError(f"row {is_invalid.argmax()} is not one-hot")
    return [CLASSES[index] for index in indices]


METHOD = Source(download, preprocess)
