"""UT-HAR as first released: Intel 5300 amplitudes in dB at 1 kHz (Yousefi et al., 2017)."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from noifi.core.errors import NoifiError
from noifi.data.fetching.digests import Digest
from noifi.data.fetching.published import download_file
from noifi.data.recipe import Stride, WindowTiming
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors, print_excluded

CLASSES = ("bed", "fall", "walk", "pickup", "run", "sitdown", "standup")
_PUBLISHER_PAGE = "https://ieee-dataport.org/documents/wifi-csi-activity-recognition-dataset"
_SPAN = 1000
_MAJORITY_THRESHOLD = 600
# Some published annotations are two rows short. One row is 1 ms, so the label shift is negligible.
_MAX_LENGTH_MISMATCH = 20
_AMPLITUDE_COLUMNS = range(1, 91)


def download(raw: Path, recordings: Path, *, url: str | None = None, digest: Digest | None = None) -> None:
    """Extract a local or mirrored archive, or the one at `url`. The original download link is dead."""
    patterns = ["*/input_*.csv", "*/annotation_*.csv"]
    download_file("ut-har", raw, recordings, url, "Dataset.tar.gz", patterns, digest, _PUBLISHER_PAGE)


def preprocess(
    raw: Path, recordings: Path, *, stride: Stride = 400, skip_unusable: bool = False
) -> Collection:
    """Cut a window (1, 90, 500) every `stride` packets: 1000 packets, decimated by 2.

    A window is kept if more than 600 of its packets have the same activity label. If `skip_unusable` is true,
    invalid files are reported and skipped instead of raising `NoifiError`.
    """

    def iter_recordings() -> Iterator[Recording]:
        unusable = []
        for file in sorted(raw.rglob("input_*.csv")):
            try:
                with add_path_to_errors(file):
                    amplitude, packet_labels = _read_annotated_recording(file)
            except NoifiError as error:
                if not skip_unusable:
                    raise NoifiError(
                        f"{error}. To skip this file, set datasets.ut-har.preprocess.skip_unusable to true"
                    ) from None
                unusable.append(str(error))
                continue
            labels = {
                start: activity
                for start in range(0, len(packet_labels) - _SPAN + 1, stride)
                for activity in CLASSES
                if (packet_labels[start : start + _SPAN] == activity).sum() > _MAJORITY_THRESHOLD
            }
            windows = [amplitude[start : start + _SPAN : 2].T[None] for start in labels]
            timing = WindowTiming(np.full(len(labels), float(_SPAN)), np.full(len(labels), np.nan))
            yield Recording(file.name, list(labels.values()), windows, list(labels), _SPAN, timing=timing)
        print_excluded("unusable recordings", unusable)

    return Collection(CLASSES, iter_recordings(), antennas=3)


def _read_annotated_recording(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the amplitudes (packet, 90) and the per-packet labels, truncated to equal length."""
    amplitude = pd.read_csv(file, header=None, usecols=_AMPLITUDE_COLUMNS, dtype="f4").to_numpy()
    packet_labels = np.array(_find_annotation(file).read_text("utf-8").split())
    if abs(len(packet_labels) - len(amplitude)) > _MAX_LENGTH_MISMATCH:
        raise NoifiError(f"file has {len(amplitude)} rows, but its annotation has {len(packet_labels)}")
    amplitude = amplitude[: len(packet_labels)]
    if not np.isfinite(amplitude).all():
        raise NoifiError("file contains NaN or infinite values")
    return amplitude, packet_labels[: len(amplitude)]


def _find_annotation(file: Path) -> Path:
    name = file.name.removeprefix("input_").replace(".dat.csv", ".csv")
    # If a recording's file name starts with a date, the annotation's file name omits it.
    for candidate in (name, re.sub(r"^\d{6}_", "", name)):
        if (annotation := file.with_name(f"annotation_{candidate}")).is_file():
            return annotation
    raise NoifiError("no matching annotation_*.csv in the same directory")


METHOD = Source(download, preprocess)
